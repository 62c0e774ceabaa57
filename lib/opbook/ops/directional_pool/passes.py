"""Forward and backward as sweeps of the rules in `rules.h`: what to allocate, and what to run."""

from pathlib import Path

import torch
from torch import Tensor

from opbook.ops import _checks
from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, empty_like, runs_cuda, turned_like
from opbook.ops.directional_pool.directions import DIRECTIONS, check_pool

# A fused multiply-add rounds once where the reference rounds twice, and so moves near ties.
# The SIMD is explicit, so the compiler's own would only add to the build's time and the loops'.
KERNELS = Kernels(
    Path(__file__).parent,
    [
        *("max_forward", "guided_max_forward", "select_forward", "mean_forward"),
        *("max_slope", "mean_slopes", "winner_backward", "guided_max_backward", "mean_backward"),
    ],
    host_flags=["-ffp-contract=off", "-O2", "-fno-tree-vectorize"],
    nvcc_flags=["--fmad=false"],
)

_MIN_TILE = 16  # rows and columns, in CUDA
_MAX_STATE = 4  # float64 numbers for a cell, with the spare channels of its pack


def _expanded(tensor: Tensor, like: Tensor) -> Tensor:
    _checks.broadcasts_to("each tensor", tensor, "the first", like)
    return tensor.expand(like.shape)


def _sweep(rule: str, direction: str, like: Tensor, *tensors: Tensor | None) -> None:
    """Run a rule on its inputs and outputs. Inputs are broadcast to the shape of `like`."""
    shape = like.shape
    planes = [t if t is None or t.shape == shape else _expanded(t, like) for t in tensors]
    if len(shape) > 4:  # outputs of this rank are contiguous, so only an input can be copied
        planes = [t if t is None else t.flatten(0, -4) for t in planes]
    seams = None
    if runs_cuda(like):  # where one tile hands over to the next
        rows, columns = shape[-2:]
        cells = columns * (rows > _MIN_TILE) + 2 * rows * (columns > _MIN_TILE)
        seams = like.new_empty(shape[:-2].numel() * cells * _MAX_STATE, dtype=torch.float64)
    first, second = DIRECTIONS[direction]
    KERNELS.run(rule, *planes, seams, first + second, dtype=like.dtype)


def allocate_forward(x: Tensor, keep_winners: bool) -> tuple[Tensor, Tensor]:
    """Return y and the winners, unwritten. Winners that are not kept are an empty tensor."""
    winners = empty_like(x, torch.uint8) if keep_winners else x.new_empty(0, dtype=torch.uint8)
    return empty_like(x), winners


def forward(
    x: Tensor, guide: Tensor | None, direction: str, mode: str, keep_winners: bool
) -> tuple[Tensor, Tensor]:
    check_pool(direction, mode)
    y, winners = allocate_forward(x, keep_winners)
    return pool(x, guide, direction, mode, y, winners if keep_winners else None), winners


def pool(
    x: Tensor, guide: Tensor | None, direction: str, mode: str, y: Tensor, winners: Tensor | None
) -> Tensor:
    if mode == "mean":
        _sweep("mean_forward", direction, x, x, guide, y)
    elif mode == "select":
        _sweep("select_forward", direction, x, x, guide, y, winners)
    elif guide is None:
        _sweep("max_forward", direction, x, x, y, winners)
    else:
        _sweep("guided_max_forward", direction, x, x, guide, y, winners)
    return y


def allocate_backward(
    grad_y: Tensor, guide: Tensor | None, winners: Tensor | None, x: Tensor | None, for_guide: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients of x and the guide, unwritten. One not asked for is an empty tensor."""
    # Winners have x's layout, which autograd wants for x's gradient.
    like = next(t for t in (winners, x, grad_y) if t is not None)
    grad_guide = empty_like(guide) if for_guide and guide is not None else grad_y.new_empty(0)
    return empty_like(like, grad_y.dtype), grad_guide


def backward(
    grad_y: Tensor,
    guide: Tensor | None,
    winners: Tensor | None,
    x: Tensor | None,
    direction: str,
    mode: str,
    for_guide: bool,
) -> tuple[Tensor, Tensor]:
    check_pool(direction, mode)
    grad_x, grad_guide = allocate_backward(grad_y, guide, winners, x, for_guide)
    grad_y = turned_like(grad_y, grad_x)
    if mode == "select" or (mode == "max" and guide is None):
        if guide is not None:  # no kernel reads it
            check_like(_expanded(guide, grad_y), grad_y)
        _sweep("winner_backward", direction, grad_x, grad_y, winners, grad_x)
        return grad_x, grad_guide.zero_()

    wide = torch.float64 if mode == "mean" else torch.promote_types(grad_y.dtype, torch.float32)

    def for_guide_only() -> Tensor | None:
        return empty_like(grad_x, wide) if for_guide else None

    # The first sweep writes the guide's slope in each cell. The second turns it into the gradient,
    # and in place if it still has to be summed, for a broadcast guide, or rounded.
    slope = for_guide_only()
    is_final = grad_guide.shape == grad_x.shape and grad_guide.dtype == wide
    per_cell = grad_guide if for_guide and is_final else slope
    if mode == "max":
        if for_guide:
            _sweep("max_slope", direction, grad_x, x, guide, slope)
        inputs = (grad_y, winners, guide, slope)
        _sweep("guided_max_backward", direction, grad_x, *inputs, grad_x, per_cell)
    else:
        replayed = (empty_like(grad_x, wide), for_guide_only(), slope, for_guide_only())
        _sweep("mean_slopes", direction, grad_x, x, guide, grad_y, *replayed)
        _sweep(
            "mean_backward", direction, grad_x, replayed[0], guide, *replayed[1:], grad_x, per_cell
        )
    if per_cell is not None and not is_final:
        grad_guide.copy_(per_cell.sum_to_size(grad_guide.shape))
    return grad_x, grad_guide
