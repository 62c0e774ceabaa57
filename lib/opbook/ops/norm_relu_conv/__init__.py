"""A DenseNet's step as one operator: concatenation, batch norm, ReLU and a convolution.

Backward keeps only the inputs and the statistics. What the convolution read is made again.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, cast

import torch
from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops.batch_norm import MEASURE, check_parameters, parameter_gradients
from opbook.ops.norm_relu_conv import passes, reference
from opbook.ops.norm_relu_conv.scratch import Scratch


def images(inputs: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """Return the inputs as a list, once it is clear that they can be joined."""
    inputs = list(inputs) if isinstance(inputs, list | tuple) else [cast(Tensor, inputs)]
    if not inputs:
        raise ValueError("inputs must have at least one tensor, but got none")
    for index, x in enumerate(inputs):
        _checks.floating_tensor(f"inputs[{index}]", x, ranks=[4])
        _checks.floating_tensor(
            f"inputs[{index}]", x, shape=[inputs[0].shape[0], x.shape[1], *inputs[0].shape[2:]]
        )
        _checks.on_one_device("inputs[0]", inputs[0], f"inputs[{index}]", x)
    if 0 in inputs[0].shape[2:]:
        raise ValueError(f"inputs must have pixels, but got shape {tuple(inputs[0].shape)}")
    return inputs


def norm_relu_conv(
    inputs: list[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor | None = None,
    eps: float = 1e-5,
    scratch: Scratch | None = None,
    measured: list[Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the output and the statistics, as `batch_norm` does. `inputs` come from `images`.

    `filters` is (out, in, kh, kw) with odd sizes, and the image keeps its size. `measured` has
    the statistics of the first few inputs, from earlier steps, and gets those of the others.
    """
    first, channels = inputs[0], sum(x.shape[1] for x in inputs)
    dtype = reduce(torch.promote_types, [x.dtype for x in inputs])
    if dtype == torch.float64:  # the one case in which the kernels could not read the parameters
        inputs = [x.double() for x in inputs]
    check_parameters(first.new_empty(0, dtype=dtype), channels, weight=weight, bias=bias)
    _checks.floating_tensor("filters", filters, ranks=[4])
    _checks.on_one_device("inputs[0]", first, "filters", filters)
    if filters.shape[1] != channels or filters.shape[2] % 2 == 0 or filters.shape[3] % 2 == 0:
        raise ValueError(
            f"filters must be (out, {channels}, kh, kw) with odd sizes, but got shape "
            f"{tuple(filters.shape)}"
        )
    kind = first.device.type
    if (
        kind != "meta"
        and torch.is_autocast_enabled(kind)
        and torch.float64 not in (dtype, filters.dtype)
    ):
        filters = filters.to(torch.get_autocast_dtype(kind))
    elif filters.dtype != dtype:
        raise TypeError(f"filters must have the inputs' dtype, {dtype}, but got {filters.dtype}")

    if (backend := current_backend()) == "reference":
        return reference.norm_relu_conv(inputs, weight, bias, filters, statistics, eps)
    number = scratch.number if scratch else 0
    if statistics is None and measured is not None:
        measured += [MEASURE(x.detach(), backend) for x in inputs[len(measured) :]]
        used = torch.cat(measured, dim=1)
        return _ON_MEASURED(inputs, weight, bias, filters, used, eps, number, backend)[0], used
    y, used = _FORWARD(inputs, weight, bias, filters, statistics, eps, number, backend)
    return y, used if statistics is None else statistics


def _save_for_backward(
    ctx: Any, arguments: tuple[Any, ...], output: tuple[Tensor, Tensor], is_measured: bool = False
) -> None:
    inputs, weight, bias, filters, given, eps, scratch, backend = arguments
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(weight, bias, filters, output[1] if given is None else given, *inputs)
    ctx.for_parameters = _registry.wanted(weight, bias)
    ctx.wanted = [any(ctx.for_parameters), *_registry.wanted(filters, *inputs)]
    ctx.options = (eps, scratch, given is None or is_measured, ctx.wanted, backend)


def _differentiate(ctx: Any, grad_y: Tensor, _: Tensor) -> tuple[Any, ...]:
    weight, bias, filters, statistics, *inputs = ctx.saved_tensors
    sums, *results = _BACKWARD(grad_y, inputs, weight, bias, filters, statistics, *ctx.options)
    grad_filters, *grad_inputs = (
        t if flag else None for t, flag in zip(results, ctx.wanted[1:], strict=True)
    )
    return grad_inputs, *parameter_gradients(sums, *ctx.for_parameters), grad_filters, *[None] * 4


# Given statistics are constants for the first. For the second they are those of the inputs.
_FORWARD, _ON_MEASURED = (
    _registry.define(
        f"{name}(Tensor[] inputs, Tensor? weight, Tensor? bias, Tensor filters,"
        " Tensor? statistics, float eps, int scratch, str backend) -> (Tensor, Tensor)",
        run=passes.forward,
        fake=passes.allocate_forward,
        batched=_registry.one_by_one,
        autograd=(partial(_save_for_backward, is_measured=is_measured), _differentiate),
    )
    for name, is_measured in (("norm_relu_conv", False), ("norm_relu_conv_measured", True))
)
_BACKWARD = _registry.define(
    "norm_relu_conv_backward(Tensor grad_y, Tensor[] inputs, Tensor? weight, Tensor? bias,"
    " Tensor filters, Tensor statistics, float eps, int scratch, bool is_training, bool[] wanted,"
    " str backend) -> Tensor[]",
    run=passes.backward,
    fake=passes.allocate_backward,
    batched=_registry.one_by_one,
)
