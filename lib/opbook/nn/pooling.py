"""Directional pooling as a layer, and the convolution that is built on it."""

from typing import Any

import torch
from torch import Tensor, nn

from opbook.ops import _checks, directional_pool
from opbook.ops.directional_pool.directions import OCTANTS, QUADRANTS, check_pool


class DirectionalPool(nn.Module):
    """`opbook.ops.directional_pool` in one direction and mode. It has no parameters."""

    def __init__(self, direction: str = "top_left", mode: str = "max") -> None:
        super().__init__()
        check_pool(direction, mode)
        self.direction = direction
        self.mode = mode

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        return directional_pool(x, guide, self.direction, self.mode)

    def extra_repr(self) -> str:
        return f"direction={self.direction!r}, mode={self.mode!r}"


class LandmarkConv2d(nn.Conv2d):
    """A convolution that first pools each group of its input channels in its own direction.

    It takes `nn.Conv2d`'s arguments, and has its parameters and state dict.

    Args:
        directions: 4 for the quadrants or 8 for the octants, in the order of `ops.DIRECTIONS`.
            The input channels split into that many equal groups.
        mode: `max`, or with 4 directions also `mean` or `select`.
    """

    def __init__(self, *args: Any, directions: int = 4, mode: str = "max", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if directions not in (4, 8):
            raise ValueError(f"directions must be 4 or 8, but got {directions!r}")
        check_pool(QUADRANTS[0], mode)
        if directions == 8 and mode != "max":
            raise ValueError(f"directions must be 4 in {mode} mode, but got 8")
        if self.in_channels % directions:
            raise ValueError(
                f"in_channels must be a multiple of {directions}, one group for each direction, "
                f"but got {self.in_channels}"
            )
        self.directions = directions
        self.mode = mode

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Pool and convolve `x`, (N, C, H, W) or (C, H, W). `guide` broadcasts to it."""
        _checks.floating_tensor("x", x, min_rank=3)
        if x.shape[-3] != self.in_channels:
            raise ValueError(
                f"x must have {self.in_channels} channels, but got shape {tuple(x.shape)}"
            )
        names = QUADRANTS if self.directions == 4 else OCTANTS
        guides: list[Tensor | None] = [guide] * len(names)
        if guide is not None:
            _checks.floating_tensor("guide", guide)
            _checks.broadcasts_to("guide", guide, "x", x)
            if guide.dim() >= 3 and guide.shape[-3] != 1:
                guides = list(guide.chunk(len(names), dim=-3))
        groups = zip(x.chunk(len(names), dim=-3), guides, names, strict=True)
        pooled = [directional_pool(part, g, name, self.mode) for part, g, name in groups]
        return super().forward(torch.cat(pooled, dim=-3))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, directions={self.directions}, mode={self.mode!r}"
