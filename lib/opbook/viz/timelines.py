"""A program's copies and launches, stream by stream."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from opbook.sim.timeline import Work
from opbook.viz.picture import BLUE, GREEN, INK, ORANGE, Picture, new_figure

# Each kind's fill and lettering, in the order of their codes.
_COLOURS = {
    "to device": (ORANGE, INK),
    "kernel": (BLUE, "white"),
    "to host": (GREEN, "white"),
    "in place": ("#cccccc", INK),
}
_UNIT_INCHES, _ROW_INCHES, _MARGIN_INCHES = 0.62, 0.42, 1.3
_MIN_WIDTH, _MAX_WIDTH = 5.5, 9.6
_LETTER_INCHES = 0.062
_MAX_STREAMS, _MAX_WORKS = 16, 1000


def _streams(works: Sequence[Work]) -> list[int]:
    return sorted({work.stream for work in works})


def _codes(title: str, works: Sequence[Work]) -> Tensor:
    streams = _streams(works)
    if not works:
        raise ValueError(f"there is nothing to draw: {title} has no copy and no launch")
    if len(streams) > _MAX_STREAMS or len(works) > _MAX_WORKS:
        raise ValueError(
            f"at most {_MAX_WORKS} copies and launches in {_MAX_STREAMS} streams are drawn, but "
            f"{title} has {len(works)} in {len(streams)}: pass a slice of it"
        )
    codes = torch.zeros(len(streams), 1 + max(work.start for work in works), dtype=torch.int64)
    for work in works:
        codes[streams.index(work.stream), work.start] = 1 + list(_COLOURS).index(work.kind)
    return codes


def _label(work: Work, letters: int) -> str:
    name = work.name if work.kind == "kernel" else work.kind.replace(" ", "\n")
    return "\n".join(
        word if len(word) <= letters else f"{word[: letters - 1]}…" for word in name.split("\n")
    )


def _draw(axes: Axes, works: Sequence[Work], units: int, letters: int) -> None:
    streams = _streams(works)
    for work in works:
        row, (fill, ink) = streams.index(work.stream), _COLOURS[work.kind]
        axes.barh(row, 0.94, 0.86, left=work.start + 0.03, color=fill)
        if letters >= len("device"):
            label, middle = _label(work, letters), work.start + 0.5
            axes.text(middle, row, label, color=ink, size=7.5, ha="center", va="center")
    axes.set_yticks(range(len(streams)), [f"stream {n}" if n else "default" for n in streams])
    axes.set(xlim=(0, units), ylim=(len(streams) - 0.5, -0.5), axisbelow=True)
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
    axes.tick_params(labelsize=8, length=2, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#e8e8e8")


def timeline(runs: Sequence[Work] | Mapping[str, Sequence[Work]]) -> Picture:
    """Draw a `main.timeline` with a row for each stream, or several by title, on one scale.

    In `.data` each has a row for each stream and a column for each unit of time. A cell holds 0 for
    nothing, 1 for a copy to the device, 2 for a kernel, 3 for a copy to the host, and 4 for any
    other copy or fill. A timeline with no title is under "the run".
    """
    titled = runs if isinstance(runs, Mapping) else {"the run": runs}
    data = {title: _codes(title, works) for title, works in titled.items()}
    if not data:
        raise ValueError("there is nothing to draw")
    rows = [len(codes) for codes in data.values()]
    units = max(codes.shape[1] for codes in data.values())
    width = min(max(_MARGIN_INCHES + _UNIT_INCHES * units, _MIN_WIDTH), _MAX_WIDTH)
    height = _ROW_INCHES * sum(rows) + 0.6 * len(rows) + 0.6
    figure = new_figure(width, height, layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08))
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
    letters = int((width - _MARGIN_INCHES) / units / _LETTER_INCHES)
    facts = []
    for axes, (title, works) in zip(panels, titled.items(), strict=True):
        _draw(axes, works, units, letters)
        streams, length = data[title].shape
        facts.append(f"{title}: {length} unit{'s' * (length != 1)}")
        axes.set_title(facts[-1], size=10, loc="left", parse_math=False)
        facts[-1] += f" in {streams} stream{'s' * (streams != 1)}"
    panels[-1].set_xlabel("time, if each copy and launch took one unit", size=8)
    kinds = {work.kind for works in titled.values() for work in works}
    key = [Patch(color=fill, label=kind) for kind, (fill, _) in _COLOURS.items() if kind in kinds]
    figure.legend(handles=key, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return Picture.of(figure, f"Copies and launches on a timeline. For {'; '.join(facts)}.", data)
