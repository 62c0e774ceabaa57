"""The linear scan in plain PyTorch."""

import torch
from torch import Tensor

from opbook.ops._checks import widened


def linear_scan(f: Tensor, z: Tensor, h0: Tensor | None = None, *, reverse: bool = False) -> Tensor:
    h = widened(z.new_zeros(z.shape[:2]) if h0 is None else h0)
    steps = list(zip(widened(f).unbind(2), widened(z).unbind(2), strict=True))
    states = []
    for f_t, z_t in reversed(steps) if reverse else steps:
        h = f_t * h + z_t
        states.append(h)
    if not states:
        return (f * h[..., None] + z).to(z.dtype)  # empty, but part of the graph
    return torch.stack(states[::-1] if reverse else states, dim=2).to(z.dtype)
