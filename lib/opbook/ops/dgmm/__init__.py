"""Products with a real or complex diagonal: argument checks, and the registration with PyTorch."""

from typing import Any

import torch
from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops.dgmm import passes, reference


def dgmm(x: Tensor, d: Tensor, *, side: str | None = None) -> Tensor:
    """Multiply `x`, (M, ..., N), by the diagonal matrix that holds the vector `d`.

    `side` says where the diagonal stands: "right" scales the last axis, and "left" the first. By
    default it is the side that fits, and "right" if both do.

    >>> dgmm(torch.ones(2, 3), torch.tensor([2.0, 3.0]))
    tensor([[2., 2., 2.],
            [3., 3., 3.]])
    """
    _checks.floating_tensor("x", x, min_rank=2)
    _checks.floating_tensor("d", d, ranks=[1])
    x, d = _checks.alike(x=x, d=d)
    side = _side(x.shape, d.shape[0], side)
    if (backend := current_backend()) == "reference":
        return reference.dgmm(x, d, side)
    return _product(x[..., None], d[:, None], side, backend).view(x.shape)


def cdgmm(x: Tensor, d: Tensor, *, side: str | None = None) -> Tensor:
    """`dgmm` for complex numbers: of a complex dtype, or as a last axis of (real, imaginary).

    >>> cdgmm(torch.tensor([[1j, 2]]), torch.tensor([1j, 1j]))
    tensor([[-1.+0.j,  0.+2.j]])
    """
    if isinstance(x, Tensor) and isinstance(d, Tensor) and (x.is_complex() or d.is_complex()):
        if x.dtype != d.dtype:
            raise TypeError(f"d must have x's dtype, {x.dtype}, but got {d.dtype}")
        x, d = torch.view_as_real(x.resolve_conj()), torch.view_as_real(d.resolve_conj())
        return torch.view_as_complex(cdgmm(x, d, side=side))
    _checks.floating_tensor("x", x, min_rank=3)
    _checks.floating_tensor("d", d, ranks=[2])
    for name, tensor in (("x", x), ("d", d)):
        if tensor.shape[-1] != 2:
            raise ValueError(
                f"{name} must be complex or have a last axis of 2, but got shape "
                f"{tuple(tensor.shape)}"
            )
    x, d = _checks.alike(x=x, d=d)
    side = _side(x.shape[:-1], d.shape[0], side)
    if (backend := current_backend()) == "reference":
        return reference.cdgmm(x, d, side)
    return _product(x, d, side, backend).view(x.shape)


def _side(shape: torch.Size, length: int, side: str | None) -> str:
    lengths = {"right": shape[-1], "left": shape[0]}
    if side not in (None, *lengths):
        raise ValueError(f'side must be "left", "right" or None, but got {side!r}')
    allowed = [side] if side else list(lengths)
    for choice in allowed:
        if lengths[choice] == length:
            return choice
    wanted = " or ".join(f"{lengths[choice]} on the {choice}" for choice in allowed)
    raise ValueError(f"d must have length {wanted} of a {tuple(shape)} x, but has {length}")


def _product(x: Tensor, d: Tensor, side: str, backend: str) -> Tensor:
    matrix = x.flatten(1, -2) if side == "left" else x.flatten(0, -3)
    return _FORWARD(matrix, d, side == "left", backend)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, d, *ctx.options = inputs
    ctx.save_for_backward(d, x if d.requires_grad else None)


def _differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
    d, x = ctx.saved_tensors
    grad_x, grad_d = _BACKWARD(grad_y, d, x, *ctx.options)
    return grad_x, None if x is None else grad_d, None, None


_FORWARD: _registry.Operator = _registry.define(
    "dgmm(Tensor x, Tensor d, bool is_left, str backend) -> Tensor",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=_registry.one_by_one,
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD = _registry.define(
    "dgmm_backward(Tensor grad_y, Tensor d, Tensor? x, bool is_left, str backend)"
    " -> (Tensor, Tensor)",
    run=passes.backward,
    fake=passes.allocate_backward,
    batched=_registry.one_by_one,
)
