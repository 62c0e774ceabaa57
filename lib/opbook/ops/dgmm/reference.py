"""Products with a diagonal matrix, in plain PyTorch."""

import torch
from torch import Tensor

from opbook.ops._checks import widened


def _along(d: Tensor, x: Tensor, side: str) -> Tensor:
    """Return `d` in a shape that broadcasts along the axis of `x` that it scales."""
    return d if side == "right" else d.reshape(-1, *[1] * (x.dim() - 1))


def dgmm(x: Tensor, d: Tensor, side: str) -> Tensor:
    return (widened(x) * _along(widened(d), x, side)).to(x.dtype)


def cdgmm(x: Tensor, d: Tensor, side: str) -> Tensor:
    a, b = widened(x).unbind(-1)
    c, e = (_along(part, a, side) for part in widened(d).unbind(-1))
    return torch.stack([a * c - b * e, b * c + a * e], dim=-1).to(x.dtype)
