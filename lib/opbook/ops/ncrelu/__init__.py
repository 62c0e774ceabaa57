"""The negative concatenated ReLU: argument checks, and the registration with PyTorch."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops._native import empty_like
from opbook.ops.ncrelu import passes, reference


def ncrelu(x: Tensor) -> Tensor:
    """Split `x`, (N, C, ...), into `max(x, 0)` and then `min(x, 0)`, as (N, 2C, ...).

    It equals `cat([relu(x), -relu(-x)], 1)` exactly, so the gradient at 0 is 0.

    >>> import torch
    >>> ncrelu(torch.tensor([[2.0, -3.0]]))
    tensor([[ 2.,  0.,  0., -3.]])
    """
    _checks.floating_tensor("x", x, least_rank=2)
    backend = current_backend()
    y: Tensor = reference.ncrelu(x) if backend == "reference" else _FORWARD(x, backend)
    return y


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
    x, ctx.backend = inputs
    ctx.save_for_backward(x)


def _differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor, None]:
    return _BACKWARD(grad_y, *ctx.saved_tensors, ctx.backend), None


def _batched(
    operator: Callable[..., Tensor], info: Any, dims: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensor, int]:
    """Fold vmap's axis into N."""
    *tensors, backend = arguments
    tensors = _registry.batch_first(info.batch_size, dims, *tensors)
    result = operator(*(tensor.flatten(0, 1) for tensor in tensors), backend)
    return result.unflatten(0, tensors[0].shape[:2]), 0


_FORWARD: Callable[..., Tensor] = _registry.define(
    "ncrelu(Tensor x, str backend) -> Tensor",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=lambda *arguments: _batched(_FORWARD, *arguments),
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD: Callable[..., Tensor] = _registry.define(
    "ncrelu_backward(Tensor grad_y, Tensor x, str backend) -> Tensor",
    run=passes.backward,
    fake=lambda grad_y, x: empty_like(x),
    batched=lambda *arguments: _batched(_BACKWARD, *arguments),
)
