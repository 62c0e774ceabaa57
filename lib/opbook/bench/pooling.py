"""Directional pooling's speed and memory. The speed targets are set for the CPU."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.testing import assert_close

from opbook.bench.measure import Result, race
from opbook.ops import DIRECTIONS, directional_pool
from opbook.ops.directional_pool import reference

SHAPES = [(8, 64, 56, 56), (4, 64, 128, 128)]
# A GPU needs more work than that before it runs at its full speed.
GPU_SHAPES = [(64, 256, 56, 56), (32, 128, 128, 128), (1, 3, 1080, 1920)]


def _two_cummax(x: Tensor) -> Tensor:
    return x.cummax(-1).values.cummax(-2).values


def _with_backward(pool: Callable[..., Tensor], grad_y: Tensor, *inputs: Tensor) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    y = pool(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, grad_y)]


def _versus(times: dict[str, float], ours: str, theirs: str) -> str:
    return f"{1000 * times[ours]:.3f} ms against {1000 * times[theirs]:.3f} ms"


def _guided(x: Tensor, guide: Tensor, label: str) -> Iterator[Result]:
    pools = {name: partial(directional_pool, x, guide, name) for name in DIRECTIONS}
    for name, pool in pools.items():
        # The reference takes a cell at a time, so on a huge plane it checks the starting corner.
        first, second = DIRECTIONS[name]
        rows, columns = (
            slice(-128, None) if a + b > 0 else slice(128)
            for a, b in zip(first, second, strict=True)
        )
        part = (slice(8), slice(64), rows, columns)
        expected = reference.directional_pool(x[part].cpu(), guide[part].cpu(), name, "max")
        assert_close(pool()[part].cpu(), expected, rtol=0, atol=0)

    times = race({"add": lambda: x + guide, **pools}, x.device, rounds=41)
    ordered = sorted(DIRECTIONS, key=times.__getitem__)
    for which, name in (("fastest", ordered[0]), ("slowest", ordered[-1])):
        yield Result(
            f"{label} guided max, {which} direction",
            times[name] / times["add"],
            "× x + guide",
            at_most=math.inf if x.is_cuda else 2,
            detail=f"{name}: {_versus(times, name, 'add')}",
        )


def _unguided(x: Tensor, grad_y: Tensor, label: str) -> Iterator[Result]:
    # Values from a shuffle have no ties, which cummax settles differently.
    ranks = x.flatten(-2).argsort().view_as(x).float()
    assert_close(
        *(_with_backward(f, grad_y.round(), ranks) for f in (directional_pool, _two_cummax))
    )
    for what, target, ours, theirs in (
        ("unguided forward", 25, partial(directional_pool, x), partial(_two_cummax, x)),
        (
            "unguided, with backward",
            10,
            partial(_with_backward, directional_pool, grad_y, x),
            partial(_with_backward, _two_cummax, grad_y, x),
        ),
    ):
        times = race({"ours": ours, "cummax": theirs}, x.device, rounds=11)
        yield Result(
            f"{label} {what}",
            times["cummax"] / times["ours"],
            "× faster than cummax",
            at_least=-math.inf if x.is_cuda else target,
            detail=_versus(times, "ours", "cummax"),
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
    return Result(what, sum(saved.values()) / x.numel(), "bytes a cell", at_most=1)


def run(device: torch.device) -> Iterator[Result]:
    for shape in SHAPES + (GPU_SHAPES if device.type == "cuda" else []):
        x, guide = torch.randn(shape, device=device), torch.rand(shape, device=device)
        label = str(shape).replace(" ", "")
        yield from _guided(x, guide, label)
        yield from _unguided(x, torch.randn_like(x), label)
    yield _kept_for_backward(x, guide)
