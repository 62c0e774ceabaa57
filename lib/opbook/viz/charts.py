"""Figures for data too large to print: images and curves."""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opbook.viz.panels import as_plane, span
from opbook.viz.picture import BLUE, GREEN, ORANGE, VERMILION, Picture, new_figure


def images(planes: Mapping[str, Tensor], caption: str = "", same_scale: bool = False) -> Picture:
    """Draw planes of any size by title, four to a row. One with a negative value diverges at 0."""
    data = {title: as_plane(title, tensor) for title, tensor in planes.items()}
    if not data:
        raise ValueError("there is nothing to draw")
    across, down = min(4, len(data)), math.ceil(len(data) / 4)
    figure = new_figure(
        max(min(3 * across, 9.6), 0.075 * len(caption)), 2.1 * down + 0.3, layout="constrained"
    )
    for index, (title, plane) in enumerate(data.items()):
        axes = figure.add_subplot(down, across, index + 1)
        low, high = span(*data.values()) if same_scale else span(plane)
        reach = max(-low, high) or 1
        low, colours = (-reach, "RdBu_r") if low < 0 else (0, "viridis")
        image = axes.imshow(plane.numpy(), colours, vmin=low, vmax=reach, interpolation="nearest")
        figure.colorbar(image, shrink=0.75).ax.tick_params(labelsize=7)
        axes.set_title(title, size=10, parse_math=False)
        axes.set_xlabel("column", size=7.5)
        axes.set_ylabel("row", size=7.5)
        axes.tick_params(labelsize=7, length=2)
        axes.locator_params(integer=True, nbins=4)
    figure.supxlabel(caption, size=9, color="#444444", parse_math=False)
    return Picture.of(figure, f"Images of {'; '.join(data)}. {caption}".strip(), data)


def curves(
    x: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    x_label: str,
    y_label: str,
    show_last: bool = False,
) -> Picture:
    """Draw each named series over `x`. With `show_last` the legend gives its last value."""
    figure = new_figure(7.5, 3, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    styles = itertools.cycle(zip((BLUE, VERMILION, GREEN, ORANGE), "os^D", strict=True))
    for (name, values), (colour, marker) in zip(lines.items(), styles, strict=False):
        label = f"{name}: {values[-1]:.3g}" if show_last else name
        axes.plot(x, values, color=colour, marker=marker, ms=4, label=label)
    axes.locator_params(axis="x", integer=all(isinstance(value, int) for value in x))
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    figure.legend(loc="outside right center", frameon=False)
    data = {name: torch.tensor(values) for name, values in lines.items()}
    return Picture.of(figure, f"{y_label} against {x_label}, for {' and '.join(lines)}.", data)
