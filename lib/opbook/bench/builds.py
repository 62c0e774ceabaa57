"""How long a person waits for a build, each timed in a new process after its imports."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import opbook
from opbook.bench.measure import Result

_CELL = """
#include <algorithm>
#include <cmath>
#include <cstdint>
void running_max(float* x, int64_t n) {
  for (int64_t i = 1; i < n; ++i) x[i] = std::max(x[i], x[i - 1]);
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


def _seconds(statement: str, device: torch.device, cache: str) -> float:
    command = [sys.executable, "-c", _TIMED.format(statement=statement, device=device)]
    environment = os.environ | {"TORCH_EXTENSIONS_DIR": cache}
    # The working folder makes the child import this same opbook, installed or not.
    folder = Path(opbook.__file__).parents[1]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"The timed build failed:\n{done.stderr}")
    return float(done.stdout)


def run(device: torch.device) -> Iterator[Result]:
    cases = [
        ("a cell", f"opbook.load_cpp({_CELL!r}).running_max(x, 2)", torch.device("cpu"), 3),
        ("directional_pool", "x = opbook.ops.directional_pool(x)", device, 15),
    ]
    for name, statement, where, cold_target in cases:
        with tempfile.TemporaryDirectory() as cache:
            for state, target in (("cold build", cold_target), ("cached load", 0.3)):
                limit = target if where.type == "cpu" else float("inf")
                yield Result(f"{state} of {name}", _seconds(statement, where, cache), "s", limit)
