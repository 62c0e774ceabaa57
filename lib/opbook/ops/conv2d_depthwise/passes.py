"""Forward and backward: what to allocate, and what to run."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from opbook._torch_private import PLAIN_TENSORS
from opbook.ops import _checks
from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, dense, empty_image, layout_of, runs_cuda, workspace
from opbook.ops._window import Window

KERNELS = Kernels(Path(__file__).parent, ["forward", "input_gradient", "weight_gradient"])

# In CUDA a filter's sums are cut into pieces of some pixels, while that adds to the parallel work.
_MIN_PIECE, _MAX_SUMS = 512, 16384


def _output_shape(x: Sequence[int], weight: Sequence[int], *options: int) -> tuple[int, ...]:
    *batch, channels, height, width = x
    filters, window = weight[0], Window.from_options(options)
    is_multiple = filters >= channels and filters % channels == 0 if channels else filters == 0
    if not is_multiple or tuple(weight[1:]) != (1, *window.kernel_size):
        raise ValueError(
            f"weight must be (C·m, 1, kh, kw) for x's C = {channels} channels, but got shape "
            f"{tuple(weight)}"
        )
    shape = (*batch, filters, *window.output_size((height, width)))
    _checks.result_shape(*shape)
    return shape


_remembered_shape = functools.lru_cache(maxsize=256)(_output_shape)


def output_shape(x: Tensor, weight: Tensor, window: Sequence[int]) -> tuple[int, ...]:
    """Return y's shape, if the two tensors suit each other and the window."""
    # Working it out takes longer than a small convolution. A tracer's sizes may be symbols.
    is_plain = (
        not torch.compiler.is_compiling() and type(x) is Tensor and type(weight) in PLAIN_TENSORS
    )
    return (_remembered_shape if is_plain else _output_shape)(x.shape, weight.shape, *window)


def _taps(weight: Tensor, x: Tensor) -> Tensor:
    """Return the weight in the layout that the kernels read."""
    if runs_cuda(x) and layout_of(x) == torch.channels_last:  # channels innermost here too
        return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)
    return weight.contiguous()


def allocate_forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]
) -> Tensor:
    return empty_image(x, output_shape(x, weight, window))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[int]) -> Tensor:
    y = allocate_forward(x, weight, bias, window)
    bias = None if bias is None else dense(check_like(bias, x, (weight.shape[0],)))
    x = dense(x, layout_of(x)) if runs_cuda(x) else x
    KERNELS.run("forward", x, _taps(weight, x), bias, y, window)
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
    taps, grad_y = _taps(weight, x), check_like(grad_y, x, output_shape(x, weight, window))
    grad_y = grad_y.contiguous(memory_format=layout_of(x))  # the quick kernels want one layout
    if for_x:
        KERNELS.run("input_gradient", grad_x, taps, grad_y, window)
    if for_weight:
        pieces = len(x)
        if runs_cuda(x):
            wanted = len(x) * math.prod(grad_y.shape[2:]) // _MIN_PIECE + 1
            x, pieces = dense(x, layout_of(x)), min(wanted, _MAX_SUMS // (len(sums) + 16) + 1)
        KERNELS.run("weight_gradient", x, grad_y, sums, workspace(x, pieces, sums.numel()), window)
    return grad_x, sums
