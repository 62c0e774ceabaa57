"""The course's two running examples, in float64 and of shape (1, 1, 5, 5)."""

import torch
from torch import Tensor


def guide_example() -> tuple[Tensor, Tensor]:
    """Return x, all ones but for a 0 in the centre, and the guide, all zeros but for a 1 there."""
    guide = torch.zeros(1, 1, 5, 5, dtype=torch.float64)
    guide[..., 2, 2] = 1
    return 1 - guide, guide


def companion_grid() -> Tensor:
    """Return a grid with no ties, on which all 12 directions differ in output and in gradient."""
    rows = [
        [2, 19, 17, 12, 20],
        [3, 18, 1, 4, 9],
        [14, 23, 25, 8, 15],
        [7, 24, 5, 22, 6],
        [21, 11, 10, 13, 16],
    ]
    return torch.tensor([[rows]], dtype=torch.float64)
