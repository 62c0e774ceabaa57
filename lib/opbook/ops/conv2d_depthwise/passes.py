"""Forward and backward: what to allocate, and what to run."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, dense, empty_image, layout_of, runs_cuda, workspace
from opbook.ops._window import places

KERNELS = Kernels(Path(__file__).parent, ["forward", "input_gradient", "weight_gradient"])

# In CUDA a filter's sums are cut into pieces of some pixels, while that adds to the parallel work.
_MIN_PIECE, _MAX_SUMS = 512, 16384


def output_shape(x: Tensor, weight: Tensor, window: Sequence[int]) -> tuple[int, ...]:
    """Return y's shape, if the two tensors suit each other and the window."""
    *batch, channels, height, width = x.shape
    filters, depth, rows, columns = weight.shape
    is_multiple = filters >= channels and filters % channels == 0 if channels else filters == 0
    if not is_multiple or depth != 1 or rows != window[0] or columns != window[4]:
        raise ValueError(
            f"weight must be (C·m, 1, kh, kw) for x's C = {channels} channels, but got shape "
            f"{tuple(weight.shape)}"
        )
    return *batch, filters, *places(window, height, width)


def _cuda_taps(weight: Tensor, x: Tensor) -> Tensor:
    """Return the weight with its channels innermost, if x's are."""
    if layout_of(x) == torch.channels_last:
        return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)
    return weight.contiguous()


def allocate_forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]
) -> Tensor:
    return empty_image(x, output_shape(x, weight, window))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]) -> Tensor:
    bias = None if bias is None else check_like(bias, x, weight.shape[:1])
    return convolve(x, weight, bias, window, output_shape(x, weight, window))


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Forward, for arguments that have been checked."""
    y = empty_image(x, shape)
    if runs_cuda(x):
        x, bias = dense(x, layout_of(x)), None if bias is None else dense(bias)
        weight = _cuda_taps(weight, x)
    KERNELS.run("forward", x, weight, bias, y, window)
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
    check_like(grad_y, x, output_shape(x, weight, window))
    grad_y = grad_y.contiguous(memory_format=layout_of(x))  # the quick kernels want one layout
    if for_x:
        taps = _cuda_taps(weight, x) if runs_cuda(x) else weight
        KERNELS.run("input_gradient", grad_x, taps, grad_y, window)
    if for_weight:
        pieces = len(x)
        if runs_cuda(x):
            wanted = len(x) * math.prod(grad_y.shape[2:]) // _MIN_PIECE + 1
            x, pieces = dense(x, layout_of(x)), min(wanted, _MAX_SUMS // (len(sums) + 16) + 1)
        KERNELS.run("weight_gradient", x, grad_y, sums, workspace(x, pieces, sums.numel()), window)
    return grad_x, sums
