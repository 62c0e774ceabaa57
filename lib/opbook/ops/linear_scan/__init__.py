"""The linear scan: argument checks, and the registration with PyTorch."""

from typing import Any

from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops.linear_scan import passes, reference


def linear_scan(f: Tensor, z: Tensor, h0: Tensor | None = None, *, reverse: bool = False) -> Tensor:
    """Return every state of `h[t] = f[t]·h[t−1] + z[t]`, along the last axis.

    Args:
        f: The gates, (B, C, T). They may be 0, 1, tiny or negative.
        z: The inputs, of the same shape.
        h0: The state before the first step, (B, C). None stands for zeros.
        reverse: Start from the end: `h[t] = f[t]·h[t+1] + z[t]`.

    >>> import torch
    >>> linear_scan(torch.full((1, 1, 3), 0.5), torch.tensor([[[4.0, 0.0, 1.0]]]))
    tensor([[[4., 2., 2.]]])
    """
    _checks.floating_tensor("f", f, ranks=[3])
    _checks.floating_tensor("z", z, shape=f.shape)
    if not isinstance(reverse, bool):
        raise TypeError(f"reverse must be True or False, but got {reverse!r}")
    if h0 is None:
        f, z = _checks.alike(f=f, z=z)
    else:
        _checks.floating_tensor("h0", h0, shape=f.shape[:2])
        f, z, h0 = _checks.alike(f=f, z=z, h0=h0)
    if (backend := current_backend()) == "reference":
        return reference.linear_scan(f, z, h0, reverse=reverse)
    return _FORWARD(f, z, h0, reverse, backend)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    f, _, h0, *ctx.options = inputs
    ctx.save_for_backward(f, output, h0)


def _differentiate(ctx: Any, grad_h: Tensor) -> tuple[Tensor | None, ...]:
    f, h, h0 = ctx.saved_tensors
    grad_f, grad_z, grad_h0 = _BACKWARD(grad_h, f, h, h0, *ctx.options)
    return grad_f, grad_z, None if h0 is None else grad_h0, None, None


_FORWARD: _registry.Operator = _registry.define(
    "linear_scan(Tensor f, Tensor z, Tensor? h0, bool reverse, str backend) -> Tensor",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=_registry.into_first_axis,
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD = _registry.define(
    "linear_scan_backward(Tensor grad_h, Tensor f, Tensor h, Tensor? h0, bool reverse,"
    " str backend) -> (Tensor, Tensor, Tensor)",
    run=passes.backward,
    fake=passes.allocate_backward,
    batched=_registry.into_first_axis,
)
