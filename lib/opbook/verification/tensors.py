"""Makes one tensor from a few words: its kind of values, and its layout in memory."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

#: Each kind of values, and how a report says that a tensor has them.
VALUES = {
    "random": "is random",
    "ties": "holds equal values",
    "zeros": "holds zeros",
    "constant": "holds equal values only",
    "negative": "is negative throughout",
    "rising": "is sorted upwards",
    "falling": "is sorted downwards",
    "large": "holds large values",
    "nan": "holds NaN",
    "infinite": "holds infinities",
}
NONFINITE = ("nan", "infinite")

#: Each layout, and how a report says that a tensor has it.
LAYOUTS = {
    "contiguous": "is contiguous",
    "transposed": "is transposed",
    "strided": "has gaps between its elements",
    "padded": "has gaps between its rows",
    "channels_last": "is channels-last",
    "offset": "starts at an offset in its storage",
    "expanded": "is expanded from one value",
    "expanded_first": "is expanded along its first axis",
    "expanded_last": "is expanded along its last axis",
}


def _draw(
    shape: Sequence[int], kind: str, bounds: tuple[float, float] | None, generator: torch.Generator
) -> Tensor:
    def uniform() -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    low, high = bounds or (-math.inf, math.inf)
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    if bounds:
        values = low + (high - low) * uniform()
    if kind == "ties":  # both ends of the range and its middle
        least, greatest = bounds or (-1, 1)
        return least + (greatest - least) / 2 * (3 * uniform()).floor()
    if kind == "zeros":
        return values.masked_fill(uniform() < 0.5, min(max(0, low), high))
    if kind == "constant" and values.numel():
        return torch.full_like(values, values.flatten()[0].item())
    if kind == "negative" and low < 0:
        return low + (min(high, 0) - low) * uniform() if bounds else -0.25 - values.abs()
    if kind in ("rising", "falling"):
        return values.flatten().sort(descending=kind == "falling").values.reshape(shape)
    if kind == "large" and not bounds:
        return 100 * values
    if kind == "nan":
        return values.masked_fill(uniform() < 0.15, math.nan)
    if kind == "infinite":
        return torch.where(uniform() < 0.3, (uniform() - 0.5).sign() * math.inf, values)
    return values


def _strides(shape: Sequence[int], layout: str) -> list[int]:
    rank = len(shape)
    order = list(range(rank))  # from the slowest axis to the fastest
    if layout == "transposed":
        order[-2:] = order[-2:][::-1]
    elif layout == "channels_last":
        order = order[:1] + order[2:] + order[1:2]
    strides, step = [0] * rank, 2 if layout == "strided" else 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1) + (3 if layout == "padded" and axis == rank - 1 else 0)
    return strides


def _lay_out(values: Tensor, layout: str, allocate: Callable[[int], Tensor]) -> Tensor:
    shape = values.shape
    expanded = {"expanded": range(len(shape)), "expanded_first": [0], "expanded_last": [-1]}
    for axis in expanded.get(layout, []) if shape else []:
        values = values.narrow(axis, 0, min(1, shape[axis]))
    strides, offset = _strides(values.shape, layout), int(layout == "offset")
    reach = sum(
        max(size - 1, 0) * stride for size, stride in zip(values.shape, strides, strict=True)
    )
    # Room enough that a kernel which takes it for dense, or runs a little over, stays inside.
    storage = allocate(max(reach, shape.numel()) + 64)
    view = storage.as_strided(values.shape, strides, offset).copy_(values)
    return view.expand(shape).detach()


def whole_range(dtype: torch.dtype) -> tuple[int, int]:
    """Integers stay small unless told otherwise, because one may be a size or a count."""
    return {torch.bool: (0, 1), torch.uint8: (0, 9)}.get(dtype, (-9, 9))


def make_tensor(
    shape: Sequence[int],
    dtype: torch.dtype = torch.float32,
    *,
    values: str = "random",
    layout: str = "contiguous",
    range: tuple[float, float] | None = None,
    decimals: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Tensor:
    """Make a tensor as `verify` does. The lines that reproduce a failure call this.

    The memory around its elements holds a value far from theirs, so a stray read shows.
    """
    if values not in VALUES:
        raise ValueError(f"values must be one of {', '.join(VALUES)}, but got {values!r}")
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, but got {layout!r}")
    if not dtype.is_floating_point:
        range = range or whole_range(dtype)
        values, decimals = "random" if values in NONFINITE else values, 0
    drawn = _draw(tuple(shape), values, range, torch.Generator().manual_seed(seed))
    if decimals is not None:
        drawn = drawn.round(decimals=decimals) + 0.0  # adding zero turns -0.0 into 0.0
        drawn = torch.where(drawn.isinf(), drawn, drawn.clamp(*range)) if range else drawn
    # An integer may be an index, and must not send the candidate far outside its tensors.
    filler = 777 if dtype.is_floating_point or not range else range[1]
    return _lay_out(
        drawn.to(dtype), layout, lambda size: torch.full([size], filler, dtype=dtype, device=device)
    )
