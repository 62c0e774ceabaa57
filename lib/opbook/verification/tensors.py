"""Makes one tensor from a few words: its kind of values, and its layout in memory."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from opbook.device import is_simulated

#: Each kind of values, and how a report says that a tensor has them.
VALUES = {
    "random": "is random",
    "ties": "holds equal values",
    "zeros": "holds zeros",
    "constant": "holds equal values only",
    "negative": "is negative throughout",
    "rising": "is sorted upwards",
    "falling": "is sorted downwards",
    "halves": "holds whole numbers or halves",
    "zero": "is zero throughout",
    "lowest": "is near the lowest value of its dtype",
    "highest": "is near the highest value of its dtype",
    "large": "holds large values",
    "thresholds": "holds a value that may be a threshold",
    "tiny": "holds tiny values",
    "far_above": "has a large mean and a small spread",
    "far_below": "has a large negative mean and a small spread",
    "nan": "holds NaN",
    "infinite": "holds infinities",
    "masked": "begins with -inf",
}
NONFINITE = ("nan", "infinite", "masked")
#: Arithmetic overflows on these. They are for a maximum or minimum that starts from a number.
EXTREME = ("lowest", "highest")
#: These are made to hold exact ties.
TIED = ("ties", "constant", "thresholds")
FAR = ("far_above", "far_below")

# Far enough from 0 that squares lose a spread of 1, and near enough that the values keep it.
_FAR_MEAN = {torch.float16: 200, torch.bfloat16: 50, torch.float32: 2e4, torch.float64: 2e7}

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


def _landmarks(
    kind: str, bounds: tuple[float, float] | None, thresholds: Sequence[float]
) -> Tensor:
    """Return the values that `halves` or `thresholds` are dealt from."""
    low, high = bounds or (-math.inf, math.inf)
    if kind == "halves":
        middle = round(min(max(0, low + 8), high - 8))
        values = [middle + step / 2 for step in range(-16, 17)]
    else:
        values = [sign * size for size in (0, *thresholds) for sign in (1, -1)]
    kept = {*(value + 0.0 for value in values if low <= value <= high), *(bounds or ())}
    return torch.tensor(sorted(kept), dtype=torch.float64)


def _draw(
    shape: Sequence[int],
    dtype: torch.dtype,
    kind: str,
    bounds: tuple[float, float] | None,
    thresholds: Sequence[float],
    generator: torch.Generator,
) -> Tensor:
    def uniform() -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    low, high = bounds or (-math.inf, math.inf)
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    if bounds:
        values = low + (high - low) * uniform()
    match kind:
        case "ties":  # both ends of the range and its middle
            least, greatest = bounds or (-1, 1)
            return least + (greatest - least) / 2 * (3 * uniform()).floor()
        case "zeros":
            return values.masked_fill(uniform() < 0.5, min(max(0, low), high))
        case "zero":
            return torch.full_like(values, min(max(0, low), high))
        case "constant" if values.numel():
            return torch.full_like(values, values.flatten()[0].item())
        case "negative" if low < 0:
            return low + (min(high, 0) - low) * uniform() if bounds else -0.25 - values.abs()
        case "rising" | "falling":
            return values.flatten().sort(descending=kind == "falling").values.reshape(shape)
        case "halves" | "thresholds":  # dealt like cards, so that each comes up if there is room
            deck = _landmarks(kind, bounds, thresholds)
            deck = deck[torch.randperm(len(deck), generator=generator)]
            order = torch.randperm(values.numel(), generator=generator)
            return deck[order % len(deck)].reshape(shape)
        case "lowest" | "highest" if not bounds:
            limits = torch.finfo(dtype)
            return (limits.min if kind == "lowest" else limits.max) * (0.6 + 0.39 * uniform())
        case "large" if not bounds:
            return 100 * values
        case "tiny" if low <= 0 <= high:
            return 1e-4 * values
        case "far_above" | "far_below" if not bounds:
            return values + _FAR_MEAN[dtype] * (1 if kind == "far_above" else -1)
        case "far_above" | "far_below":
            end = high if kind == "far_above" else low
            return end + (values - end) * 4 / _FAR_MEAN[dtype]
        case "nan":
            return values.masked_fill(uniform() < 0.15, math.nan)
        case "infinite":
            return torch.where(uniform() < 0.3, (uniform() - 0.5).sign() * math.inf, values)
        case "masked" if shape:  # as a padded row is, so that whole tiles hold nothing else
            values[..., : shape[-1] // 2] = -math.inf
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
    # Enough that a kernel which takes it for dense stays inside.
    storage = allocate(max(reach + 1, shape.numel()) + offset)
    view = storage.as_strided(values.shape, strides, offset).copy_(values)
    return view.expand(shape).detach()


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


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
    thresholds: Sequence[float] = (),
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
    is_whole = not (dtype.is_floating_point or dtype.is_complex)
    if is_whole:
        range = range or whole_range(dtype)
        values, decimals = "random" if values in (*NONFINITE, *FAR, "tiny") else values, 0
    generator = torch.Generator().manual_seed(seed)

    def part() -> Tensor:
        drawn = _draw(tuple(shape), dtype.to_real(), values, range, thresholds, generator)
        if decimals is not None and values not in EXTREME:
            drawn = drawn.round(decimals=decimals) + 0.0  # adding zero turns -0.0 into 0.0
        if range and (decimals is not None or values in ("ties", *FAR)):
            drawn = torch.where(drawn.isinf(), drawn, drawn.clamp(*range))
        return drawn.round() if is_whole else drawn

    drawn = torch.complex(part(), part()) if dtype.is_complex else part()
    # An integer may be an index, and must not send the candidate far outside its tensors.
    filler = max(range) if is_whole and range else 777
    # A kernel that runs a little over is to stay inside too, unless the simulator would catch it.
    room = 0 if is_simulated() and torch.device(device).type == "cuda" else 64

    def allocate(size: int) -> Tensor:
        return torch.full([size + room], filler, dtype=dtype, device=device)

    return _lay_out(drawn.to(dtype), layout, allocate)
