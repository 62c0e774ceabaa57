"""Figures of a traced launch: which thread touches which cell, in all or between two barriers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch

from opbook.sim.arrays import Access, Array, flat
from opbook.sim.tracing import Launch
from opbook.viz.controls import Explorer, explore
from opbook.viz.panels import Cell, Panel, draw
from opbook.viz.picture import Picture

_MAX_ROWS, _MAX_COLUMNS = 16, 32
_PANEL_INCHES = 5  # what a narrow window has room for
# Tints of the Okabe-Ito palette, light enough to print on.
_TINTS = ("#A9D3EE", "#F8D48A", "#9BDCC8", "#F3B996", "#E6BFD6", "#F7F19E")
READ, WRITTEN, _BOTH, EARLIER, _MANY = "#F8D48A", "#7DBBE3", "#9BDCC8", "#D5E0E8", "#C4C4C4"
_NOUNS = {"read": "reads of", "write": "writes to", "atomic": "atomics on"}


def need_launch(launch: object) -> None:
    if not isinstance(launch, Launch):
        raise TypeError(f"expected one of a trace's .launches, but got {type(launch).__name__}")


class Sheet:
    """An array laid out in rows: by its last axis, or wrapped if it has only one."""

    def __init__(self, array: Array) -> None:
        self._array, count = array, math.prod(array.shape)
        self._is_wrapped = len(array.shape) < 2
        wrap = _MAX_COLUMNS // 2 if count <= 128 else _MAX_COLUMNS
        self._width = max(min(count, wrap) if self._is_wrapped else array.shape[-1], 1)
        rows = math.ceil(count / self._width)
        self.shape = min(rows, _MAX_ROWS), min(self._width, _MAX_COLUMNS)
        self.is_cut = self.shape != (rows, self._width)

    def cells(self, access: Access) -> Iterator[tuple[int, Cell]]:
        """Yield those of its elements that are shown: each one's number in it, and its cell."""
        array = self._array
        for part in range(max((access.size or 0) // array.element_bytes, 1)):
            if (position := array.position(access.index + part)) is not None:
                number = 0
                for at, size in zip(position, array.shape, strict=True):
                    number = number * size + at
                row, column = divmod(number, self._width)
                if row < self.shape[0] and column < self.shape[1]:
                    yield part, (row, column)

    def touched(self, accesses: Iterable[Access]) -> dict[Cell, list[Access]]:
        cells = defaultdict(list)
        for access in accesses:
            for _, cell in self.cells(access):
                cells[cell].append(access)
        return cells

    def panel(
        self, title: str, threads: dict[Cell, set[tuple[int, int]]], fills: dict[Cell, str]
    ) -> Panel:
        """`threads` holds each cell's (block, thread) pairs. The values are -1 for none or many."""
        values, labels = torch.full(self.shape, -1.0, dtype=torch.float64), {}
        for cell, who in threads.items():
            values[cell] = min(who)[1] if len(who) == 1 else -1
            labels[cell] = str(min(who)[1]) if len(who) == 1 else f"×{len(who)}"
        return Panel(title, values, "shape", labels=labels, fills=fills, row_names=self.row_names)

    @property
    def row_names(self) -> Sequence[int]:
        return [row * self._width for row in range(self.shape[0])] if self._is_wrapped else ()


def _who(launch: Launch, accesses: Iterable[Access]) -> set[tuple[int, int]]:
    return {(flat(a.block, launch.grid), flat(a.thread, launch.block)) for a in accesses}


def sheets_of(launch: Launch, arrays: Sequence[str]) -> dict[str, Sheet]:
    need_launch(launch)
    for name in arrays:
        launch.accesses.where(name)  # raises for an unknown one
    return {name: Sheet(launch.arrays[name]) for name in arrays or launch.arrays}


def draw_sheets(
    panels: list[Panel],
    sheets: Iterable[Sheet],
    title: str,
    caption: str,
    key: dict[str, str] | None = None,
) -> Picture:
    if any(sheet.is_cut for sheet in sheets):
        caption += f"\nOnly the first {_MAX_ROWS} rows and {_MAX_COLUMNS} columns are shown."
    widest = max((panel.values.shape[1] for panel in panels), default=1)
    per_row = 3 if len(panels) in (5, 6, 9) else 4
    per_row = max(min(per_row, (_MAX_COLUMNS + 2) // (widest + 1)), 1)
    cell_inches = max(_PANEL_INCHES / (widest + 1), 0.3)
    return draw(panels, f"{title}. {' '.join(caption.split())}", caption, per_row, key, cell_inches)


def _key(noun: str, groups: set[int], has_shared_cells: bool) -> dict[str, str]:
    """Name the blocks or warps that have each colour. The colours repeat."""
    key = {}
    for index, tint in enumerate(_TINTS):
        if own := sorted(group for group in groups if group % len(_TINTS) == index):
            listed = ", ".join(map(str, own[:2])) + "…" * (len(own) > 2)
            key[f"{noun}{'s' * (len(own) > 1)} {listed}"] = tint
    return key | ({f"several {noun}s": _MANY} if has_shared_cells else {})


def owners(launch: Launch, *arrays: str) -> Picture:
    """Draw which thread reads and writes each cell, of the named arrays or of all."""
    sheets, panels = sheets_of(launch, arrays), []
    has_blocks = math.prod(launch.grid) > 1
    coloured: set[int] = set()
    for name, sheet in sheets.items():
        for kind, noun in _NOUNS.items():
            block = 0 if launch.arrays[name].space == "shared" else None
            if touched := sheet.touched(launch.accesses.where(name, kind, block=block)):
                threads = {cell: _who(launch, accesses) for cell, accesses in touched.items()}
                fills = {}
                for cell, who in threads.items():
                    groups = {block if has_blocks else thread // 32 for block, thread in who}
                    fills[cell] = _TINTS[min(groups) % len(_TINTS)] if len(groups) == 1 else _MANY
                    coloured |= groups if len(groups) == 1 else set()
                panels.append(sheet.panel(f"{noun} {name}", threads, fills))
    group = "block" if has_blocks else "warp"
    key = _key(group, coloured, any(_MANY in panel.fills.values() for panel in panels))
    caption = f"Each cell shows its thread's number in the block. Colours are {group}s."
    if any("×" in label for panel in panels for label in panel.labels.values()):
        caption += "\n×2 means two threads."
    return draw_sheets(panels, sheets.values(), f"The threads of {launch.kernel}", caption, key)


def _phase_panel(launch: Launch, name: str, sheet: Sheet, phase: int, block: int) -> Panel:
    touched = sheet.touched(launch.accesses.where(name, block=block))
    threads, fills = {}, {}
    for cell, accesses in touched.items():
        reads = [a for a in accesses if a.phase == phase and a.kind == "read"]
        writes = [a for a in accesses if a.phase == phase and a.kind != "read"]
        if reads or writes:
            threads[cell] = _who(launch, writes or reads)
            fills[cell] = _BOTH if reads and writes else WRITTEN if writes else READ
        elif any(a.kind != "read" and (a.phase or 0) < phase for a in accesses):
            fills[cell] = EARLIER
    return sheet.panel(f"{name}, phase {phase}", threads, fills)


def barrier_steps(launch: Launch, *arrays: str, phases: Sequence[int], block: int = 0) -> Picture:
    """Draw what one block reads and writes in each phase. Phase 2 follows its second barrier."""
    sheets = sheets_of(launch, arrays)
    if not all(0 <= phase < launch.phases for phase in phases):
        raise ValueError(f"phases must lie in 0..{launch.phases - 1}, but got {list(phases)}")
    if not 0 <= block < math.prod(launch.grid):
        raise ValueError(f"block must lie in 0..{math.prod(launch.grid) - 1}, but got {block}")
    panels = [
        _phase_panel(launch, name, sheet, phase, block)
        for phase in phases
        for name, sheet in sheets.items()
    ]
    caption = (
        "Blue is written, orange is read, and green is both. Pale blue was written earlier.\n"
        "A cell shows its thread's number, and ×2 means two threads."
    )
    return draw_sheets(panels, sheets.values(), f"{launch.kernel} between its barriers", caption)


def explore_barriers(launch: Launch, *arrays: str) -> Explorer:
    """Return a widget that steps through a launch, a barrier at a time."""
    need_launch(launch)
    controls = {"phase": (0, 0, max(launch.phases - 1, 0))}
    if (blocks := math.prod(launch.grid)) > 1:
        controls["block"] = (0, 0, blocks - 1)
    return explore(
        lambda phase, block=0: barrier_steps(launch, *arrays, phases=[phase], block=block),
        **controls,
    )
