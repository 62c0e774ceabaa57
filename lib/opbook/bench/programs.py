"""Whole programs in the simulator, against a plain loop on one core. These are no GPU's times."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from opbook.bench.measure import Result
from opbook.sim.toolkit import engine_library
from opbook.toolchain.tools import find_compiler, run_tool

_SOURCE = Path(__file__).with_name("matmul.cu")
_PLAIN_SIZE, _ROUNDS = 256, 5
_PLAIN = """
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>
int main(int, char** arguments) {
  const int n = atoi(arguments[1]), repeats = 10;
  std::vector<float> a(n * n, 1), b(n * n, 2), c(n * n);
  const auto started = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (int i = 0; i < n; ++i)
      for (int j = 0; j < n; ++j) {
        float sum = 0;
        for (int k = 0; k < n; ++k) sum += a[i * n + k] * b[k * n + j];
        c[i * n + j] += sum;
      }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - started;
  printf("%f 0\\n", time.count() / repeats);
  return c[n] != 2.0f * n * repeats;
}
"""


def _measured(program: Path, *arguments: object) -> tuple[float, int]:
    """Return the seconds and the bytes that it prints. It checks its own result."""
    # A process starts with its parent's peak of memory, so a shell comes between.
    command = ["sh", "-c", '"$@" || exit', "sh", str(program), *map(str, arguments)]
    seconds, grown = run_tool(command).split()
    return float(seconds), int(grown)


def _seconds_to_build(program: Path, is_fast: bool) -> float:
    command = [f"{engine_library().parent}/bin/nvcc", str(_SOURCE), "-o", str(program)]
    started = time.perf_counter()
    subprocess.run(command, env={**os.environ, "OPBOOK_FAST": f"{is_fast:d}"}, check=True)
    return time.perf_counter() - started


def _against_the_loop(
    what: str, plain: Path, program: Path, kernel: str, size: int, target: float
) -> Result:
    """The two take turns, so that both meet the same noise."""
    rounds = [
        (
            _measured(plain, _PLAIN_SIZE)[0] / _PLAIN_SIZE**3,
            _measured(program, kernel, size)[0] / size**3,
        )
        for _ in range(_ROUNDS)
    ]
    loop, ours = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{ours * 1e9:.2f} and {loop * 1e9:.2f} ns a multiply-add"
    return Result(
        f"{kernel} product at {size}³, {what}", ours / loop, "× a plain loop", target, detail=detail
    )


def run(device: torch.device) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        plain, checked, fast = (Path(folder, name) for name in ("plain", "checked", "fast"))
        plain.with_suffix(".cpp").write_text(_PLAIN)
        run_tool([*find_compiler().command, "-O2", plain.with_suffix(".cpp"), "-o", plain])
        lines = len(_SOURCE.read_text().splitlines())
        for program in (checked, fast):
            seconds = statistics.median(
                _seconds_to_build(program, program == fast) for _ in range(3)
            )
            yield Result(f"{program.name} build of {lines} lines", seconds, "s", at_most=2)

        for kernel in ("tiled", "naive"):
            yield _against_the_loop("all checks", plain, checked, kernel, 256, 25)
            yield _against_the_loop("--fast", plain, fast, kernel, 1024, 2)

        # The difference leaves out what does not grow with the floats, such as the threads' stacks.
        # It is large, because memory grows by pages of 2 MB.
        few, many = 2**22, 2**22 + 2**26
        (_, less), (seconds, more) = (_measured(checked, "sweep", n) for n in (few, many))
        each, detail = (more - less) / (many - few), f"{seconds / many / 2 * 1e9:.0f} ns a thread"
        yield Result("bookkeeping", round(each, 1), "bytes a float", 16, detail=detail)
        yield Result("2³⁰ threads twice over 4 GB, --fast", _measured(fast, "sweep", 2**30)[0], "s")

        started = time.perf_counter()
        refusal = subprocess.run([checked, "sweep", str(2**30)], capture_output=True, text=True)
        if "--fast" not in refusal.stderr:
            raise AssertionError(
                f"A program too large for the checks was not refused:\n{refusal.stderr}"
            )
        yield Result("refusing that with checks", time.perf_counter() - started, "s", at_most=1)
