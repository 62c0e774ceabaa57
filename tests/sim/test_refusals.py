"""What the simulator will not build or run, and that it says why."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opbook
from opbook import BuildError, KernelFault, load_cuda
from opbook.sim import limits
from opbook.sim.compiler.translate import translate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            '__device__ void f() { asm("wgmma.fence.sync.aligned;"); }',
            "`wgmma.fence.* lacks .*wgmma",
        ),
        ('__device__ void f() { asm("cp.async.bulk.commit_group;"); }', "lacks .*TMA"),
        (
            '__device__ void f(int a) { asm("add.cc.u32 %0, 1, 2;" : "=r"(a)); }',
            "`add.cc.u32`.* PTX",
        ),
        ('__device__ void f(int a) { asm("mov.u32 %0, %%pm0;" : "=r"(a)); }', "operand `%pm0`"),
        ("__global__ void __cluster_dims__(2) k() {}", "`__cluster_dims__`.* clusters"),
        ('__device__ void f() { asm("cp.async.wait_all;"); }', "T4 lacks. The A100 and H100 have"),
        (
            "__device__ int f() { return __reduce_add_sync(1, 2); }",
            "`__reduce_add_sync` needs.* 8.0",
        ),
        ("void f() { AT_DISPATCH_FLOATING_TYPES(0, 0, 0); }", "`AT_DISPATCH_FLOATING_TYPES`"),
        ("void f() { cudaGraphAddMemAllocNode(); }", "`cudaGraphAddMemAllocNode`.* graphs"),
        ("void f() { cudaMalloc3DArray(); }", "`cudaMalloc3DArray`.* three dimensions"),
        ("void f() { cudaMemRangeGetAttribute(); }", "lacks this name"),
        ("__device__ int f(int v) { return __shfl_down(v, 1); }", "use the _sync ones"),
        # nvcc refuses these too.
        ("__device__ void f(float* y) { atomicMax(y, 1.0f); }", "atomicMax"),
        ("__device__ void f() { __shared__ int n = 0; }", "cannot have an initializer"),
        ("__device__ void f() { __shared__ float big[12289]; }", "limited to 48 KB"),
        ("__constant__ float big[16385];", "limited to 64 KB"),
        ("__global__ void k() {} void f() { k<<<1, 1>>(); }", "a launch is written"),
        ("__device__ int f() { return undeclared; }", "undeclared"),
        ("__global__ int k() { return 1; }", "must return void"),
        ("__global__ void k(int n) { float own[n]; own[0] = 1; }", "size must be a constant"),
        ("__global__ void k() { __shared__ float s[warpSize]; }", "size must be a constant"),
        ("int f() { return 1; } __global__ void k(int* y) { *y = f(); }", "host function `f`"),
        ("__global__ void k(int* y) { *y = rand(); }", "host function `rand`"),
        ("int n = 4; __global__ void k(int* y) { *y = n; }", "host's variable `n`"),
        ("static float t[4]; __device__ float f() { return t[2]; }", "host's variable `t`"),
        ("struct A { __global__ void k() {} };", "cannot be a member"),
        ("__device__ int f() { return 1; } int g() { return f(); }", "__device__ function `f`"),
    ],
)
def test_what_cannot_be_built_is_named_with_its_line(line, message):
    with pytest.raises(BuildError, match=message) as caught:
        load_cuda(f"__global__ void kernel() {{}}\n\n{line}\n")
    assert "cell.cu:3" in str(caught.value)
    assert "exports" not in str(caught.value) and "enable pass" not in str(caught.value)


def test_a_source_of_templates_alone_says_how_to_call_them():
    module = load_cuda("template <int N> __global__ void kernel(int* y) {}")
    with pytest.raises(TypeError, match=r"as kernel\.of\(N=\.\.\.\)\[grid, block\]"):
        module.kernel[1, 1](None)


@pytest.mark.parametrize(
    ("header", "use", "message"),
    [
        ("cudnn.h", "cudnnHandle_t handle;", "cuDNN"),
        ("cuda_gl_interop.h", "cudaGraphicsResource_t image;", "graphics"),
        ("cub/cub.cuh", "void f() { cub::DeviceSpmv::CsrMV(); }", "part of CUB"),
        ("torch/extension.h", "torch::Tensor twice(torch::Tensor x);", "PyTorch's C"),
        ("cublas_v2.h", "void f() { cublasStrsm(); }", "part of cuBLAS"),
        ("cuda/semaphore", "void f() { cuda::binary_semaphore<> lock; }", "part of libcu"),
    ],
)
def test_what_a_header_lacks_is_named(header, use, message):
    with pytest.raises(BuildError, match=rf"^cell.cu:3: .* simulator lacks .*{message}") as caught:
        load_cuda(f"#include <{header}>\n__global__ void kernel() {{}}\n{use}\n")
    assert "did you mean" not in str(caught.value)


WORDS = [
    "__global__",
    "__shared__",
    "__device__",
    "extern",
    "__launch_bounds__",
    "asm",
    '"add.u32 %0, %1;"',
    "<<<",
    ">>>",
    "\n",
]


@given(st.lists(st.sampled_from([*"(){}[]<>;,=", "::", " k ", *(f" {word} " for word in WORDS)])))
def test_any_text_is_translated_line_for_line_or_refused(pieces):
    text = '# 1 "cell.cu"\n' + "".join(pieces) + "\n"
    try:
        assert translate(text).text.count("\n") == text.count("\n")
    except BuildError as error:
        assert str(error).startswith("cell.cu:")


@pytest.fixture(scope="module")
def cuda():
    return load_cuda("""
        __global__ void scale(const float* x, float* __restrict__ y, int n) {
          for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = 2 * x[i];
        }
        __global__ void allocate(float* y) { y[0] = (new float[2])[1]; }
        __global__ void nest(float* y) { scale<<<1, 1>>>(y, y, 1); }
        __global__ void two_tiles(float* y) {
          __shared__ float a[8000], b[8000];
          a[0] = 1, b[0] = 2;
        }
        __global__ void tile(float* y) { __shared__ float a[8000]; a[0] = 1; }
        __constant__ float fixed[1];
        __global__ void overwrite(float* y) { float* p = fixed; *p = 1; }
        __global__ void own_atomic(float* y) { int mine = 0; atomicAdd(&mine, 1); }
        __global__ void chatter(float* y) { for (int i = 0; i < 99999; ++i) printf("%99d", i); }
        __device__ float helper(float x) { return x; }
        void on_host(float* y) { y[0] = 1; }
        void host_array(float* y) { float mine[1] = {}; scale<<<1, 1>>>(mine, y, 1); }
        void no_chevrons(float* y) { scale(y, y, 1); }
        void unchecked(float* y) { scale<<<1, 2000>>>(y, y, 1); }
        void after_free(float* y) {
          float* own; cudaMalloc(&own, 4); cudaFree(own); scale<<<1, 1>>>(own, y, 1);
        }
        void short_malloc(float* y) { float* own; cudaMalloc(&own, 4); scale<<<1, 2>>>(y, own, 2); }
        void long_copy(float* y) { float mine[9] = {}; cudaMemcpy(y, mine, 36, cudaMemcpyDefault); }
        void huge_malloc(float* y) { cudaMalloc(&y, size_t{1} << 40); }
        void gives_up(float* y) { printf("last words"); exit(1); }
        void by_name(float* y) { scale<<<1, 1>>>(fixed, y, 1); }
        void short_host(float* y) { cudaMemcpy(malloc(4), y, 16, cudaMemcpyDeviceToHost); }
    """)


X = torch.ones(4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k: k[1, 1](X, X), TypeError, "takes 3 arguments, but got 2"),
        (
            lambda k: k[1, 1](X.double(), X, 4),
            TypeError,
            r"`const float\* x` takes a torch.float32",
        ),
        (lambda k: k[1, 1](X, X, 2**31), OverflowError, "`int n` cannot hold"),
        (lambda k: k[1, 1](X, X.to("meta"), 4), ValueError, "takes a CPU or CUDA tensor"),
        (lambda k: k(X, X, 4), TypeError, r"launch it as scale\[grid, block\]"),
        (lambda k: k[4], TypeError, "launch it as"),
        (lambda k: k[1, 1, 0, 0], TypeError, "launch it as"),
        (lambda k: k[5 / 2, 1], TypeError, "the grid must be given in integers, but got 2.5"),
        (lambda k: k[1, (1, 1, 1, 1)], TypeError, "the block has one, two or three sizes"),
        (lambda k: k[1, 1](None, X, 4), KernelFault, "null-pointer in `scale`, line 3"),
    ],
)
def test_bad_calls(call, error, message, cuda):
    with pytest.raises(error, match=message):
        call(cuda.scale)


@pytest.mark.parametrize(
    ("name", "shape", "kind", "message"),
    [
        ("allocate", (1, 1), "uninitialized", r"\[1\], which nothing has written"),
        ("nest", (1, 1), "unsupported", "dynamic parallelism"),
        ("two_tiles", (1, 1), "launch", "with `b` the block needs 64000 bytes"),
        ("tile", (1, 1, 20000), "launch", "needs 52000 bytes of shared memory, and may have 49152"),
        ("overwrite", (1, 1), "bad-pointer", r"writes fixed\[0\], which is constant"),
        ("own_atomic", (1, 1), "bad-pointer", "on a local variable"),
        ("on_host", None, "bad-pointer", r"host code writes y\[0\]"),
        ("host_array", None, "bad-pointer", "a pointer to the host's memory as argument 1"),
        ("by_name", None, "bad-pointer", "the host's address of a GPU's variable"),
        ("short_host", None, "out-of-bounds", "writes past the end of 4 bytes from malloc"),
        ("no_chevrons", None, "launch", "line 19: `scale` is called without <<<"),
        ("unchecked", None, "launch", r"line 20: the block \(2000, 1, 1\) has more than 1,024"),
        ("after_free", None, "bad-pointer", "lies in no tensor or array"),
        ("short_malloc", None, "out-of-bounds", r"own\[1\], but own has 1 element\."),
        ("long_copy", None, "out-of-bounds", r"line 25: the code writes y\[4\]"),
        ("huge_malloc", None, "limit", "at most 33,554,432 elements"),
        ("gives_up", None, "assert", "calls exit"),
    ],
)
def test_what_a_gpu_cannot_do_is_a_fault(name, shape, kind, message, cuda, capsys):
    function = getattr(cuda, name)
    with pytest.raises(KernelFault, match=message) as caught:
        (function[shape] if shape else function)(X)
    assert caught.value.kind == kind
    assert capsys.readouterr().out == "last words" * (name == "gives_up")


def test_device_functions_stay_private(cuda):
    assert not hasattr(cuda, "helper")


def test_printf_stops_when_its_buffer_is_full(cuda, capsys):
    cuda.chatter[1, 1](X)
    printed = capsys.readouterr().out
    assert len(printed) < 2**20 + 200 and printed.endswith("is full]\n")


def test_sizes_past_a_limit_are_refused_before_any_thread_runs(cuda, monkeypatch):
    # The null pointer would be reported if a thread did run.
    with pytest.raises(KernelFault, match=r"^limit: .* 67,108,864 threads"):
        cuda.scale[2**31 - 1, 1024](None, X, 4)
    with pytest.raises(KernelFault, match=r"^limit: .* 33,554,432 elements"):
        cuda.scale[1, 1](None, torch.empty(2**25 + 1), 4)
    with opbook.trace(), pytest.raises(KernelFault, match=r"^limit: .* 1,048,576 threads"):
        cuda.scale[1025, 1024](None, X, 4)

    monkeypatch.setattr(limits, "MAX_ACCESSES", 20)
    with opbook.trace() as trace, pytest.raises(KernelFault, match="at most 20 accesses"):
        for _ in range(3):
            cuda.scale[1, 1](X, torch.empty(4), 4)
    assert len(trace.launches) == 2


def test_a_long_loop_that_gets_somewhere_is_no_runaway(cuda, monkeypatch):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", "10000")
    cuda.scale[1, 2](torch.ones(10**5), y := torch.zeros(10**5), 10**5)
    assert y.eq(2).all()
    monkeypatch.setenv("OPBOOK_MOST_STEPS", "many")
    with pytest.raises(ValueError, match="OPBOOK_MOST_STEPS must be a positive integer"):
        cuda.scale[1, 1](X, y, 1)
