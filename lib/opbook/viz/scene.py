"""One pool on one small plane, and the facts about it that figures show."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from opbook.ops import DIRECTIONS, directional_pool
from opbook.ops.directional_pool import passes
from opbook.ops.directional_pool.directions import check_pool, sweep_order
from opbook.viz.panels import Cell, as_small_plane, number


@dataclass(frozen=True)
class Scene:
    x: Tensor
    guide: Tensor
    direction: str
    mode: str

    @classmethod
    def of(cls, x: Tensor, guide: Tensor | None, direction: str, mode: str) -> "Scene":
        check_pool(direction, mode)
        x = as_small_plane("x", x)
        guide = torch.ones_like(x) if guide is None else as_small_plane("guide", guide)
        if guide.shape != x.shape:
            raise ValueError(f"guide must be {tuple(x.shape)} like x, but got {tuple(guide.shape)}")
        return cls(x, guide, direction, mode)

    @cached_property
    def order(self) -> list[Cell]:
        return sweep_order(self.x.shape[0], self.x.shape[1], self.direction)

    @cached_property
    def _forward(self) -> tuple[Tensor, Tensor]:
        return passes.forward(self.x, self.guide, self.direction, self.mode, self.mode != "mean")

    @property
    def y(self) -> Tensor:
        return self._forward[0]

    def check_cell(self, cell: Cell) -> None:
        if cell not in self.order:
            raise ValueError(
                f"cell must be a (row, column) in {tuple(self.x.shape)}, but got {cell}"
            )

    def neighbours(self, cell: Cell) -> list[Cell | None]:
        """The first and the second neighbour, or None for one outside the plane."""
        both = [(cell[0] + down, cell[1] + right) for down, right in DIRECTIONS[self.direction]]
        return [neighbour if neighbour in self.order else None for neighbour in both]

    def region(self, cell: Cell) -> set[Cell]:
        """The cell, its neighbours, theirs, and so on."""
        self.check_cell(cell)
        region = {cell}
        for other in reversed(self.order):
            if other in region:
                region.update(filter(None, self.neighbours(other)))
        return region

    def sources(self, cell: Cell) -> list[Cell]:
        """The neighbours whose outputs went into this cell's."""
        if self.mode != "select" and self.guide[cell] == 0:
            return []
        if self.mode == "mean":
            return list(filter(None, self.neighbours(cell)))
        winner = [None, *self.neighbours(cell)][int(self._forward[1][cell])]
        return [winner] if winner else []

    def links(self, cell: Cell | None = None) -> list[tuple[Cell, Cell]]:
        """Each (source, reader) pair: all of them, or those that lead to `cell`."""
        reached = set(self.order) if cell is None else {cell}
        links = []
        for reader in reversed(self.order):
            if reader in reached:
                reached.update(self.sources(reader))
                links += [(source, reader) for source in self.sources(reader)]
        return links

    def upstream(self, cell: Cell | None) -> Tensor:
        """The gradient of y when the loss is that one cell, or the sum of all."""
        if cell is None:
            return torch.ones_like(self.x)
        self.check_cell(cell)
        one_hot = torch.zeros_like(self.x)
        one_hot[cell] = 1
        return one_hot

    def gradients(self, cell: Cell | None) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            leaves = [self.x.clone().requires_grad_(), self.guide.clone().requires_grad_()]
            y = directional_pool(leaves[0], leaves[1], self.direction, self.mode)
            return torch.autograd.grad(y, leaves, self.upstream(cell))

    def working(self, cell: Cell) -> str:
        """The arithmetic of one cell, in words and numbers."""
        x, g, y = (number(t[cell].item()) for t in (self.x, self.guide, self.y))
        result = f"y[{cell[0]}, {cell[1]}] = {y}"
        if self.mode == "mean":
            count = len(self.region(cell))
            return f"{result}: the mean of its region of {count}, weighted by the guide"
        if self.mode == "select":
            row, column = min([cell, *(s for s, _ in self.links(cell))], key=self.order.index)
            return f"{result}: x[{row}, {column}], where its region's guide is largest"
        rivals = [self.y[neighbour].item() for neighbour in self.neighbours(cell) if neighbour]
        m = number(max([self.x[cell].item(), *rivals]))
        contest = ", ".join([x, *map(number, rivals)])
        return (
            f"m = max({contest}) = {m}, so y[{cell[0]}, {cell[1]}] = {g}·{m} + (1 − {g})·{x} = {y}"
        )
