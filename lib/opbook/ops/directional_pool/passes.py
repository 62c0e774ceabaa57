"""Forward and backward as sweeps of the rules in `rules.h`: what to allocate, and what to run."""

from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import NativeKernels, empty_like, runs_cuda
from opbook.ops.directional_pool.directions import DIRECTIONS, check_pool

# A fused multiply-add rounds once where the reference rounds twice, and so moves near ties.
# The SIMD is explicit, so -O3 would only add to the build's time.
KERNELS = NativeKernels(
    Path(__file__).parent, host_flags=["-ffp-contract=off", "-O2"], nvcc_flags=["--fmad=false"]
)

_WARP = 32
_LARGEST_STATE = 3  # float64 numbers, in MeanBackward


def _sweep(rule: str, direction: str, like: Tensor, *tensors: Tensor | None) -> None:
    """Run a rule on its inputs and outputs. Inputs are broadcast to the shape of `like`."""
    shape = like.shape
    planes = [t if t is None or t.shape == shape else t.expand(shape) for t in tensors]
    if len(shape) > 4:  # outputs of this rank are contiguous, so only an input can be copied
        planes = [t if t is None else t.flatten(0, -4) for t in planes]
    seams = None
    if runs_cuda(like) and shape[-1] > _WARP:  # where one strip of columns hands over to the next
        seams = like.new_empty(shape[:-1].numel() * _LARGEST_STATE, dtype=torch.float64)
    first, second = DIRECTIONS[direction]
    KERNELS.run(rule, like.device, [*planes, seams], first + second)


def allocate_forward(x: Tensor, keep_winners: bool) -> tuple[Tensor, Tensor]:
    """Return y and the winners, unwritten. Winners that are not kept are an empty tensor."""
    winners = empty_like(x, torch.uint8) if keep_winners else x.new_empty(0, dtype=torch.uint8)
    return empty_like(x), winners


def forward(
    x: Tensor, guide: Tensor | None, direction: str, mode: str, keep_winners: bool
) -> tuple[Tensor, Tensor]:
    check_pool(direction, mode)
    y, winners = allocate_forward(x, keep_winners)
    kept = winners if keep_winners else None
    if mode == "mean":
        _sweep("mean_forward", direction, x, x, guide, y)
    elif mode == "select":
        _sweep("select_forward", direction, x, x, guide, y, kept)
    elif guide is None:
        _sweep("max_forward", direction, x, x, y, kept)
    else:
        _sweep("guided_max_forward", direction, x, x, guide, y, kept)
    return y, winners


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
    if mode == "select" or (mode == "max" and guide is None):
        _sweep("winner_backward", direction, grad_x, grad_y, winners, grad_x)
        return grad_x, grad_guide.zero_()

    wide = torch.float64 if mode == "mean" else torch.promote_types(grad_y.dtype, torch.float32)

    def for_guide_only() -> Tensor | None:
        return empty_like(grad_x, wide) if for_guide else None

    # The first sweep writes the guide's slope in each cell. The second turns it into the gradient,
    # and in place if it still has to be summed, because the guide is broadcast.
    slope = for_guide_only()
    is_broadcast = for_guide and grad_guide.shape != grad_x.shape
    per_cell = grad_guide if for_guide and not is_broadcast else slope
    if mode == "max":
        if for_guide:
            _sweep("max_slope", direction, grad_x, x, guide, slope)
        inputs = (grad_y, winners, guide, slope)
        _sweep("guided_max_backward", direction, grad_x, *inputs, grad_x, per_cell)
    else:
        replayed = (empty_like(grad_x, wide), for_guide_only(), slope, for_guide_only())
        _sweep("mean_slopes", direction, grad_x, x, guide, grad_y, *replayed)
        _sweep("mean_backward", direction, grad_x, guide, *replayed, grad_x, per_cell)
    if is_broadcast and per_cell is not None:
        grad_guide.copy_(per_cell.sum_to_size(grad_guide.shape))
    return grad_x, grad_guide
