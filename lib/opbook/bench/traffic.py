"""What can be known of the CUDA kernels without a GPU: the profile's counts, and registers."""

import importlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

import opbook
from opbook.bench.contests import Contest, depthwise, usual
from opbook.bench.measure import Result
from opbook.sim.profiling import KernelProfile
from opbook.toolchain.tools import find_nvcc

# The usual planes and rows, and few enough of them to simulate.
_SHAPES = [(1, 32, 56, 56), (1, 16, 512), (128, 512)]
_DTYPES = {"float32": torch.float32, "float16": torch.float16}
_CAPABILITIES = (75, 90)


def kernels_of(step: Callable[[], object], registers: bool = False) -> list[KernelProfile]:
    with opbook.backend("sim"), opbook.profile(registers) as profile:
        step()
    return profile.kernels


def contests(shapes: Sequence[Sequence[int]] = _SHAPES) -> dict[str, Callable[[], Contest]]:
    cpu, image = torch.device("cpu"), shapes[0]

    def guided(mode: str) -> Contest:
        pool = partial(opbook.ops.directional_pool, mode=mode)
        return Contest(pool, torch.add, [torch.rand(*image), torch.rand(*image)])

    return {
        **{f"guided {mode} pooling": partial(guided, mode) for mode in ("max", "mean", "select")},
        **usual(cpu, shapes=shapes),
        "conv2d_depthwise, stride 2": partial(depthwise, image, cpu, stride=2),
        "conv2d_depthwise, 7×7": partial(depthwise, image, cpu, kernel=7),
    }


def counts(name: str, contest: Contest, registers: bool = False) -> Iterator[Result]:
    """Yield the sectors of forward and backward, in each dtype and layout."""
    layouts = {"": torch.contiguous_format, ", channels-last": torch.channels_last}
    for label, layout in list(layouts.items())[: 2 if contest.inputs[0].dim() == 4 else 1]:
        for dtype_name, dtype in _DTYPES.items():
            case = contest.to(dtype=dtype, memory_format=layout)
            kernels = kernels_of(case.call(case.ours, True), registers)
            sectors, fewest, moved, requests = (
                sum(getattr(kernel, count) for kernel in kernels)
                for count in ("sectors", "fewest_sectors", "bytes", "requests")
            )
            busy = [kernel for kernel in kernels if 20 * kernel.sectors > sectors]
            occupancy = min(kernel.occupancy for kernel in busy)
            detail = f"{moved / requests:.0f} bytes a request, {occupancy:.0%} occupancy"
            what = f"{name}, {dtype_name}{label}"
            yield Result(
                what, sectors / fewest, "× the fewest sectors", 1.1, detail=detail, slack=1
            )


def _blocks(what: str, step: Callable[[], object]) -> Result:
    blocks = max(math.prod(kernel.grid) for kernel in kernels_of(step))
    return Result(
        what, blocks, "blocks", at_least=40, detail="a T4 has 40 multiprocessors", slack=1
    )


def _launches() -> Result:
    block = opbook.nn.DenseBlock(16, 24, 12)
    count = sum(kernel.launches for kernel in kernels_of(lambda: block(torch.randn(2, 24, 4, 4))))
    return Result("a dense block of 16 layers, forward", count, "launches", 227, slack=1)


def _spills(source: Path) -> Result:
    kernels = importlib.import_module(f"opbook.ops.{source.parent.name}.passes").KERNELS
    builds = kernels.cuda(list(_DTYPES.values()))
    report = builds.build_for_gpu(lambda _, recipe: recipe.resource_usage(), _CAPABILITIES)
    spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", report)]
    registers = max(int(count) for count in re.findall(r"Used (\d+) registers", report))
    detail = f"{len(spills)} kernels for sm_75 and sm_90, with up to {registers} registers"
    return Result(f"{source.parent.name}: register spills", sum(spills), "bytes", 0, detail=detail)


def run(_: torch.device) -> Iterator[Result]:
    try:
        has_nvcc = bool(find_nvcc())
    except opbook.BuildError as error:
        print(f"Registers are not measured, so occupancy is an upper bound: {error}")
        has_nvcc = False
    for name, make in contests().items():
        yield from counts(name, make(), registers=has_nvcc)
    wide, long = torch.rand(1, 3, 1080, 1920), torch.rand(1, 1, 10**6)
    yield _blocks("pooling (1,3,1080,1920)", partial(opbook.ops.directional_pool, wide))
    yield _blocks("linear_scan (1,1,1000000)", partial(opbook.ops.linear_scan, long, long))
    yield _launches()
    if has_nvcc:
        yield from map(_spills, sorted(Path(opbook.ops.__file__).parent.glob("*/cuda.cu")))
