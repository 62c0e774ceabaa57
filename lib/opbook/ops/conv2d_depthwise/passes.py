"""Forward and backward: what to allocate, and what to run."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, dense, empty_image, layout_of, runs_cuda, workspace
from opbook.ops._window import Window

KERNELS = Kernels(Path(__file__).parent, ["forward", "input_gradient", "weight_gradient"])

_MAX_PIECES, _MIN_PIECE = 1024, 512  # for the partial sums of a filter in CUDA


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


def _taps(weight: Tensor, x: Tensor, window: Sequence[int]) -> Tensor:
    """Return the weight in the layout that the kernels read."""
    check_like(weight, x, (weight.shape[0], 1, window[0], window[4]))
    if runs_cuda(x) and layout_of(x) == torch.channels_last:  # channels innermost here too
        return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)
    return weight.contiguous()


def allocate_forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]
) -> Tensor:
    return empty_image(x, _output_shape(x, weight, window))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]) -> Tensor:
    y = allocate_forward(x, weight, bias, window)
    bias = None if bias is None else dense(check_like(bias, x, weight.shape[:1]))
    KERNELS.run("forward", x, _taps(weight, x, window), bias, y, window)
    return y


def allocate_backward(
    grad_y: Tensor, x: Tensor, weight: Tensor, window: Sequence[int], for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    """Return x's gradient, and each filter's with its bias's after it. Either may be empty."""
    filters, _, height, width = weight.shape
    grad_x = empty_image(x, x.shape) if for_x else x.new_empty(0)
    return grad_x, x.new_empty((filters, height * width + 1) if for_weight else 0)


def backward(
    grad_y: Tensor, x: Tensor, weight: Tensor, window: Sequence[int], for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    grad_x, sums = allocate_backward(grad_y, x, weight, window, for_x, for_weight)
    taps, grad_y = _taps(weight, x, window), check_like(grad_y, x, _output_shape(x, weight, window))
    grad_y = grad_y.contiguous(memory_format=layout_of(x))  # the quick kernels want one layout
    if for_x:
        KERNELS.run("input_gradient", grad_x, taps, grad_y, window)
    if for_weight:
        pieces = len(x)
        if runs_cuda(x):
            pieces = min(len(x) * math.prod(grad_y.shape[2:]) // _MIN_PIECE + 1, _MAX_PIECES)
        KERNELS.run("weight_gradient", x, grad_y, sums, workspace(x, pieces, sums.numel()), window)
    return grad_x, sums
