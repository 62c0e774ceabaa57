"""The benchmark: each target, measured against its peer in the same run."""

from collections.abc import Callable, Iterator

import torch

from opbook.bench import builds, checker, densenet, operators, pooling, simulator
from opbook.bench.measure import Result

SUITES: dict[str, Callable[[torch.device], Iterator[Result]]] = {
    "pooling": pooling.run,
    "operators": operators.run,
    "densenet": densenet.run,
    "verify": checker.run,
    "simulator": simulator.run,
    "builds": builds.run,
}


def run(suites: list[str], device: torch.device, threads: int) -> bool:
    """Print a line for each figure, and return whether every target was met."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{threads} threads"
    print(f"torch {torch.__version__}, float32, {where}")
    met = True
    for suite in suites:
        for result in SUITES[suite](device):
            print(result, flush=True)
            met &= result.is_met
    return met
