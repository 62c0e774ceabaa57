"""Directional pooling in plain PyTorch, a cell at a time. Autograd supplies the gradients.

Each `*_cell` function gets the cell's x and guide, and what its first, second and corner
neighbours returned, or None for one outside the plane. It returns y, then anything else it carries.
"""

import torch
from torch import Tensor

from opbook.ops.directional_pool.directions import DIRECTIONS, sweep_order

Cell = tuple[Tensor, ...]


def max_cell(x: Tensor, g: Tensor, neighbours: list[Cell | None]) -> Cell:
    m, self_wins = x, torch.ones_like(x, dtype=torch.bool)
    for (y,) in filter(None, neighbours[:2]):
        wins = (y > m) | (y.isnan() & ~m.isnan())  # a tie stays with the holder
        m, self_wins = torch.where(wins, y, m), self_wins & ~wins
    # Pick a side outright where blending would round x, or multiply an infinity by zero.
    pick = self_wins | (((g == 0) | (g == 1)) & ~(m - x).isfinite())
    blend = g * m.masked_fill(pick, 0) + (1 - g) * x.masked_fill(pick, 0)
    return (torch.where(pick, torch.where(g == 1, m, x), blend),)


def mean_cell(x: Tensor, g: Tensor, neighbours: list[Cell | None]) -> Cell:
    first, second, corner = (cell or (0, 0, 0) for cell in neighbours)
    total = x + g * (first[1] + second[1]) - g * g * corner[1]
    count = 1 + g * (first[2] + second[2]) - g * g * corner[2]
    return total / count, total, count


def select_cell(x: Tensor, key: Tensor, neighbours: list[Cell | None]) -> Cell:
    y = torch.stack([x, key])[0]  # x, tied to the key so that the key's gradient is zeros
    for other_y, other_key in filter(None, neighbours[:2]):
        wins = other_key > key
        y, key = torch.where(wins, other_y, y), torch.where(wins, other_key, key)
    return y, key


def directional_pool(x: Tensor, guide: Tensor | None, direction: str, mode: str) -> Tensor:
    rule = {"max": max_cell, "mean": mean_cell, "select": select_cell}[mode]
    # The mean subtracts sums that are nearly equal, and float32 is too short for that.
    dtype = torch.float64 if mode == "mean" else torch.promote_types(x.dtype, torch.float32)
    g = torch.ones_like(x, dtype=dtype) if guide is None else guide.to(dtype).expand_as(x)
    if x.numel() == 0:
        return (x * g).to(x.dtype)

    rows, columns = x.shape[-2:]
    xs, gs = x.to(dtype).flatten(-2).unbind(-1), g.flatten(-2).unbind(-1)
    first, second = DIRECTIONS[direction]
    corner = (first[0] + second[0], first[1] + second[1])
    done: dict[tuple[int, int], Cell] = {}
    for i, j in sweep_order(rows, columns, direction):
        neighbours = [done.get((i + di, j + dj)) for di, dj in (first, second, corner)]
        done[i, j] = rule(xs[i * columns + j], gs[i * columns + j], neighbours)
    y = torch.stack([done[cell][0] for cell in sorted(done)], dim=-1)
    return y.reshape(x.shape).to(x.dtype)
