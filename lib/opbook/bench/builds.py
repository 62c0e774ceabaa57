"""How long a person waits for a build, each timed in a new process after its imports."""

import math
import tempfile
from collections.abc import Iterator

import torch

from opbook.bench.measure import Result, in_new_process

_CPP = """
#include <algorithm>
#include <cmath>
#include <cstdint>
void running_max(float* x, int64_t n) {
  for (int64_t i = 1; i < n; ++i) x[i] = std::max(x[i], x[i - 1]);
}
"""
_CUDA = """
__global__ void block_max(float* x) {
  __shared__ float tile[2];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = fmaxf(tile[0], tile[1]);
}
"""
_TIMED = """
import time, torch, opbook
x = torch.tensor([[2.0, 1.0]], device="{device}")
started = time.perf_counter()
{statement}
print(time.perf_counter() - started)
assert x.tolist() == [[2, 2]]
"""


def run(device: torch.device) -> Iterator[Result]:
    # In one cache and in this order, so that the simulator's runtime has a line of its own.
    cases = [
        ("a fast C++ cell", f"opbook.load_cpp({_CPP!r}, fast=True).running_max(x, 2)", "cpu", 3),
        ("the simulator's runtime", "opbook.sim.runtime.load(); x.fill_(2)", "cpu", math.inf),
        ("a checked C++ cell", f"opbook.load_cpp({_CPP!r}).running_max(x, 2)", "cpu", 3),
        ("a CUDA cell", f"opbook.load_cuda({_CUDA!r}).block_max[1, 2](x)", "cpu", 2),
        ("directional_pool", "x = opbook.ops.directional_pool(x)", device.type, 15),
    ]
    with tempfile.TemporaryDirectory() as cache:
        for name, statement, where, cold_target in cases:
            code = _TIMED.format(statement=statement, device=where)
            for state, target in (("cold build", cold_target), ("cached load", 0.3)):
                seconds = float(in_new_process(code, TORCH_EXTENSIONS_DIR=cache))
                limit = target if where == "cpu" else math.inf
                yield Result(f"{state} of {name}", seconds, "s", limit, slack=3)
