"""Forward and backward: what to allocate, and what to run."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import NativeKernels, fitted, layout_of, partial_sums
from opbook.ops._window import Window

KERNELS = NativeKernels(Path(__file__).parent)


def check_filters(x: Tensor, weight: Tensor) -> None:
    channels, filters = x.shape[-3], weight.shape[0]
    is_multiple = filters >= channels and filters % channels == 0 if channels else filters == 0
    if weight.shape[1] != 1 or not is_multiple:
        raise ValueError(
            f"weight must be (C·m, 1, kh, kw) for x's C = {channels} channels, but got shape "
            f"{tuple(weight.shape)}"
        )


def _output_shape(x: Tensor, weight: Tensor, window: Sequence[int]) -> tuple[int, ...]:
    check_filters(x, weight)
    batch, _, *size = x.shape
    return batch, weight.shape[0], *Window.from_options(window).output_size(size)


def _empty_image(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout_of(like))


def _taps(weight: Tensor, x: Tensor, window: Sequence[int]) -> Tensor:
    kernel_size = Window.from_options(window).kernel_size
    return fitted(weight, x, (weight.shape[0], 1, *kernel_size)).flatten(1)


def allocate_forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]
) -> Tensor:
    return _empty_image(x, _output_shape(x, weight, window))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]) -> Tensor:
    y = allocate_forward(x, weight, bias, window)
    bias = None if bias is None else fitted(bias, x, weight.shape[:1])
    KERNELS.run("forward", x.device, [x, _taps(weight, x, window), y, bias], window)
    return y


def allocate_backward(
    grad_y: Tensor, x: Tensor, weight: Tensor, window: Sequence[int], for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    """Return x's gradient, and each filter's with its bias's after it. Either may be empty."""
    filters, _, height, width = weight.shape
    grad_x = _empty_image(x, x.shape) if for_x else x.new_empty(0)
    return grad_x, x.new_empty((filters, height * width + 1) if for_weight else 0)


def backward(
    grad_y: Tensor, x: Tensor, weight: Tensor, window: Sequence[int], for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    grad_x, sums = allocate_backward(grad_y, x, weight, window, for_x, for_weight)
    taps, grad_y = _taps(weight, x, window), fitted(grad_y, x, _output_shape(x, weight, window))
    grad_y = grad_y.contiguous(memory_format=layout_of(x))  # the quick kernels want one layout
    if for_x:
        KERNELS.run("input_gradient", x.device, [grad_x, taps, grad_y, None], window)
    if for_weight:
        tensors = [x, grad_y, sums.view(-1), partial_sums(x.shape[0], sums)]
        KERNELS.run("weight_gradient", x.device, tensors, window)
    return grad_x, sums
