"""The negative concatenated ReLU: argument checks, and the registration with PyTorch."""

from typing import Any

from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops._tensors import empty_like
from opbook.ops.ncrelu import passes, reference


def ncrelu(x: Tensor) -> Tensor:
    """Split `x`, (N, C, ...), into `max(x, 0)` and then `min(x, 0)`, as (N, 2C, ...).

    It equals `cat([relu(x), -relu(-x)], 1)` exactly, so the gradient at 0 is 0.

    >>> import torch
    >>> ncrelu(torch.tensor([[2.0, -3.0]]))
    tensor([[ 2.,  0.,  0., -3.]])
    """
    _checks.floating_tensor("x", x, min_rank=2)
    backend = current_backend()
    y: Tensor = reference.ncrelu(x) if backend == "reference" else _FORWARD(x, backend)
    return y


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
    x, ctx.backend = inputs
    ctx.save_for_backward(x)


def _differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor, None]:
    return _BACKWARD(grad_y, *ctx.saved_tensors, ctx.backend), None


_FORWARD: _registry.Operator = _registry.define(
    "ncrelu(Tensor x, str backend) -> Tensor",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=_registry.into_first_axis,
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD: _registry.Operator = _registry.define(
    "ncrelu_backward(Tensor grad_y, Tensor x, str backend) -> Tensor",
    run=passes.backward,
    fake=lambda grad_y, x: empty_like(x),
    batched=_registry.into_first_axis,
)
