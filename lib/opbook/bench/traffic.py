"""What can be known of the CUDA kernels without a GPU: memory traffic, and registers."""

import importlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import opbook
from opbook.bench.contests import Contest, usual
from opbook.bench.measure import Result
from opbook.sim.tracing import Launch
from opbook.toolchain.tools import find_nvcc

# The usual planes and rows, and as few of them as a trace can hold.
_SHAPES = [(1, 4, 56, 56), (1, 16, 512), (64, 512)]
_SECTOR = 32
_CAPABILITIES = (75, 90)


def fewest_sectors(launch: Launch) -> int:
    """Return what the launch would cost if it read and wrote each of its sectors only once."""
    count = 0
    for name, array in launch.arrays.items():
        for kind in ("read", "write") if array.space == "global" else ():
            addresses = launch.accesses.where(name, kind)._columns["address"]
            count += len((addresses // _SECTOR).unique())
    return count


def counts(name: str, contest: Contest) -> Iterator[Result]:
    step = contest.call(contest.ours, True)
    with opbook.backend("sim"), opbook.trace() as trace:
        step()
    sectors = sum(launch.sectors for launch in trace.launches)
    fewest = sum(map(fewest_sectors, trace.launches))
    detail = f"{sectors} against {fewest}, in {len(trace.launches)} launches"
    yield Result(
        f"{name}, with backward: sectors", sectors / fewest, "× the fewest", 1.25, detail=detail
    )
    yield Result(
        "  its bank conflicts", sum(launch.bank_conflicts for launch in trace.launches), "", 0
    )


def _spills(source: Path) -> Result:
    kernels = importlib.import_module(f"opbook.ops.{source.parent.name}.passes").KERNELS
    report = kernels.recipe("cuda", _CAPABILITIES).resource_usage()
    spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", report)]
    registers = max(int(count) for count in re.findall(r"Used (\d+) registers", report))
    detail = f"{len(spills)} kernels for sm_75 and sm_90, with up to {registers} registers"
    return Result(f"{source.parent.name}: register spills", sum(spills), "bytes", 0, detail=detail)


def run(_: torch.device) -> Iterator[Result]:
    cpu = torch.device("cpu")
    guided = partial(
        Contest, opbook.ops.directional_pool, torch.add, torch.rand(2, *_SHAPES[0]).unbind()
    )
    for name, make in ({"guided pooling": guided} | usual(cpu, shapes=_SHAPES)).items():
        yield from counts(name, make())
    try:
        find_nvcc()
    except opbook.BuildError as error:
        print(f"Register spills are not measured: {error}")
        return
    yield from map(_spills, sorted(Path(opbook.ops.__file__).parent.glob("*/cuda.cu")))
