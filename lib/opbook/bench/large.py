"""Inputs that no cache holds, and how time and memory grow on the way there."""

import json
from collections.abc import Iterator

import torch

from opbook.bench.contests import usual
from opbook.bench.measure import Result, megabytes_in_new_process, peak_megabytes

_SCALE = 10
_AT_THE_LIMIT = (
    "directional_pool",
    "linear_scan",
    "ncrelu",
    "dgmm on the right",
    "dgmm on the left",
)


def _print_peaks(name: str, device_name: str) -> None:
    device = torch.device(device_name)

    def peak(**size: object) -> float:
        contest = usual(device, **size)[name]()  # type: ignore[arg-type]
        contest.call(contest.ours, True)()
        return peak_megabytes(device)

    loaded = peak(shapes=[(2, 2, 3, 3), (2, 2, 3), (2, 3)])
    print(json.dumps([peak(scale=scale) - loaded for scale in (1, _SCALE)]))


def run(device: torch.device) -> Iterator[Result]:
    for name, make in usual(device, _SCALE).items():
        contests = usual(device)[name](), make()
        contests[0].check(backward=False)
        small, times = (contest.times(False) for contest in contests)
        del contests
        ratio = times["ours"] / times["limit"]
        target = 1.25 if name in _AT_THE_LIMIT else torch.inf
        yield Result(f"{name}, {_SCALE}× the size", ratio, "× the limit", target, times=times)
        yield Result(
            "  growth of its time", ratio / (small["ours"] / small["limit"]), "× the limit's", 1
        )
        peaks = megabytes_in_new_process(_print_peaks, name, str(device))
        detail = f"{peaks[0]:.0f} and {peaks[1]:.0f} MB, with backward"
        # A process's memory wavers by about a megabyte, which is 5% of the smallest case.
        yield Result(
            "  growth of its memory",
            peaks[1] / (peaks[0] or torch.nan) / _SCALE,  # a rehearsal may need none
            "× its input's",
            1.05,
            detail=detail,
            slack=1.1,
        )
