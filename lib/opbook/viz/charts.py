"""Figures for data too large to print: images and curves."""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from opbook.viz.panels import as_plane, is_comparison, span
from opbook.viz.picture import BLUE, GREEN, ORANGE, VERMILION, Picture, new_figure

_MAX_TICKS, _MAX_MARKERS = 12, 20


def _layout() -> ConstrainedLayoutEngine:
    """Matplotlib's own margins leave titles and labels touching the edge."""
    return ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08)


def images(planes: Mapping[str, Tensor], caption: str = "", same_scale: bool = False) -> Picture:
    """Draw planes of any size by title, four to a row. One with a negative value diverges at 0."""
    data = {title: as_plane(title, tensor) for title, tensor in planes.items()}
    if not data:
        raise ValueError("there is nothing to draw")
    across, down = min(4, len(data)), math.ceil(len(data) / 4)
    width = max(min(3 * across, 9.6), 0.075 * len(caption))
    figure = new_figure(width, 2.1 * down + (0.65 if caption else 0.3), layout=_layout())
    for index, (title, plane) in enumerate(data.items()):
        axes = figure.add_subplot(down, across, index + 1)
        low, high = span(*data.values()) if same_scale or is_comparison(data) else span(plane)
        reach = max(-low, high) or 1
        low, colours = (-reach, "RdBu_r") if low < 0 else (0, "viridis")
        image = axes.imshow(plane.numpy(), colours, vmin=low, vmax=reach, interpolation="nearest")
        bar = axes.inset_axes((1.04, 0, 0.05, 1))  # as tall as the image, whatever its shape
        figure.colorbar(image, bar, ticks=MaxNLocator(4, steps=[1, 2, 5, 10]))
        bar.tick_params(labelsize=7, length=2)
        axes.set_title(title, size=10, parse_math=False)
        axes.set_xlabel("column", size=7.5)
        if index % across == 0:  # elsewhere it would read as the label of a colour bar
            axes.set_ylabel("row", size=7.5)
        axes.tick_params(labelsize=7, length=2)
        axes.locator_params(integer=True, nbins=4)
    figure.supxlabel(caption, size=9, color="#444444", parse_math=False)
    return Picture.of(figure, f"Images of {'; '.join(data)}. {caption}".strip(), data)


def curves(
    x: Sequence[float] | Sequence[str],
    lines: Mapping[str, Sequence[float]],
    x_label: str,
    y_label: str,
    show_last: bool = False,
) -> Picture:
    """Draw each named series over `x`, which is numbers or evenly spaced names.

    With `show_last` the legend gives each series' last value.
    """
    figure = new_figure(7.5, 3, layout=_layout())
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    styles = itertools.cycle(zip((BLUE, VERMILION, GREEN, ORANGE), "os^D", strict=True))
    every = max(math.ceil(len(x) / _MAX_MARKERS), 1)
    for (name, values), (colour, marker) in zip(lines.items(), styles, strict=False):
        label = f"{name}: {values[-1]:.3g}" if show_last else name
        axes.plot(x, values, color=colour, marker=marker, ms=4, markevery=every, label=label)
    if len(x) <= _MAX_TICKS:
        axes.set_xticks(x)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    figure.legend(loc="outside right center", frameon=False)
    data = {name: torch.tensor(values) for name, values in lines.items()}
    return Picture.of(figure, f"{y_label} against {x_label}, for {' and '.join(lines)}.", data)
