"""Shapes, modes and dtypes that are less friendly than the usual ones."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from opbook import ops
from opbook.bench.contests import (
    IMAGE,
    MATRIX,
    SEQUENCES,
    Contest,
    depthwise,
    scan_by_doubling,
    usual,
)
from opbook.bench.measure import Result, assert_agree, sized, timed
from opbook.bench.operators import speedup
from opbook.bench.pooling import check_a_corner, label_of

# By target. Where these tensors fit the cache, `x + guide` is hard to keep up with.
_POOLING_FLOORS = {2: 7, 3: 9, 4: 7}


def _pooling(what: str, target: int, x: Tensor, guide: Tensor, mode: str = "max") -> Result:
    check_a_corner(x, guide, "top_left", mode)
    contest = Contest(partial(ops.directional_pool, mode=mode), torch.add, [x, guide])
    times = contest.times(False, add=torch.add)
    return Result(
        f"pooling, {what}",
        times["ours"] / times["add"],
        "× x + guide",
        target,
        times=times,
        slack=_POOLING_FLOORS[target] / target,
    )


def run(device: torch.device) -> Iterator[Result]:
    planes = [(16, 256, 19, 19), (16, 256, 20, 20), (16, 64, 38, 38), (3, 64, 75, 100)]
    for shape, target in [*((shape, 2) for shape in planes), ((1, 3, 1080, 1920), 4)]:
        x, guide = torch.rand(2, *sized(shape, device), device=device)
        yield _pooling(label_of(shape), target, x, guide)
    x, guide = torch.rand(2, *sized(IMAGE, device), device=device)
    yield _pooling("mean mode", 3, x, 0.9 + guide / 100, "mean")
    yield _pooling("select mode", 3, x, guide, "select")
    yield _pooling(
        "channels-last", 3, *(t.to(memory_format=torch.channels_last) for t in (x, guide))
    )
    yield _pooling("a broadcast guide", 3, x, guide[:, :1].contiguous())

    scan = Contest(
        ops.linear_scan,
        scan_by_doubling,
        torch.rand(2, *sized((1, 4, 10**6), device), device=device).unbind(),
    )
    scan.check(backward=False)
    times = scan.times(False, cumsum=lambda _, z: z.cumsum(-1))
    yield Result(
        "linear_scan (1,4,1000000)",
        times["cumsum"] / times["ours"],
        "× faster than cumsum",
        at_least=1,
        times=times,
    )

    windows = {"5×5": (5, 1, 1), "7×7": (7, 1, 1), "stride 2": (3, 2, 1), "dilation 2": (3, 1, 2)}
    for what, window in windows.items():
        for backward in (False, True):
            yield speedup(
                f"conv2d_depthwise, {what}",
                depthwise(sized(IMAGE, device), device, *window),
                1,
                backward,
            )

    for shape in [(8, 96, 48, 48), (4, 64, 70, 70), (16, 144, 28, 28)]:
        near = usual(device, shapes=(shape, SEQUENCES, MATRIX))
        yield speedup(f"conv2d_depthwise {label_of(shape)}", near["conv2d_depthwise"](), 2)
        turned = near["SyncBatchNorm"]().to(memory_format=torch.channels_last)
        yield speedup(f"batch norm {label_of(shape)}, channels-last", turned, 1.2, slack=2.6)


def tiny_calls(device: torch.device) -> Iterator[Result]:
    """What a call costs when its kernel has next to nothing to do."""
    contests, repeats = (
        usual(device, shapes=[(1, 1, 5, 5), SEQUENCES, MATRIX]),
        sized([100], device)[0],
    )

    def repeat(call: Callable[[], object]) -> None:
        for _ in range(repeats):
            call()

    for name in ("ncrelu", "conv2d_depthwise"):
        contest = contests[name]()
        contest.check(backward=False)
        functions = {"ours": contest.ours, "eager": contest.plain}
        calls = {who: partial(repeat, partial(f, *contest.inputs)) for who, f in functions.items()}
        times = {who: seconds / repeats for who, seconds in timed(calls, device, 41).items()}
        detail = ", ".join(f"{who} {1e6 * seconds:.1f}" for who, seconds in times.items()) + " µs"
        yield Result(
            f"{name} on (1,1,5,5)",
            times["ours"] / times["eager"],
            "× eager",
            2,
            detail=detail,
            times=times,
        )


def in_bfloat16(device: torch.device) -> Iterator[Result]:
    for name, make in usual(device).items():
        narrow = make().to(dtype=torch.bfloat16)
        contests = {"ours": narrow, "float32": narrow.to(dtype=torch.float32)}
        outputs = [contest.call(contest.ours, False)()[0].float() for contest in contests.values()]
        assert_agree(outputs[:1], outputs[1:], tolerance=2**-7)
        times = timed({key: c.call(c.ours, True) for key, c in contests.items()}, device, 21)
        yield Result(
            f"{name} in bfloat16, with backward",
            times["ours"] / times["float32"],
            "× float32",
            1,
            times=times,
        )
