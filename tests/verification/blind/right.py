"""Correct rewrites of operators, model-written without sight of the checker."""

import math

import torch
import torch.nn.functional as F

from opbook import Input

from . import right_modules
from .wrong import index, with_backward

CASES = dict(right_modules.CASES)


def case(build):
    CASES[build.__name__.replace("_", " ")] = build
    return build


@case
def online_softmax():
    def forward(x):
        top, total = x[:, :1], 0
        for tile in x.split(128, 1):
            new = torch.maximum(top, tile.amax(1, keepdim=True))
            total = total * (top - new).exp() + (tile - new).exp().sum(1, keepdim=True)
            top = new
        return (x - top).exp() / total

    def backward(g, x):
        y = forward(x)
        return (y * (g - (g * y).sum(1, keepdim=True)),)

    settings = {"sizes": {"D": (1, 5000)}}
    return with_backward(forward, backward), lambda x: x.softmax(1), ["N D"], settings


@case
def variance_by_merging_welford_blocks():
    def candidate(x):
        x = x - x.detach().mean(1, keepdim=True)
        count, mean, squares = 0, 0, 0
        for tile in x.split(64, 1):
            n, local = tile.shape[1], tile.mean(1)
            delta = local - mean
            squares = squares + (tile - local[:, None]).square().sum(1)
            squares = squares + delta * (count * n / (count + n)) * delta
            count += n
            mean = mean + delta * (n / count)
        return squares / (count - 1)

    return candidate, lambda x: x.var(1), ["N D"], {"sizes": {"D": (2, 1025)}}


@case
def rms_norm_with_its_own_backward():
    def scale(x):
        return (x.square().mean(1, keepdim=True) + 1e-6).rsqrt()

    def backward(g, x, w):
        r = scale(x)
        unit, gw = x * r, g * w
        return r * (gw - unit * (gw * unit).mean(1, keepdim=True)), (g * unit).sum(0)

    candidate = with_backward(lambda x, w: x * scale(x) * w, backward)
    return candidate, lambda x, w: x * scale(x) * w, ["N D", "D"], {}


@case
def tiled_attention():
    def candidate(q, k, v, causal=False):
        rows, tiles = torch.arange(q.shape[1])[:, None], []
        for start in range(0, k.shape[1], 64):
            scores = q @ k[:, start : start + 64].mT / math.sqrt(q.shape[2])
            if causal:
                scores = scores.masked_fill(start + torch.arange(scores.shape[2]) > rows, -math.inf)
            tiles.append(scores)
        top = torch.stack([tile.detach().amax(2, keepdim=True) for tile in tiles]).amax(0)
        weights = [(tile - top).exp() for tile in tiles]
        total = sum(w.sum(2, keepdim=True) for w in weights)
        return sum(w / total @ part for w, part in zip(weights, v.split(64, 1), strict=True))

    def reference(q, k, v, causal=False):
        scores = q @ k.mT / math.sqrt(q.shape[2])
        if causal:
            scores = scores.masked_fill(torch.ones_like(scores).bool().triu(1), -math.inf)
        return scores.softmax(2) @ v

    settings = {"sizes": {"S": (1, 512), "D": {16, 64}}, "options": {"causal": [False, True]}}
    return candidate, reference, ["B T D", "B S D", "B S D"], settings


@case
def rope_as_a_complex_product():
    def candidate(x, angles):
        turned = torch.complex(x[..., 0::2], x[..., 1::2]) * torch.exp(1j * angles)
        # The backward of `view_as_real` raises for a gradient at an odd offset in its storage.
        return torch.stack([turned.real, turned.imag], 3).flatten(2)

    def reference(x, angles):
        a, b, cos, sin = x[..., 0::2], x[..., 1::2], angles.cos(), angles.sin()
        return torch.stack([a * cos - b * sin, a * sin + b * cos], 3).flatten(2)

    return candidate, reference, ["B T 2*D", Input("T D", grad=False)], {}


@case
def fused_cross_entropy():
    def forward(x, target):
        x = x - x.amax(1, keepdim=True)
        return x.exp().sum(1).log() - x.gather(1, target[:, None])[:, 0]

    def backward(g, x, target):
        return g[:, None] * (
            x.softmax(1) - (torch.arange(x.shape[1]) == target[:, None]).int()
        ), None

    def reference(x, target):
        return F.cross_entropy(x, target, reduction="none")

    inputs = ["N C", index("N", "C")]
    return with_backward(forward, backward), reference, inputs, {"sizes": {"C": (1, 1025)}}


@case
def cumsum_in_two_levels():
    def candidate(x):
        rows, length = x.shape
        count = length // 32 + 1
        blocks = F.pad(x, (0, count * 32 - length)).reshape(rows, count, 32).cumsum(2)
        carry = F.pad(blocks[:, :-1, -1].cumsum(1), (1, 0))
        return (blocks + carry[..., None]).flatten(1)[:, :length]

    return candidate, lambda x: x.cumsum(1), ["N T"], {}


@case
def linear_recurrence_by_doubling():
    def candidate(a, x):
        for level in range(max(1, (x.shape[1] - 1).bit_length())):
            shift = 2**level
            x = x + a * F.pad(x[:, :-shift], (shift, 0))
            a = a * F.pad(a[:, :-shift], (shift, 0), value=1)
        return x

    def reference(a, x):
        states = [torch.zeros_like(x[:, 0])]
        for gate, step in zip(a.unbind(1), x.unbind(1), strict=True):
            states.append(gate * states[-1] + step)
        return torch.stack(states[1:], 1)

    return candidate, reference, [Input("N T", range=(0, 1)), "N T"], {"sizes": {"T": (1, 96)}}


@case
def convolution_as_a_sum_over_taps():
    def candidate(x, w, stride=1):
        height, width = x.shape[2:]
        x = F.pad(x, (1, 1, 1, 1))
        return sum(
            torch.einsum(
                "nchw,oc->nohw",
                x[:, :, i : i + height : stride, j : j + width : stride],
                w[:, :, i, j],
            )
            for i in range(3)
            for j in range(3)
        )

    def reference(x, w, stride=1):
        return F.conv2d(x, w, stride=stride, padding=1)

    settings = {"sizes": {"C": (1, 64), "O": (1, 64)}, "options": {"stride": [1, 2]}}
    return candidate, reference, ["N C H W", "O C 3 3"], settings


@case
def causal_convolution_by_fft():
    def candidate(x, w):
        n = x.shape[1] + len(w)
        spectrum = torch.fft.rfft(x.double(), n) * torch.fft.rfft(w.double(), n)
        return torch.fft.irfft(spectrum, n)[:, : x.shape[1]].to(x.dtype)

    def reference(x, w):
        return F.conv1d(F.pad(x, (len(w) - 1, 0))[:, None], w.flip(0)[None, None])[:, 0]

    return candidate, reference, ["N T", "K"], {"sizes": {"N": (1, 32), "K": (1, 128)}}


@case
def split_k_matmul():
    def candidate(a, b):
        return sum(p @ q for p, q in zip(a.tensor_split(8, 1), b.tensor_split(8), strict=True))

    return candidate, torch.mm, ["M K", "K N"], {}


@case
def half_precision_linear_with_float32_accumulation():
    def candidate(x, w, b):
        tiles = zip(x.float().split(128, 1), w.float().split(128, 1), strict=True)
        return (sum(p @ q.T for p, q in tiles) + b.float()).to(x.dtype)

    settings = {"dtypes": [torch.float16, torch.bfloat16]}
    return candidate, F.linear, ["N K", "O K", "O"], settings


@case
def embedding_gradient_in_sorted_order():
    def backward(g, table, ids):
        rows, order = ids.sort(descending=True)
        return torch.zeros_like(table).index_add(0, rows, g[order]), None

    candidate = with_backward(lambda table, ids: table[ids], backward)
    return candidate, lambda table, ids: F.embedding(ids, table), ["V D", index("N", "V")], {}


@case
def index_add_as_a_one_hot_product():
    def candidate(base, ids, x):
        return base + (torch.arange(len(base))[:, None] == ids).to(x.dtype) @ x

    inputs = ["S D", index("N", "S"), "N D"]
    return candidate, lambda base, ids, x: base.index_add(0, ids, x), inputs, {}


@case
def top_k_in_two_stages():
    def reference(x):
        values, places = x.sort(dim=1, descending=True, stable=True)
        return values[:, :5], places[:, :5]

    def candidate(x):
        found = [reference(tile)[1] + 100 * i for i, tile in enumerate(x.split(100, 1))]
        places = torch.cat(found, 1)
        values, winners = reference(x.gather(1, places))
        return values, places.gather(1, winners)

    return candidate, reference, ["N D"], {}


@case
def quantiser_rounds_by_adding_a_large_number():
    def candidate(x):
        magic = 1.5 / torch.finfo(x.dtype).eps
        return (((x * 16).clamp(-128, 127) + magic) - magic).to(torch.int8)

    def reference(x):
        return (x * 16).round().clamp(-128, 127).to(torch.int8)

    return candidate, reference, [Input("N D", grad=False)], {}


@case
def log_sigmoid_in_base_two():
    def forward(x):
        return x.clamp_max(0) - torch.exp2(-x.abs() * math.log2(math.e)).log1p()

    return with_backward(forward, lambda g, x: (g * (-x).sigmoid(),)), F.logsigmoid, ["N D"], {}


@case
def fused_swiglu():
    def backward(g, a, b):
        s = a.sigmoid()
        return g * b * (s + a * s * (-a).sigmoid()), g * (a * s)

    candidate = with_backward(lambda a, b: a * a.sigmoid() * b, backward)
    return candidate, lambda a, b: F.silu(a) * b, ["N D", "N D"], {}


@case
def adamw_in_place_with_folded_corrections():
    def candidate(p, g, m, v, step=1):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        root = math.sqrt(1 - 0.999**step)
        p.mul_(1 - 1e-5).addcdiv_(m, v.sqrt() + 1e-8 * root, value=-1e-3 * root / (1 - 0.9**step))

    def reference(p, g, m, v, step=1):
        m.copy_(0.9 * m + 0.1 * g)
        v.copy_(0.999 * v + 0.001 * g * g)
        update = m / (1 - 0.9**step) / ((v.sqrt() / math.sqrt(1 - 0.999**step)) + 1e-8)
        p.sub_(1e-3 * (update + 0.01 * p))

    inputs = [Input("N", grad=False)] * 3 + [Input("N", range=(0, 1), grad=False)]
    return candidate, reference, inputs, {"inplace": True, "options": {"step": [1, 10, 1000]}}


@case
def linear_upsampling_as_a_stencil():
    def candidate(x):
        before = torch.cat([x[..., :1], x[..., :-1]], 2)
        after = torch.cat([x[..., 1:], x[..., -1:]], 2)
        return torch.stack([x.lerp(before, 0.25), x.lerp(after, 0.25)], 3).flatten(2)

    return candidate, lambda x: F.interpolate(x, scale_factor=2, mode="linear"), ["N C T"], {}


@case
def complex_matmul_from_real_products():
    def candidate(a, b):
        return torch.complex(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)

    inputs = [Input("M K", dtype=torch.complex64), Input("K N", dtype=torch.complex64)]
    return candidate, torch.mm, inputs, {}


@case
def separable_average_pool():
    def candidate(x):
        return F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 2).mean(4).unfold(3, 3, 2).mean(4)

    return candidate, lambda x: F.avg_pool2d(x, 3, 2, 1), ["N C H W"], {}


@case
def max_pool_by_gathering_the_first_maximum():
    def candidate(x):
        windows = x.unfold(2, 2, 2).unfold(3, 2, 2).flatten(4)
        return windows.gather(4, windows.argmax(4, keepdim=True))[..., 0]

    return candidate, lambda x: F.max_pool2d(x, 2), ["N C H W"], {}


@case
def binary_cross_entropy_with_its_own_backward():
    def forward(x, y):
        return -(y * F.logsigmoid(x) + (1 - y) * F.logsigmoid(-x)).mean()

    def backward(g, x, y):
        return g * (x.sigmoid() - y) / x.numel(), -g * x / x.numel()

    inputs = ["N D", Input("N D", range=(0, 1))]
    return with_backward(forward, backward), F.binary_cross_entropy_with_logits, inputs, {}


@case
def huber_loss_without_branches():
    def forward(x, y, delta=1.0):
        inner = (x - y).clamp(-delta, delta)
        return (inner * (x - y - inner / 2)).sum()

    def backward(g, x, y, delta=1.0):
        dx = g * (x - y).clamp(-delta, delta)
        return dx, -dx

    def reference(x, y, delta=1.0):
        return F.huber_loss(x, y, reduction="sum", delta=delta)

    settings = {"options": {"delta": [0.5, 1.0, 3.0]}}
    return with_backward(forward, backward), reference, ["N D", "N D"], settings


@case
def logsumexp_of_block_results():
    def forward(x):
        return torch.stack([tile.logsumexp(1) for tile in x.split(96, 1)]).logsumexp(0)

    candidate = with_backward(forward, lambda g, x: (g[:, None] * x.softmax(1),))
    return candidate, lambda x: x.logsumexp(1), ["N D"], {}


@case
def cumprod_by_doubling():
    def candidate(x):
        for level in range(max(1, (x.shape[1] - 1).bit_length())):
            x = x * F.pad(x, (2**level, 0), value=1)[:, : x.shape[1]]
        return x

    return candidate, lambda x: x.cumprod(1), [Input("N T", range=(0, 1))], {}


@case
def gelu_by_the_complementary_error_function():
    def cdf(x):
        return 0.5 * torch.erfc(-x * math.sqrt(0.5))

    def backward(g, x):
        return (g * (cdf(x) + x * (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)),)

    return with_backward(lambda x: x * cdf(x), backward), F.gelu, ["N D"], {}


@case
def chunked_causal_linear_attention():
    def candidate(q, k, v):
        state, outs = q.new_zeros(q.shape[0], q.shape[2], v.shape[2]), []
        for a, b, c in zip(q.split(32, 1), k.split(32, 1), v.split(32, 1), strict=True):
            outs.append(a @ state + (a @ b.mT).tril() @ c)
            state = state + b.mT @ c
        return torch.cat(outs, 1)

    settings = {"sizes": {"D": {16, 32}}}
    return candidate, lambda q, k, v: (q @ k.mT).tril() @ v, ["B T D"] * 3, settings


@case
def dot_product_by_tree_reduction():
    def candidate(a, b):
        terms = F.pad(a * b, (0, 2 ** a.shape[1].bit_length() - a.shape[1]))
        while terms.shape[1] > 1:
            terms = torch.add(*terms.chunk(2, 1))
        return terms[:, 0]

    return candidate, torch.linalg.vecdot, ["N D", "N D"], {}


@case
def triangular_solve_by_blocks():
    def system(a):
        # Dividing by the size keeps the system well conditioned.
        return a.tril(-1) / max(len(a), 1) + torch.eye(len(a), dtype=a.dtype)

    def candidate(a, b):
        a, done = system(a), b[:0]
        for rows, rhs in zip(a.split(32), b.split(32), strict=True):
            start = len(done)
            rhs = rhs - rows[:, :start] @ done
            block = rows[:, start : start + 32]
            done = torch.cat([done, torch.linalg.solve_triangular(block, rhs, upper=False)])
        return done

    def reference(a, b):
        return torch.linalg.solve_triangular(system(a), b, upper=False)

    return candidate, reference, [Input("N N", range=(-1, 1)), "N K"], {"sizes": {"N": (0, 256)}}


@case
def residual_and_layer_norm_in_two_passes():
    def candidate(x, skip, w, b):
        total = x + skip
        centred = total - total.detach().mean(1, keepdim=True)
        centred = centred - centred.mean(1, keepdim=True)
        unit = centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()
        return {"normed": torch.addcmul(b, unit, w), "residual": total}

    def reference(x, skip, w, b):
        return {"normed": F.layer_norm(x + skip, w.shape, w, b), "residual": x + skip}

    return candidate, reference, ["N D", "N D", "D", "D"], {"sizes": {"D": (1, 1025)}}
