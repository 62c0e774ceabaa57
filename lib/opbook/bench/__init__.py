"""The benchmark: each target, measured against its peer in the same run."""

import importlib.util
import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from opbook.bench import (
    builds,
    checker,
    densenet,
    explorers,
    large,
    operators,
    pooling,
    programs,
    report,
    shapes,
    simulated_device,
    simulator,
    traffic,
)
from opbook.bench.measure import Result, steady_the_allocator
from opbook.toolchain.tools import find_compiler

SUITES: dict[str, Callable[[torch.device], Iterator[Result]]] = {
    "pooling": pooling.run,
    "operators": operators.run,
    "compiled": operators.against_the_compiler,
    "shapes": shapes.run,
    "bfloat16": shapes.in_bfloat16,
    "large": large.run,
    "densenet": densenet.run,
    "traffic": traffic.run,
    "verify": checker.run,
    "simulator": simulator.run,
    "programs": programs.run,
    "device": simulated_device.run,
    "builds": builds.run,
    "explorers": explorers.run,
}
_SHARE_OF_BANDWIDTH = 0.7


def _for_a_gpu(result: Result) -> Result:
    """The targets for speed are the CPU's. On a GPU, the aim is a share of the limit."""
    if "limit" not in result.times:
        return replace(result, at_most=math.inf, at_least=-math.inf) if result.times else result
    share = result.times["limit"] / result.times["ours"]
    return Result(
        result.what, share, "of the limit's speed", at_least=_SHARE_OF_BANDWIDTH, times=result.times
    )


def run(suites: list[str], device: torch.device, threads: int, folder: Path | None = None) -> bool:
    """Print a line for each figure, and return whether every target was met."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    steady_the_allocator()
    where = (
        f"{threads} threads of {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    )
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else where
    print(title := f"torch {torch.__version__}, float32, {where}")
    machine = {"torch": torch.__version__, "device": where, "compiler": find_compiler().version}
    results: dict[str, list[Result]] = {}
    for suite in suites:
        print(f"\n{suite}")
        for result in SUITES[suite](device):
            results.setdefault(suite, []).append(
                result := _for_a_gpu(result) if device.type == "cuda" else result
            )
            print(result, flush=True)
        if folder:  # now, so that a later failure loses nothing
            report.write_json(folder / "bench.json", machine, results)
    if folder and not importlib.util.find_spec("matplotlib"):
        print("The chart needs matplotlib, which is not installed.")
    elif folder and not report.write_chart(folder / "bench.png", title, results):
        print("These suites have no case for the chart.")
    return all(result.is_met for found in results.values() for result in found)
