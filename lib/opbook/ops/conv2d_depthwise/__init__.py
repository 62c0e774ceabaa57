"""Depthwise convolution: argument checks, and the registration with PyTorch."""

from typing import Any

from torch import Tensor

from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops._window import Pair, Window, options_of
from opbook.ops.conv2d_depthwise import passes, reference


def conv2d_depthwise(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Tensor:
    """Convolve each channel of `x`, (N, C, H, W) or (C, H, W), with filters of its own.

    It is `F.conv2d(groups=C)`. `weight` is (C·m, 1, kh, kw), with a channel's m filters together,
    and `bias` is (C·m,). A channels-last input gives a channels-last output.

    >>> import torch
    >>> conv2d_depthwise(torch.tensor([[[1.0, 4.0, 9.0]]]), torch.tensor([[[[-1.0, 1.0]]]]))
    tensor([[[3., 5.]]])
    """
    window, shape, are_alike = _checked(x, weight, bias, stride, padding, dilation)
    if not are_alike and bias is not None:
        x, weight, bias = _checks.alike(x=x, weight=weight, bias=bias)
    elif not are_alike:
        x, weight = _checks.alike(x=x, weight=weight)
    if (backend := current_backend()) == "reference":
        return reference.conv2d_depthwise(x, weight, bias, Window.from_options(window))
    if x.dim() == 4 and _registry.only_runs(x, weight, bias):  # the operator would check again
        return passes.convolve(x, weight, bias, window, shape)
    return _registry.with_a_batch(_FORWARD, x, 4, weight, bias, window, backend)


@_checks.remembered
def _checked(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair, dilation: Pair
) -> tuple[list[int], tuple[int, ...], bool]:
    """Return the window, y's shape, and whether the tensors share a dtype and a device."""
    _checks.floating_tensor("x", x, ranks=[3, 4])
    _checks.floating_tensor("weight", weight, ranks=[4])
    filters, _, height, width = weight.shape
    window = options_of((height, width), stride, padding, dilation)
    shape = passes.output_shape(x, weight, window)
    _checks.result_shape(*shape)
    if bias is not None:
        _checks.floating_tensor("bias", bias, shape=(filters,))
    return window, shape, _checks.are_alike(x, weight, bias)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, ctx.window, ctx.backend = inputs
    ctx.wanted = _registry.wanted(x, weight, bias)
    ctx.save_for_backward(x, weight)


def _differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.wanted
    options = (ctx.window, for_x, for_weight or for_bias, ctx.backend)
    grad_x, sums = _BACKWARD(grad_y, x, weight, *options)
    return (
        grad_x if for_x else None,
        sums[:, :-1].contiguous().view(weight.shape) if for_weight else None,
        sums[:, -1].contiguous() if for_bias else None,
        None,
        None,
    )


_FORWARD: _registry.Operator = _registry.define(
    "conv2d_depthwise(Tensor x, Tensor weight, Tensor? bias, int[] window, str backend) -> Tensor",
    run=passes.forward,
    fake=passes.allocate_forward,
    batched=_registry.one_by_one,
    autograd=(_save_for_backward, _differentiate),
)
_BACKWARD = _registry.define(
    "conv2d_depthwise_backward(Tensor grad_y, Tensor x, Tensor weight, int[] window, bool for_x,"
    " bool for_weight, str backend) -> (Tensor, Tensor)",
    run=passes.backward,
    fake=passes.allocate_backward,
    batched=_registry.one_by_one,
)
