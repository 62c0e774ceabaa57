"""Forward and backward: what to allocate, and what to run.

Statistics are (2, C) in float64: each channel's mean and its biased variance. Backward's sums are
too: the gradient of the bias, and that of the weight.
"""

import math
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from opbook.ops._checks import widened
from opbook.ops._native import Kernels
from opbook.ops._tensors import as_image, check_like, dense, empty_like, layout_of, runs_cuda

KERNELS = Kernels(Path(__file__).parent, ["normalize"])

_MAX_TILES, _MIN_TILE = 1024, 128  # for the partial sums of a channel in CUDA


def count_of(x: Tensor) -> int:
    """Return how many values a channel has."""
    return x.shape[0] * math.prod(x.shape[2:])


def new_table(x: Tensor, channels: int | None = None) -> Tensor:
    return x.new_empty(2, x.shape[1] if channels is None else channels, dtype=torch.float64)


def _new_like(x: Tensor) -> Tensor:
    is_turned = x.dim() == 5 and x.is_contiguous(memory_format=torch.channels_last_3d)
    return torch.empty_like(x) if is_turned else empty_like(x)


def run_stages(
    x: Tensor,
    statistics: Tensor,
    *,
    adds_up: bool,
    out: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 0.0,
    has_relu: bool = False,
    grad_y: Tensor | None = None,
    sums: Tensor | None = None,
    is_training: bool = False,
) -> None:
    """Add up, or apply, or both. It is backward if there is a `grad_y`."""
    channels, wide = x.shape[1], torch.promote_types(x.dtype, torch.float32)
    images = [t if t is None else as_image(check_like(t, x)) for t in (x, grad_y, out)]
    parameters = [
        t if t is None else check_like(widened(t), x, [channels], wide) for t in (weight, bias)
    ]
    tables = [
        t if t is None else check_like(t, x, [2, channels], torch.float64)
        for t in (statistics, sums)
    ]
    given, partials = list(images), None
    if runs_cuda(x):  # whose kernels take one dense layout
        layout = layout_of(as_image(x if out is None else out))
        images = [t if t is None else dense(t, layout) for t in given]
        if adds_up:
            tiles = min(count_of(x) // _MIN_TILE + 1, _MAX_TILES)
            partials = x.new_empty(tiles, 3, channels, dtype=torch.float64)
    options = float(eps), grad_y is not None, adds_up, has_relu, is_training
    KERNELS.run("normalize", *images, *parameters, *tables, partials, *options)
    if given[2] is not None and images[2] is not given[2]:
        given[2].copy_(cast(Tensor, images[2]))


def measure(x: Tensor) -> Tensor:
    statistics = new_table(x)
    run_stages(x, statistics, adds_up=True)
    return statistics


def allocate_forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, statistics: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """Return y, and room for the statistics unless they are given."""
    return _new_like(x), new_table(x, None if statistics is None else 0)


def forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, statistics: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    y, measured = allocate_forward(x, weight, bias, statistics, eps)
    used = measured if statistics is None else statistics
    run_stages(x, used, adds_up=statistics is None, out=y, weight=weight, bias=bias, eps=eps)
    return y, measured


def allocate_backward(
    grad_y: Tensor,
    x: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    sums: Tensor | None,
    eps: float,
    is_training: bool,
    for_x: bool,
) -> tuple[Tensor, Tensor]:
    """Return x's gradient if it is asked for, and room for the sums unless they are given."""
    return _new_like(x) if for_x else x.new_empty(0), new_table(x, None if sums is None else 0)


def backward(
    grad_y: Tensor,
    x: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    sums: Tensor | None,
    eps: float,
    is_training: bool,
    for_x: bool,
) -> tuple[Tensor, Tensor]:
    grad_x, added = allocate_backward(grad_y, x, weight, statistics, sums, eps, is_training, for_x)
    run_stages(
        x,
        statistics,
        adds_up=sums is None,
        out=grad_x if for_x else None,
        weight=weight,
        eps=eps,
        grad_y=grad_y,
        sums=added if sums is None else sums,
        is_training=is_training,
    )
    return grad_x, added
