"""The simulator's own speed and memory, with all checks on. These are no GPU's times."""

import importlib.util
import json
import time
from collections.abc import Callable, Iterator

import torch

import opbook
from opbook._timing import median_times
from opbook.bench.measure import Result, in_new_process

_SOURCE = """
__global__ void add(const float* a, const float* b, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a[i] + b[i];
}
__global__ void block_sums(const float* x, float* y) {
  __shared__ float sums[256];
  const int t = threadIdx.x;
  sums[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (int half = 128; half > 0; half /= 2) {
    if (t < half) sums[t] += sums[t + half];
    __syncthreads();
  }
  if (t == 0) y[blockIdx.x] = sums[0];
}
"""
# The same reduction. Numba starts a Python thread for each CUDA thread, so it gets fewer blocks.
_NUMBA = """
import statistics, time, numpy as np
from numba import cuda, float32

@cuda.jit
def block_sums(x, y):
    sums = cuda.shared.array(256, float32)
    t = cuda.threadIdx.x
    sums[t] = x[cuda.blockIdx.x * 256 + t]
    cuda.syncthreads()
    half = 128
    while half > 0:
        if t < half:
            sums[t] += sums[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        y[cuda.blockIdx.x] = sums[0]

x, y, times = np.ones(1024, np.float32), np.zeros(4, np.float32), []
for _ in range(3):
    started = time.perf_counter()
    block_sums[4, 256](x, y)
    times.append(time.perf_counter() - started)
assert y.tolist() == [256] * 4
print(1024 / statistics.median(times))
"""
_ELEMENTWISE = """
import timeit, torch, opbook
from opbook.bench.measure import peak_megabytes as peak
add, n = opbook.load_cuda({source!r}).add, {n}
a, b, y = torch.randn(3, n)
before = peak()
times = timeit.repeat(lambda: add[n // 256, 256](a, b, y, n), number=1, repeat=3)
print([sorted(times)[1], peak() - before, peak()])
assert torch.equal(y, a + b)
"""


def _seconds_to_refuse(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    try:
        call()
    except opbook.KernelFault as fault:
        if fault.kind == "limit":
            return time.perf_counter() - started
        raise
    raise AssertionError("a launch past a limit was not refused")


def _against_numba(block_sums: Callable[..., None]) -> Result:
    x, y = torch.randn(256, 256), torch.empty(256)
    block_sums(x, y)
    torch.testing.assert_close(y, x.sum(1), rtol=0, atol=1e-4)
    rate = (
        x.numel() / median_times({"sim": lambda: block_sums(x, y)}, torch.device("cpu"), 7)["sim"]
    )
    what = "simulated reduction, against Numba's simulator"
    if not importlib.util.find_spec("numba"):
        return Result(what, torch.nan, "× faster", at_least=300, detail="run `pip install numba`")
    theirs = float(in_new_process(_NUMBA, NUMBA_ENABLE_CUDASIM="1"))
    detail = f"{rate:,.0f} and {theirs:,.0f} threads a second"
    return Result(what, rate / theirs, "× faster", at_least=300, detail=detail)


def run(_: torch.device) -> Iterator[Result]:
    module = opbook.load_cuda(_SOURCE)
    yield _against_numba(module.block_sums[256, 256])

    one, two, eight = (
        json.loads(in_new_process(_ELEMENTWISE.format(source=_SOURCE, n=millions * 2**20)))
        for millions in (1, 2, 8)
    )
    yield Result("a million simulated threads", one[0], "s", at_most=2)
    yield Result(
        "their process's peak", one[2], "MB", 500, detail=f"{one[1]:.0f} MB for the launch"
    )
    for index, what in enumerate(("time", "memory")):
        yield Result(f"{what} for 4× the threads", eight[index] / two[index], "×", at_most=5)

    x = torch.zeros(2**20)
    seconds = _seconds_to_refuse(lambda: module.add[2**31 - 1, 1024](x, x, x, 0))
    yield Result("refusing too many threads", seconds, "s", at_most=0.1)
    with opbook.trace():
        seconds = _seconds_to_refuse(lambda: module.block_sums[4096, 256](x, x.clone()))
    yield Result("stopping a trace at its most accesses", seconds, "s")
