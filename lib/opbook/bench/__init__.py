"""The benchmark: each figure, measured against its peer in the same run."""

import importlib.util
import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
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
from opbook.bench.measure import Result, is_rehearsal, steady_the_allocator
from opbook.toolchain.tools import find_compiler

SUITES: dict[str, Callable[[torch.device], Iterator[Result]]] = {
    "pooling": pooling.run,
    "operators": operators.run,
    "compiled": operators.against_the_compiler,
    "shapes": shapes.run,
    "calls": shapes.tiny_calls,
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
#: What `--device cuda` runs by default. The others measure the same on any device.
ON_A_GPU = ("pooling", "operators", "compiled", "shapes", "calls", "bfloat16", "large", "densenet")
_SHARE_OF_BANDWIDTH = 0.7


def _for_a_gpu(result: Result) -> Iterator[Result]:
    """A GPU's targets are a share of the limit, and to be ahead of PyTorch. They have no floors."""
    times = result.times
    if "limit" not in times:
        yield replace(result, at_most=math.inf, at_least=-math.inf) if times else result
        return
    aim = partial(Result, slack=math.inf)
    share = times["limit"] / times["ours"]
    yield aim(result.what, share, "of the limit's speed", at_least=_SHARE_OF_BANDWIDTH, times=times)
    if peers := [times[name] for name in ("eager", "compiled") if name in times]:
        yield aim("  against PyTorch", min(peers) / times["ours"], "× faster", at_least=1)


def _results(suite: str, device: torch.device) -> Iterator[Result]:
    for found in SUITES[suite](device):
        for result in _for_a_gpu(found) if device.type == "cuda" else [found]:
            # The simulator's times say nothing of a GPU's, so they go no further.
            yield (
                Result(result.what, math.nan, "", detail="ran") if is_rehearsal(device) else result
            )


def run(suites: list[str], device: torch.device, threads: int, folder: Path | None = None) -> bool:
    """Print a line for each figure, and return whether all of them clear their floors."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    steady_the_allocator()
    where = (
        f"{threads} threads of {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    )
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else where
    if is_rehearsal(device):
        where = "a simulated GPU: tiny sizes, checked values and no figures"
    print(title := f"torch {torch.__version__}, float32, {where}")
    machine = {"torch": torch.__version__, "device": where, "compiler": find_compiler().version}
    results: dict[str, list[Result]] = {}
    for suite in suites:
        print(f"\n{suite}")
        for result in _results(suite, device):
            results.setdefault(suite, []).append(result)
            print(result, flush=True)
        if folder:  # now, so that a later failure loses nothing
            report.write_json(folder / "bench.json", machine, results)
    if folder and not importlib.util.find_spec("matplotlib"):
        print("The chart needs matplotlib, which is not installed.")
    elif folder and not report.write_chart(folder / "bench.png", title, results):
        print("These suites have no case for the chart.")
    return all(result.clears_the_floor for found in results.values() for result in found)
