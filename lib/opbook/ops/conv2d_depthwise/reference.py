"""Depthwise convolution in plain PyTorch: a weighted sum of shifted images."""

import torch.nn.functional as F
from torch import Tensor

from opbook.ops._checks import widened
from opbook.ops._window import Window


def conv2d_depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    filters_per_channel = len(weight) // max(x.shape[-3], 1)
    padded = F.pad(widened(x), window.padding).repeat_interleave(filters_per_channel, dim=-3)
    taps = widened(weight).flatten(1).unbind(1)
    y = padded.new_zeros(()) if bias is None else widened(bias)[:, None, None]
    for tap, (i, j) in zip(taps, window.slices(window.output_size(x.shape[-2:])), strict=True):
        y = y + tap[:, None, None] * padded[..., i, j]
    return y.to(x.dtype)
