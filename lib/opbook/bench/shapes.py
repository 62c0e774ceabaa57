"""Shapes, modes and dtypes that are less friendly than the usual ones."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from opbook import ops
from opbook._timing import median_times
from opbook.bench.contests import IMAGE, Contest, depthwise, scan_by_doubling, usual
from opbook.bench.measure import Result, assert_agree
from opbook.bench.operators import speedup
from opbook.bench.pooling import check_a_corner, label_of


def _pooling(what: str, target: float, x: Tensor, guide: Tensor, mode: str = "max") -> Result:
    check_a_corner(x, guide, "top_left", mode)
    contest = Contest(partial(ops.directional_pool, mode=mode), torch.add, [x, guide])
    times = contest.times(False, add=torch.add)
    return Result(
        f"pooling, {what}", times["ours"] / times["add"], "× x + guide", target, times=times
    )


def run(device: torch.device) -> Iterator[Result]:
    for shape, target in [((16, 256, 20, 20), 2), ((3, 64, 75, 100), 2), ((1, 3, 1080, 1920), 4)]:
        x, guide = torch.rand(2, *shape, device=device)
        yield _pooling(label_of(shape), target, x, guide)
    x, guide = torch.rand(2, *IMAGE, device=device)
    yield _pooling("mean mode", 3, x, 0.9 + guide / 100, "mean")
    yield _pooling("select mode", 3, x, guide, "select")
    yield _pooling(
        "channels-last", 3, *(t.to(memory_format=torch.channels_last) for t in (x, guide))
    )
    yield _pooling("a broadcast guide", 3, x, guide[:, :1].contiguous())

    scan = Contest(
        ops.linear_scan, scan_by_doubling, torch.rand(2, 1, 4, 10**6, device=device).unbind()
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

    for what, kernel, stride in [("5×5", 5, 1), ("7×7", 7, 1), ("stride 2", 3, 2)]:
        for backward in (False, True):
            yield speedup(
                f"conv2d_depthwise, {what}", depthwise(IMAGE, device, kernel, stride), 1, backward
            )


def in_bfloat16(device: torch.device) -> Iterator[Result]:
    for name, make in usual(device).items():
        narrow = make().to(dtype=torch.bfloat16)
        contests = {"ours": narrow, "float32": narrow.to(dtype=torch.float32)}
        outputs = [contest.call(contest.ours, False)()[0].float() for contest in contests.values()]
        assert_agree(outputs[:1], outputs[1:], tolerance=2**-7)
        times = median_times({key: c.call(c.ours, True) for key, c in contests.items()}, device, 21)
        yield Result(
            f"{name} in bfloat16, with backward",
            times["ours"] / times["float32"],
            "× float32",
            1,
            times=times,
        )
