"""Guided directional pooling: argument checks, and the registration with PyTorch."""

from typing import Any

import torch
from torch import Tensor

from opbook._torch_private import is_tracing
from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops._tensors import empty_like
from opbook.ops.directional_pool import passes, reference
from opbook.ops.directional_pool.directions import check_pool


def directional_pool(
    x: Tensor, guide: Tensor | None = None, direction: str = "top_left", mode: str = "max"
) -> Tensor:
    """Pool each plane of `x` over the region that lies in `direction` from each cell.

    A cell reads the outputs of two neighbours, which have read theirs, and so on to the edge.

    Args:
        x: (..., H, W), in float32, float64, float16 or bfloat16.
        guide: Broadcasts to `x`, and has its dtype. None stands for all ones.
        direction: A quadrant (`top_left`, `top_right`, `bottom_left`, `bottom_right`) or, in max
            mode only, an octant (`i1` to `i8`).
        mode: One of:

            - `max`: `m = max(x, y[first], y[second])` and `y = g·m + (1−g)·x`. Ties go to the cell
              itself, then to the first neighbour, and the whole gradient follows the winner.
            - `mean`: `S = x + g·(S[first] + S[second]) − g²·S[corner]`, `D` likewise with 1 for
              `x`, and `y = S / D`. This is the published formula. A hard mask, or any guide that
              changes sharply from cell to cell, can drive `D` to zero or below.
              `y` is then infinite, NaN or no mean at all.
            - `select`: `x` at the region's largest guide. The guide's gradient is zero.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> directional_pool(torch.tensor([[1.0, 3.0], [2.0, 0.0]]))
    tensor([[1., 3.],
            [2., 3.]])
    """
    if not _checked(x, guide, direction, mode) and guide is not None:
        x, guide = _checks.alike(x=x, guide=guide)
    if (backend := current_backend()) == "reference":
        return reference.directional_pool(x, guide, direction, mode)
    if _registry.only_runs(x, guide):
        return passes.pool(x, guide, direction, mode, empty_like(x), None)
    return _pool(x, guide, direction, mode, backend)


@_checks.remembered
def _checked(x: Tensor, guide: Tensor | None, direction: str, mode: str) -> bool:
    """Return whether the tensors share a dtype and a device."""
    check_pool(direction, mode)
    _checks.floating_tensor("x", x, min_rank=2)
    if guide is not None:
        _checks.floating_tensor("guide", guide)
        _checks.broadcasts_to("guide", guide, "x", x)
    return _checks.are_alike(x, guide)


def _pool(x: Tensor, guide: Tensor | None, direction: str, mode: str, backend: str) -> Tensor:
    trains = _registry.needs_gradient([x, guide])
    # `torch.jit.trace` wants one graph with gradients and without. Backward finds the winners then.
    keeps_winners = trains and mode != "mean" and not is_tracing()
    y: Tensor = _FORWARD(x, guide, direction, mode, keeps_winners, backend)[0]
    return y


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, guide, ctx.direction, ctx.mode, kept_winners, ctx.backend = inputs
    ctx.for_guide = guide is not None and guide.requires_grad
    needs_x = not kept_winners or (ctx.mode == "max" and ctx.for_guide)
    ctx.save_for_backward(guide, output[1] if kept_winners else None, x if needs_x else None)
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros for the winners


def _differentiate(ctx: Any, grad_y: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_y is None:
        return (None,) * 6
    guide, winners, x = ctx.saved_tensors
    if winners is None and ctx.mode != "mean":  # a graph that was traced without gradients
        winners = _FORWARD(x, guide, ctx.direction, ctx.mode, True, ctx.backend)[1]
    options = (ctx.direction, ctx.mode, ctx.for_guide, ctx.backend)
    grad_x, grad_guide = _BACKWARD(grad_y, guide, winners, x, *options)
    return grad_x, grad_guide if ctx.for_guide else None, None, None, None, None


def _forward_batched(
    _: object,
    info: Any,
    dims: tuple[int | None, ...],
    x: Tensor,
    guide: Tensor | None,
    *options: Any,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int | None]]:
    x, guide = _registry.batch_first(info.batch_size, dims, x, guide)
    direction, mode, keep_winners, backend = options
    if keep_winners:
        return _FORWARD(x, guide, *options), (0, 0)
    # A batched tensor hides whether it needs a gradient, so decide again.
    y = _pool(x, guide, direction, mode, backend)
    return (y, x.new_empty(0, dtype=torch.uint8)), (0, None)


def _backward_batched(
    _: object,
    info: Any,
    dims: tuple[int | None, ...],
    grad_y: Tensor,
    guide: Tensor | None,
    *rest: Any,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int | None]]:
    winners, x, *options = rest
    tensors = _registry.batch_first(info.batch_size, dims, grad_y, guide, winners, x)
    grad_x, grad_guide = _BACKWARD(*tensors, *options)
    if guide is None or not options[2]:
        return (grad_x, grad_guide), (0, None)
    own_shape = [size for axis, size in enumerate(guide.shape) if axis != dims[1]]
    return (grad_x, grad_guide.reshape(info.batch_size, *own_shape)), (0, 0)


_FORWARD = _registry.define(
    "directional_pool(Tensor x, Tensor? guide, str direction, str mode, bool keep_winners,"
    " str backend) -> (Tensor, Tensor)",
    run=passes.forward,
    fake=lambda x, guide, direction, mode, keep: passes.allocate_forward(x, keep),
    batched=_forward_batched,
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD = _registry.define(
    "directional_pool_backward(Tensor grad_y, Tensor? guide, Tensor? winners, Tensor? x,"
    " str direction, str mode, bool for_guide, str backend) -> (Tensor, Tensor)",
    run=passes.backward,
    fake=lambda grad_y, guide, winners, x, direction, mode, for_guide: passes.allocate_backward(
        grad_y, guide, winners, x, for_guide
    ),
    batched=_backward_batched,
)
