"""The interface of szagoruyko/pyinn."""

from torch import Tensor

from opbook import ops
from opbook.compat.pyinn.modules import Conv2dDepthwise
from opbook.ops._window import Pair

__all__ = ["Conv2dDepthwise", "cdgmm", "col2im", "conv2d_depthwise", "dgmm", "im2col", "ncrelu"]


def ncrelu(input: Tensor) -> Tensor:
    return ops.ncrelu(input)


def dgmm(input: Tensor, x: Tensor) -> Tensor:
    return ops.dgmm(input, x)


def cdgmm(input: Tensor, x: Tensor) -> Tensor:
    return ops.cdgmm(input, x)


def im2col(input: Tensor, kernel_size: Pair, stride: Pair = 1, padding: Pair = 0) -> Tensor:
    return ops.im2col(input, kernel_size, stride, padding)


def col2im(input: Tensor, kernel_size: Pair, stride: Pair = 1, padding: Pair = 0) -> Tensor:
    return ops.col2im(input, kernel_size, stride, padding)


def conv2d_depthwise(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Tensor:
    """The weights are cast to the input's dtype, because the original takes a mixture."""
    bias = None if bias is None else bias.to(input.dtype)
    return ops.conv2d_depthwise(input, weight.to(input.dtype), bias, stride, padding, dilation)
