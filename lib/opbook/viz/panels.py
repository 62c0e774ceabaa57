"""Small grids of numbers, side by side, with arrows and marks. Most figures are made of these."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from torch import Tensor

from opbook.viz.lettering import Lettering, width_in_inches
from opbook.viz.picture import FAINT, INK, Picture, new_figure

Cell = tuple[int, int]
Point = tuple[float, float]
Colour = tuple[float, float, float]

_LONGEST_SIDE = 16  # past this the numbers do not fit, and `images` is the figure to use
_PAGE_INCHES, _CELL_INCHES = 9.6, 0.5
_KEY_INCHES = 0.8, 0.3  # of one swatch
# In cells: a cell's half width, and the room left of and above a grid for its labels.
_HALF, _LEFT, _TOP = 0.385, 1.0, 1.65
_REGION_FILL, _EMPTY_FILL = "#FBDD9D", "#F1F1F1"


@dataclass(frozen=True)
class Panel:
    title: str
    values: Tensor
    #: `value` is blue, or brown below 0. `gradient` is red and blue. `shape` shows the region.
    kind: Literal["value", "gradient", "shape"] = "value"
    region: Collection[Cell] = ()
    #: Each is from a cell to a cell.
    arrows: Sequence[tuple[Cell, Cell]] = ()
    #: The cell that the figure is about.
    frame: Cell | None = None
    #: Text that stands in place of a cell's value.
    labels: Mapping[Cell, str] = field(default_factory=dict)
    #: Cells to leave empty, because they are not computed yet.
    hidden: Collection[Cell] = ()
    #: The values that the ends of the colour scale stand for, if not the panel's own.
    scale: tuple[float, float] | None = None
    #: Colours that stand in place of the scale's.
    fills: Mapping[Cell, str] = field(default_factory=dict)
    #: What each row is called, if not its number.
    row_names: Sequence[object] = ()
    #: What a row is, and what a column is.
    axis_names: tuple[str, str] = ("row", "column")


def as_plane(name: str, tensor: Tensor) -> Tensor:
    """Return a single plane, such as (1, 1, H, W), as an (H, W) tensor of float64 on the CPU."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(tensor).__name__}")
    if tensor.dim() < 2 or tensor.numel() == 0 or tensor.shape[:-2].numel() != 1:
        raise ValueError(f"{name} must be one plane, but got shape {tuple(tensor.shape)}")
    return tensor.detach().to("cpu", torch.float64).reshape(tensor.shape[-2:])


def as_small_plane(name: str, tensor: Tensor) -> Tensor:
    plane = as_plane(name, tensor)
    if max(plane.shape) > _LONGEST_SIDE:
        raise ValueError(
            f"{name} must be at most {_LONGEST_SIDE}×{_LONGEST_SIDE} to print its values, but got "
            f"shape {tuple(tensor.shape)}: use viz.images"
        )
    return plane


def number(value: float) -> str:
    """Write a value in about four characters."""
    if abs(value) < 1e-12:
        return "0"
    if not math.isfinite(value):
        text = str(value)
    elif abs(value) >= 1e4 or abs(value) < 0.005:
        text = f"{value:.0e}".replace("e+0", "e").replace("e-0", "e-").replace("+", "")
    else:
        digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2
        text = f"{round(value, digits):g}"
        text = text.replace("0.", ".") if abs(value) < 1 else text
    return text.replace("-", "−")


def span(*tensors: Tensor) -> tuple[float, float]:
    """Return the range that holds zero and every finite value."""
    values = torch.cat([torch.zeros(1), *(t[t.isfinite()].flatten() for t in tensors)])
    return values.min().item(), values.max().item()


def is_comparison(titles: Collection[str]) -> bool:
    """On scales of their own, a right and a wrong result could look alike."""
    return "expected" in titles and "got" in titles


# Looked up once, since each lookup makes a copy that has to compute its table again.
_DIVERGING, _BROWNS, _BLUES = (colormaps[name] for name in ("RdBu_r", "BrBG", "Blues"))


def _fill(panel: Panel, cell: Cell, value: float, scale: tuple[float, float]) -> Colour:
    if cell in panel.fills:
        return to_rgb(panel.fills[cell])
    if panel.kind == "shape" or cell in panel.hidden or not math.isfinite(value):
        return to_rgb(_REGION_FILL if cell in panel.region else _EMPTY_FILL)
    low, high = scale
    if panel.kind == "gradient":
        # The square root keeps a small gradient visible beside a large one.
        strength = math.copysign(math.sqrt(abs(value) / (max(-low, high) or 1)), value)
        return to_rgb(_DIVERGING(0.5 + 0.38 * strength))
    if low < 0:  # white for zero, and brown below it
        share = value / max(-low, high)
        if share < 0:
            return to_rgb(_BROWNS(0.47 + 0.27 * share))
        low, high = 0, max(-low, high)
    return to_rgb(_BLUES(0.05 + 0.5 * max(0, (value - low) / (high - low or 1))))


def _square(centre: Point, half: float) -> list[Point]:
    x, y = centre
    return [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)]


def _arrow(start: Point, end: Point) -> list[Point]:
    """The outline of a short arrow across the gap between two cells."""
    middle = complex(start[0] + end[0], start[1] + end[1]) / 2
    along = complex(end[0] - start[0], end[1] - start[1])
    side = [0.175, -0.03 + 0.125j, -0.03 + 0.035j, -0.175 + 0.035j]
    outline = side + [point.conjugate() for point in side[:0:-1]]
    points = [middle + along / abs(along) * point for point in outline]
    return [(point.real, point.imag) for point in points]


def _draw(
    axes: Axes, letters: Lettering, panel: Panel, origin: Point, inches: float, axis_names: bool
) -> None:
    rows, columns = panel.values.shape
    write = letters.write
    # Small cells get small text, and a number keeps clear of the arrows on either side of it.
    font, title_font = min(11, 26 * inches), min(11, 33 * inches)
    widest = 0.53 if panel.arrows else 0.6

    def at(row: float, column: float) -> Point:
        return origin[0] + column, origin[1] + row

    scale = panel.scale or span(panel.values)
    cells = [(row, column) for row in range(rows) for column in range(columns)]
    values = panel.values.flatten().tolist()
    fills = [_fill(panel, cell, value, scale) for cell, value in zip(cells, values, strict=True)]
    if panel.kind != "shape":  # a band of colour behind the cells joins them into one shape
        backdrop = [_square(at(*cell), 0.505) for cell in panel.region]
        axes.add_collection(PolyCollection(backdrop, facecolors="#F6C15B", linewidths=0))
    squares = [_square(at(*cell), _HALF) for cell in cells]
    axes.add_collection(PolyCollection(squares, facecolors=fills, edgecolors="#d0d0d0", lw=0.4))
    for cell, value, (red, green, blue) in zip(cells, values, fills, strict=True):
        is_blank = panel.kind == "shape" or cell in panel.hidden
        if text := panel.labels.get(cell, "" if is_blank else number(value)):
            colour = "white" if 0.3 * red + 0.59 * green + 0.11 * blue < 0.47 else INK
            colour = "#8c8c8c" if text == "0" and panel.kind == "gradient" else colour
            write(at(*cell), text, font, colour, widest)

    if panel.frame:
        frame = [_square(at(*panel.frame), _HALF)]
        axes.add_collection(PolyCollection(frame, facecolors="none", edgecolors=INK, lw=2.2))
    arrows = [_arrow(at(*start), at(*end)) for start, end in panel.arrows]
    axes.add_collection(
        PolyCollection(arrows, facecolors=INK, edgecolors="white", lw=0.4, zorder=4)
    )

    write(
        at(-1.5 if axis_names else -1.25, (columns - 1) / 2),
        panel.title,
        title_font,
        INK,
        widest=max(columns, 3) + 0.4,
    )
    for row in range(rows):
        write(at(row, -0.72), str((panel.row_names or range(rows))[row]), 7, FAINT, widest=0.6)
    for column in range(columns):
        write(at(-0.7, column), str(column), 7, FAINT)
    if axis_names and not panel.row_names:
        write(at((rows - 1) / 2, -1.1), panel.axis_names[0], 7.5, FAINT, upwards=True)
        write(at(-1.03, (columns - 1) / 2), panel.axis_names[1], 7.5, FAINT)


def _draw_key(
    axes: Axes, letters: Lettering, key: Mapping[str, str], centre: Point, inches: float
) -> None:
    """Draw a row of swatches, each with its meaning written on it."""
    pitch, half_height = _KEY_INCHES[0] / inches, 0.36 * _KEY_INCHES[1] / inches
    swatches, y = [], centre[1]
    for index, label in enumerate(key):
        x = centre[0] + (index - (len(key) - 1) / 2) * pitch
        square = _square((0, 0), 1)
        swatches.append([(x + 0.47 * pitch * a, y + half_height * b) for a, b in square])
        letters.write((x, y), label, 8.5, INK, widest=0.86 * pitch)
    axes.add_collection(PolyCollection(swatches, facecolors=list(key.values()), linewidths=0))


def draw(
    panels: Sequence[Panel],
    alt: str,
    caption: str = "",
    per_row: int = 4,
    key: Mapping[str, str] | None = None,
    cell_inches: float = _CELL_INCHES,
) -> Picture:
    """Lay the panels out in rows, with the `key` of colours and the caption's lines below."""
    if not panels:
        raise ValueError("there is nothing to draw")
    across, down = min(per_row, len(panels)), math.ceil(len(panels) / per_row)
    widths = [panel.values.shape[1] for panel in panels]
    least = min(max(*widths, 2), 5)  # a narrow panel still needs room for its title
    pitches = [max(least, *widths[column::across]) + _LEFT for column in range(across)]
    pitch_y = max(panel.values.shape[0] for panel in panels) + _TOP
    inches = min(cell_inches, _CELL_INCHES if down == 1 else 0.36, _PAGE_INCHES / sum(pitches))
    lines = caption.splitlines()
    grids_width = sum(pitches) + 0.2
    key_width = len(key or ()) * _KEY_INCHES[0] / inches
    key_height = bool(key) * _KEY_INCHES[1] / inches
    width = max(grids_width, key_width, *(width_in_inches(s, 9) / inches + 0.5 for s in lines))
    height = down * pitch_y + key_height + (0.1 + 0.2 * len(lines)) / inches

    figure = new_figure(width * inches, height * inches)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    letters = Lettering(inches)
    boxes = []
    for index, panel in enumerate(panels):
        left = (width - grids_width) / 2 + sum(pitches[: index % across])
        top, pitch = index // across * pitch_y, pitches[index % across]
        margin = (pitch - _LEFT - widths[index]) / 2  # centres a narrow panel
        origin = (left + _LEFT + 0.4 + margin, top + _TOP + 0.3)
        _draw(axes, letters, panel, origin, inches, axis_names=down == 1 and inches > 0.33)
        boxes.append((left + 0.1, top, left + 0.1 + pitch, top + pitch_y))
    below = down * pitch_y + key_height
    if key:
        _draw_key(axes, letters, key, (width / 2, below - key_height / 2), inches)
        boxes.append(((width - key_width) / 2, below - key_height, (width + key_width) / 2, below))
    for index, line in enumerate(lines):
        letters.write((width / 2, below + (0.13 + 0.2 * index) / inches), line, 9, "#444444")
    letters.draw(axes)
    pieces = tuple((a / width, b / height, c / width, d / height) for a, b, c, d in boxes)
    picture = Picture.of(figure, alt, {panel.title: panel.values for panel in panels})
    return replace(picture, _pieces=pieces, _caption=caption)


def grids(
    values: Mapping[str, Tensor] | None = None,
    gradients: Mapping[str, Tensor] | None = None,
    caption: str = "",
    same_scale: bool = False,
    axes: tuple[str, str] = ("row", "column"),
) -> Picture:
    """Draw small planes by title: `values` shaded in blue, then `gradients` diverging around 0.

    `axes` says what a row is, and what a column is. `values` share one scale with `same_scale`, and
    whenever two of them are called `expected` and `got`.
    """
    panels = [Panel(title, as_small_plane(title, t)) for title, t in (values or {}).items()]
    if same_scale or is_comparison(values or {}):
        scale = span(*(panel.values for panel in panels))
        panels = [replace(panel, scale=scale) for panel in panels]
    planes = {title: as_small_plane(title, t) for title, t in (gradients or {}).items()}
    scale = span(*planes.values())  # one scale, so that equal gradients look equal
    panels += [Panel(title, plane, "gradient", scale=scale) for title, plane in planes.items()]
    panels = [replace(panel, axis_names=axes) for panel in panels]
    titles = "; ".join(panel.title for panel in panels)
    per_row = 3 if len(panels) in (5, 6) else 4
    return draw(panels, f"Grids of {titles}. {caption}".strip(), caption, per_row)
