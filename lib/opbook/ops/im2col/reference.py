"""im2col and col2im in plain PyTorch: one strided slice for each cell of the window."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from opbook.ops._checks import widened
from opbook.ops._window import Window


def im2col(x: Tensor, window: Window) -> Tensor:
    padded = F.pad(widened(x), window.padding)
    taps = [padded[..., i, j] for i, j in window.slices(window.output_size(x.shape[-2:]))]
    return torch.unflatten(torch.stack(taps, dim=-3), -3, window.kernel_size).to(x.dtype)


def col2im(columns: Tensor, window: Window, size: Sequence[int]) -> Tensor:
    taps = widened(columns).flatten(-4, -3).unbind(-3)
    padded = F.pad(taps[0].new_zeros(*columns.shape[:-4], *size), window.padding)
    for tap, (i, j) in zip(taps, window.slices(columns.shape[-2:]), strict=True):
        padded[..., i, j] += tap
    top, left = window.rows.padding, window.columns.padding
    return padded[..., top : top + size[0], left : left + size[1]].to(columns.dtype)
