"""Batch norm on one replica: argument checks, and the registration with PyTorch.

`joined.py` puts the same operators to work for several. Both serve the layers of `opbook.nn`.
"""

from typing import Any

import torch
from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops.batch_norm import passes, reference


def check_parameters(x: Tensor, channels: int, **parameters: Tensor | None) -> None:
    """Half-precision input may have float32 parameters, as it does under autocast."""
    for name, parameter in parameters.items():
        if parameter is not None:
            _checks.floating_tensor(name, parameter, shape=[channels])
            _checks.on_one_device("x", x, name, parameter)
            if parameter.dtype not in (x.dtype, torch.promote_types(x.dtype, torch.float32)):
                raise TypeError(f"{name} must have x's dtype, {x.dtype}, but got {parameter.dtype}")


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    statistics: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """Normalize each channel of `x`, (N, C, ...). Return that, and the statistics that it used.

    Statistics are (2, C) in float64: the mean and the biased variance. Given ones are constants.

    >>> y, statistics = batch_norm(torch.tensor([[1.0], [5.0]]), eps=0)
    >>> y.tolist(), statistics.tolist()
    ([[-1.0], [1.0]], [[3.0], [4.0]])
    """
    _checks.floating_tensor("x", x, min_rank=2)
    check_parameters(x, x.shape[1], weight=weight, bias=bias)
    if (backend := current_backend()) == "reference":
        used = reference.measure([x]) if statistics is None else statistics
        return reference.normalize(x, weight, bias, used, eps), used.detach()
    y, measured = FORWARD(x, weight, bias, statistics, eps, backend)
    return y, measured if statistics is None else statistics


def parameter_gradients(sums: Tensor, for_weight: bool, for_bias: bool) -> list[Tensor | None]:
    """Autograd rounds each to its parameter's dtype."""
    return [sums[1] if for_weight else None, sums[0] if for_bias else None]


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, bias, given, eps, backend = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros for the statistics
    ctx.save_for_backward(x, weight, output[1] if given is None else given)
    ctx.options = (eps, given is None, x.requires_grad, backend)
    ctx.for_x, *ctx.for_parameters = _registry.wanted(x, weight, bias)


def _differentiate(ctx: Any, grad_y: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_y is None:
        return (None,) * 6
    grad_x, sums = BACKWARD(grad_y, *ctx.saved_tensors, None, *ctx.options)
    return (
        grad_x if ctx.for_x else None,
        *parameter_gradients(sums, *ctx.for_parameters),
        *[None] * 3,
    )


MEASURE = _registry.define(
    "batch_norm_statistics(Tensor x, str backend) -> Tensor",
    run=passes.measure,
    fake=passes.new_table,
    batched=_registry.one_by_one,
)
FORWARD = _registry.define(
    "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? statistics, float eps,"
    " str backend) -> (Tensor, Tensor)",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=_registry.one_by_one,
    autograd=(_save_for_backward, _differentiate),
)
BACKWARD = _registry.define(
    "batch_norm_backward(Tensor grad_y, Tensor x, Tensor? weight, Tensor statistics, Tensor? sums,"
    " float eps, bool is_training, bool for_x, str backend) -> (Tensor, Tensor)",
    run=passes.backward,
    fake=passes.allocate_backward,
    batched=_registry.one_by_one,
)
