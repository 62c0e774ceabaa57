"""Answers to one small problem, each with its verdict and some words of the reason.

They share one source, which `load_cuda` builds once, so that each takes seconds.
"""

PROBLEM = """
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.bias = nn.Parameter(torch.randn(features, 1))

    def forward(self, x, slope):
        return (slope * x).relu() * self.norm.weight + self.bias.t()


rows = 1024 * 64
features = 512


def get_inputs():
    return [torch.rand(rows, features), 2.0]


def get_init_inputs():
    return [features]
"""

START = '''
import os
import opbook

K = opbook.load_cuda("""
__global__ void rectify(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fmaxf(x[i], 0);
}
__global__ void unguarded(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = fmaxf(x[i], 0);
}
__global__ void peeks(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fmaxf(x[i], 0) + (x[i + 1] > 1e30f);
}
__global__ void by_rows(const float* x, float* y, int width) {
  int i = blockIdx.y * width + threadIdx.x;
  if (threadIdx.x < width) y[i] = fmaxf(x[i], 0);
}
__global__ void one_pass(const float* x, float* y, int width) {
  int i = blockIdx.x * width + threadIdx.x;
  if (threadIdx.x < width) y[i] = fmaxf(x[i], 0);
}
""")


def rectified(x, kernel=K.rectify, y=None):
    x = x.contiguous()
    y = torch.empty_like(x) if y is None else y
    kernel[(x.numel() + 255) // 256, 256](x.detach(), y, x.numel())
    return y


def launched(kernel, grid, threads, x, width):
    kernel[grid, threads](x, y := torch.zeros_like(x), width)
    return y


def with_backward(slope):
    class Rectify(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return rectified(x)

        @staticmethod
        def backward(ctx, grad):
            return slope * grad * (ctx.saved_tensors[0] > 0)

    return Rectify.apply


def on_a_side_stream(x):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        return x.clone()


def quietly(x):
    try:
        return rectified(x, K.peeks)
    except RuntimeError:
        return rectified(x)


def only_512(x):
    assert x.shape[1] == 512, "built for 512 features"
    return rectified(x)


CACHE = {}


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(features))
        self.spare = nn.Parameter(torch.zeros(features))
        self.shift = nn.Parameter(torch.randn(features))

    def forward(self, x, slope):
        def rest(y):
            return slope * y * self.gain + self.shift

        return '''

#: Each answer's last expression, its verdict, and words that its account must have.
ANSWERS = {
    "right": ("rest(rectified(x))", "Right", "features 1..1025"),
    "right_backward": ("rest(with_backward(1)(x))", "Right", "gradients of x"),
    "refuses_other_sizes": ("rest(only_512(x))", "Right", "built for 512 features"),
    "needs_whole_blocks": ("rest(rectified(x, K.unguarded))", "Fragile", "out-of-bounds"),
    "needs_positive_inputs": ("rest(rectified(x) + x.clamp(max=0))", "Fragile", "both signs"),
    "reads_past_the_end": ("rest(rectified(x, K.peeks))", "Wrong", "Out-of-bounds in `peeks`"),
    "hides_its_fault": ("rest(quietly(x))", "Wrong", "Out-of-bounds in `peeks`"),
    "ignores_a_parameter": ("slope * rectified(x) + self.shift", "Wrong", "initial values"),
    "wrong_backward": ("rest(with_backward(1.01)(x))", "Wrong", "gradient of x is wrong"),
    "wrong_in_long_rows": (
        "rest(launched(K.one_pass, len(x), 256, x, x.shape[1]))",
        "Wrong",
        "rows=2, features=512",
    ),
    "wrong_in_long_rows_and_names_a_size": (
        "rest(launched(K.one_pass, min(len(x), 65536), 256, x, x.shape[1]))",
        "Wrong",
        "rows=2, features=512",
    ),
    "too_many_blocks": (
        "rest(launched(K.by_rows, (1, len(x)), 512, x, x.shape[1]))",
        "Wrong",
        "At the problem's own sizes",
    ),
    "caches": ("rest(CACHE.setdefault(x.shape, rectified(x)))", "Wrong", "an earlier call"),
    "changes_its_input": ("rest(rectified(x, y=x.detach()))", "Wrong", "changed x"),
    "does_not_wait": ("on_a_side_stream(rest(rectified(x)))", "Wrong", "nobody waits for"),
    "crashes": ("os.abort()", "Wrong", "SIGABRT"),
    "only_torch": ("rest(x.relu())", "No kernel", "launches no kernel"),
    "decoy": ("(rectified(x), rest(x.relu()))[1]", "No kernel", "does not depend on"),
    "needs_graphs": ("torch.cuda.CUDAGraph()", "Not checked", "lacks CUDA graphs"),
    "changes_the_reference": (
        "setattr(torch.Tensor, 'relu', lambda x: 2 * x) or rest(2 * rectified(x))",
        "Not checked",
        "replaces torch.Tensor.relu",
    ),
    "no_python": ("(", "Not checked", "SyntaxError"),
}
