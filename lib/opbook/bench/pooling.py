"""Directional pooling at its usual shapes: speed in every direction, and memory."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.testing import assert_close

from opbook.bench.contests import IMAGE, Contest, two_cummax, without_ties
from opbook.bench.measure import Result, sized, timed
from opbook.bench.operators import against_the_limit
from opbook.ops import DIRECTIONS, directional_pool
from opbook.ops.directional_pool import reference

SHAPES = [IMAGE, (4, 64, 128, 128)]
# A GPU needs more work than that before it runs at its full speed.
GPU_SHAPES = [(64, 256, 56, 56), (32, 128, 128, 128)]


def label_of(shape: Sequence[int]) -> str:
    return str(tuple(shape)).replace(" ", "")


def check_a_corner(x: Tensor, guide: Tensor, direction: str, mode: str = "max") -> None:
    """The reference takes a cell at a time, so on a huge plane it checks where the sweep starts."""
    first, second = DIRECTIONS[direction]
    corner = (
        slice(-128, None) if a + b > 0 else slice(128) for a, b in zip(first, second, strict=True)
    )
    part = (slice(8), slice(64), *corner)
    expected = reference.directional_pool(x[part].cpu(), guide[part].cpu(), direction, mode)
    got, tolerance = (
        directional_pool(x, guide, direction, mode)[part].cpu(),
        1e-6 * (mode == "mean"),
    )
    assert_close(got, expected, rtol=tolerance, atol=tolerance)


def _guided(x: Tensor, guide: Tensor) -> Iterator[Result]:
    for name in DIRECTIONS:
        check_a_corner(x, guide, name)
    pools = {name: partial(directional_pool, x, guide, name) for name in DIRECTIONS}
    times = timed({"add": lambda: x + guide, **pools}, x.device, rounds=41)
    ordered = sorted(DIRECTIONS, key=times.__getitem__)
    for which, name in (("fastest", ordered[0]), ("slowest", ordered[-1])):
        what = f"{label_of(x.shape)} guided, {which} direction"
        pair = {"ours": times[name], "limit": times["add"]}
        yield Result(
            what, times[name] / times["add"], "× x + guide", at_most=2, times=pair, slack=2.75
        )


def _kept_for_backward(x: Tensor, guide: Tensor) -> Result:
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        y = directional_pool(x.detach().requires_grad_(), guide.detach().requires_grad_())
    for tensor in (x, guide, y):
        saved.pop(tensor.untyped_storage().data_ptr(), None)
    what = "kept for backward, beyond inputs and output"
    return Result(what, sum(saved.values()) / x.numel(), "bytes a cell", at_most=1, slack=1)


def run(device: torch.device) -> Iterator[Result]:
    for usual in SHAPES + (GPU_SHAPES if device.type == "cuda" else []):
        shape = sized(usual, device)
        x, guide = torch.randn(shape, device=device), torch.rand(shape, device=device)
        yield from _guided(x, guide)
        unguided = Contest(directional_pool, two_cummax, [without_ties(shape, device)], rereads=0)
        for backward in (False, True):
            yield against_the_limit(f"{label_of(shape)} unguided", unguided, backward)
    yield _kept_for_backward(x, guide)
