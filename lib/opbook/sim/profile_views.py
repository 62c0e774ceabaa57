"""A kernel's profile in words, and beside its source: as text, and as HTML for a notebook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opbook.sim.profiling import Counts, KernelProfile, LineProfile

_WARP, _LONGEST_TEXT = 32, 90
_EVENTS = ("requests", "shared_requests", "barriers", "shuffles", "products")


def _is_notable(counts: "Counts") -> bool:
    """A line on which all lanes merely compute would only clutter the table."""
    return (
        any(value for name, value in vars(counts).items() if name in _EVENTS)
        or counts.active_lanes < _WARP
    )


#: A column is left out where the whole kernel has 0.
_COLUMNS: dict[str, Callable[["Counts"], float]] = {
    "requests": lambda counts: counts.requests,
    "sectors": lambda counts: counts.sectors,
    "fewest": lambda counts: counts.fewest_sectors,
    "bytes a request": lambda counts: counts.bytes_per_request,
    "shared requests": lambda counts: counts.shared_requests,
    "bank conflicts": lambda counts: counts.bank_conflicts,
    "active lanes": lambda counts: counts.active_lanes * _is_notable(counts),
    "barriers": lambda counts: counts.barriers,
    "atomics": lambda counts: counts.atomics,
    "shuffles": lambda counts: counts.shuffles,
    "products": lambda counts: counts.products,
    "async copies": lambda counts: counts.copies,
}
_STYLE = "font-size:12px;border-collapse:collapse;margin:0 0 1em;table-layout:auto"
_CELL = "padding:1px 7px;text-align:right"
_CODE = "padding:1px 7px;text-align:left;white-space:pre;font-family:monospace;max-width:none"
# Both are translucent, and so suit a light theme and a dark one.
_BAR, _WORST = "rgba(0,114,178,.3)", "rgba(230,159,0,.3)"


def _number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _shape(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes)).removesuffix("×1").removesuffix("×1")


def _heading(kernel: "KernelProfile") -> str:
    launches = "1 launch" if kernel.launches == 1 else f"{kernel.launches:,} launches"
    shape = f"grid {_shape(kernel.grid)}, block {_shape(kernel.block)}"
    return f"{kernel.name}: {launches} on a simulated {kernel.gpu}, {shape}"


def _resources(kernel: "KernelProfile") -> str:
    shared = f"{kernel.shared_bytes:,} bytes of shared memory a block."
    if kernel.registers is None:
        bound, use = "at most ", f"{shared} Registers and spills are unknown: {kernel._usage}."
    else:
        spills = f"{kernel.spilled_bytes:,} bytes spilled" if kernel.spilled_bytes else "no spills"
        bound, use = "", f"{kernel.registers} registers a thread, {spills}, {shared}"
    if not kernel.resident_blocks:
        return f"{use} A GPU would refuse it: one block needs more {kernel.limited_by} than it has."
    return (
        f"{use} Occupancy is {bound}{kernel.occupancy:.0%}, limited by {kernel.limited_by}. "
        f"The grid makes {kernel.waves:.3g} waves."
    )


def verdict(kernel: "KernelProfile") -> str:
    """Name the worst line, and say what is wrong with it."""
    if not (line := kernel.worst_line):
        return "It touches no global or shared memory."
    where = f"Line {line.line}" + f" of {line.file}" * (not line.file.startswith("cell."))
    extra, everything = line.sectors - line.fewest_sectors, kernel.sectors + kernel.shared_passes
    if 10 * (extra + line.bank_conflicts) <= everything:
        share = (line.sectors + line.shared_passes) / everything
        said = (
            f"No line wastes much. {where} takes the most: {share:.0%} of all sectors and passes."
        )
    elif extra >= line.bank_conflicts:
        said = (
            f"{where} is the worst: it takes {line.sectors:,} sectors where "
            f"{line.fewest_sectors:,} would hold its bytes. Have neighbouring lanes use "
            "neighbouring addresses."
        )
    else:
        cure = "atomics on one word go in turn. Add up within the warp first"
        if not line.atomics:
            cure = "its lanes want different words of one bank. Pad the rows, or index them anew"
        passes = _number(line.shared_passes / line.shared_requests)
        said = f"{where} is the worst: a request to shared memory takes {passes} passes, as {cure}."
    idlest = max(kernel.lines, key=lambda each: _WARP * each._warp_steps - each._lane_steps)
    if kernel.active_lanes < 0.75 * _WARP:
        said += (
            f" Only {_number(kernel.active_lanes)} of a warp's 32 lanes run together on average, "
            f"and line {idlest.line} leaves the most idle."
        )
    return said


def _columns(*kernels: "KernelProfile") -> dict[str, Callable[["Counts"], float]]:
    return {name: read for name, read in _COLUMNS.items() if any(map(read, kernels))}


def _label(line: "LineProfile", lines: Sequence["LineProfile"]) -> str:
    return f"{line.file}:" * (line.file != lines[-1].file) + str(line.line)


def _cells(counts: "Counts", columns: dict[str, Callable[["Counts"], float]]) -> list[str]:
    return [_number(value) if (value := read(counts)) else "" for read in columns.values()]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The last cell of each row stands to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join([*map(str.rjust, row, widths), row[-1]]).rstrip() for row in rows]


def as_text(kernel: "KernelProfile") -> str:
    columns, lines = _columns(kernel), kernel.listing()
    titles = [name.rpartition(" ")[::2] for name in columns]
    rows = [[*(top for top, _ in titles), "", ""], [*(low for _, low in titles), "line", ""]]
    for line in filter(_is_notable, lines):
        rows.append(
            [*_cells(line, columns), _label(line, lines), line.text.strip()[:_LONGEST_TEXT]]
        )
    rows.append([*_cells(kernel, columns), "all", ""])
    return "\n".join([_heading(kernel), *_aligned(rows), _resources(kernel), verdict(kernel)])


def _row(cells: Sequence[tuple[str, str]], tag: str = "td", style: str = "") -> str:
    inner = "".join(f'<{tag} style="{own}">{escape(text)}</{tag}>' for text, own in cells)
    return f'<tr style="background:{style or "none"}">{inner}</tr>'


def _bar(share: float) -> str:
    return f"{_CELL};background:linear-gradient(to left,{_BAR} {share:.0%},transparent 0)"


def _table(rows: Sequence[str]) -> str:
    # The classes keep a notebook from reading `$...$` in the source as mathematics.
    table = f'<table class="tex2jax_ignore mathjax_ignore" style="{_STYLE}">{"".join(rows)}</table>'
    return f'<div style="overflow-x:auto">{table}</div>'


def as_html(kernel: "KernelProfile") -> str:
    columns, lines, worst = _columns(kernel), kernel.listing(), kernel.worst_line
    rows = [_row([*((name, _CELL) for name in (*columns, "line")), ("", _CODE)], "th")]
    for line in lines:
        cells = [
            (
                cell,
                _bar(read(line) / read(kernel)) if name in ("sectors", "bank conflicts") else _CELL,
            )
            for cell, (name, read) in zip(_cells(line, columns), columns.items(), strict=True)
        ]
        source = [(_label(line, lines), _CELL), (line.text, _CODE)]
        rows.append(_row([*cells, *source], style=_WORST * (line is worst)))
    rows.append(
        _row([*((cell, _CELL) for cell in (*_cells(kernel, columns), "all")), ("", _CODE)], "th")
    )
    words = f"<p>{escape(_resources(kernel))}</p><p>{escape(verdict(kernel))}</p>"
    return f"<p><b>{escape(_heading(kernel))}</b></p>{_table(rows)}{words}"


@dataclass(frozen=True, repr=False)
class Comparison:
    first: "KernelProfile"
    second: "KernelProfile"

    def _rows(self) -> list[list[str]]:
        kernels = self.first, self.second
        measures: dict[str, Callable[[KernelProfile], float | None]] = {
            **_columns(*kernels),
            "registers": lambda kernel: kernel.registers,
            "spilled bytes": lambda kernel: kernel.spilled_bytes,
            "shared bytes": lambda kernel: kernel.shared_bytes,
            "occupancy in %": lambda kernel: 100 * kernel.occupancy,
        }
        rows = [[self.first.name, self.second.name, "ratio", ""]]
        for name, read in measures.items():
            first, second = values = [read(kernel) for kernel in kernels]
            if first is None and second is None:
                continue
            ratio = f"{second / first:.3g}×" if first and second is not None else ""
            rows.append([*("unknown" if v is None else _number(v) for v in values), ratio, name])
        return rows

    def __repr__(self) -> str:
        verdicts = [f"{kernel.name}: {verdict(kernel)}" for kernel in (self.first, self.second)]
        return "\n".join([*_aligned(self._rows()), *verdicts])

    def _repr_html_(self) -> str:
        rows = [
            _row([(cell, _CELL) for cell in (row[-1], *row[:-1])], "td" if number else "th")
            for number, row in enumerate(self._rows())
        ]
        sides = (
            f'<div style="flex:1 1 40em;min-width:0">{as_html(k)}</div>'
            for k in (self.first, self.second)
        )
        return (
            f'{_table(rows)}<div style="display:flex;flex-wrap:wrap;gap:1em">{"".join(sides)}</div>'
        )
