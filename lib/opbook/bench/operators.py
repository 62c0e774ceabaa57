"""Each operator at its usual shape: against its PyTorch counterpart, eager and compiled."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import torch

from opbook.bench.contests import Contest, usual
from opbook.bench.measure import Result, is_rehearsal
from opbook.ops.linear_scan.reference import linear_scan as python_loop

_SPEEDUPS = {
    "ncrelu": 3,
    "im2col": 1.5,
    "col2im": 2,
    "conv2d_depthwise": 2,
    "SyncBatchNorm": 1.5,
}
_IN_CHANNELS_LAST = {"conv2d_depthwise": 1, "SyncBatchNorm": 1.2}


def speedup(
    what: str, contest: Contest, target: float, backward: bool = True, slack: float = 2
) -> Result:
    contest.check(backward)
    times = contest.times(backward, eager=contest.plain)
    what += ", with backward" * backward
    return Result(
        what, times["eager"] / times["ours"], "× faster", at_least=target, times=times, slack=slack
    )


def against_the_limit(what: str, contest: Contest, backward: bool) -> Result:
    contest.check(backward)
    times = contest.times(backward, eager=contest.plain)
    what += ", with backward" * backward
    return Result(
        what, times["ours"] / times["limit"], "× the limit", at_most=2, times=times, slack=2.5
    )


def run(device: torch.device) -> Iterator[Result]:
    for name, make in usual(device).items():
        contest = make()
        if name == "directional_pool":  # it has a suite of its own
            continue
        if name == "linear_scan":
            contest = replace(contest, plain=python_loop)
            contest.check(backward=False)
            times = contest.times(False, add=torch.add)
            yield Result(name, times["ours"] / times["add"], "× f + z", at_most=2, times=times)
            yield against_the_limit(name, contest, backward=True)
            continue
        yield speedup(name, contest, _SPEEDUPS.get(name, 1), name not in ("im2col", "col2im"))
        if target := _IN_CHANNELS_LAST.get(name):
            turned = contest.to(memory_format=torch.channels_last)
            yield speedup(
                f"{name}, channels-last",
                turned,
                target,
                slack=2.6 if name == "SyncBatchNorm" else 2,
            )


def against_the_compiler(device: torch.device) -> Iterator[Result]:
    for name, make in usual(device).items():
        contest = make()
        torch.compiler.reset()
        backend = "aot_eager" if is_rehearsal(device) else "inductor"
        compiled = torch.compile(contest.plain, dynamic=False, backend=backend)
        with warnings.catch_warnings(
            action="ignore"
        ):  # such as that it has no code for complex numbers
            replace(contest, plain=compiled).check(backward=True)
        times = contest.times(True, eager=contest.plain, compiled=compiled)
        best = min(times["eager"], times["compiled"])
        # No one can be ahead of a peer that is at the limit. Level is then within a tenth.
        target = 0.9 if best <= 1.25 * times["limit"] else 1
        yield Result(
            f"{name}, with backward",
            best / times["ours"],
            "× faster than both",
            at_least=target,
            times=times,
        )
