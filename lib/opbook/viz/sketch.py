"""Boxes, lines and words on a blank sheet, for figures that are not grids of numbers."""

from dataclasses import replace

from matplotlib.collections import LineCollection, PolyCollection
from torch import Tensor

from opbook.viz.lettering import Lettering, width_in_inches
from opbook.viz.panels import Point
from opbook.viz.picture import INK, Picture, new_figure


class Sketch:
    """`width` by `height` units of `inches` each, with y running downwards."""

    def __init__(self, width: float, height: float, inches: float) -> None:
        self.width, self._height, self._inches = width, height, inches
        self._letters = Lettering(inches)
        self._boxes: list[tuple[list[Point], str, str, float]] = []
        self._lines: list[tuple[list[Point], str]] = []

    def box(
        self, centre: Point, size: Point, fill: str, text: str = "", edge: str | None = None
    ) -> None:
        (x, y), across, down = centre, size[0] / 2, size[1] / 2
        corners = [(x - across, y - down), (x + across, y - down)]
        corners += [(x + across, y + down), (x - across, y + down)]
        self._boxes.append((corners, fill, edge or "#c8c8c8", 1.5 if edge else 0.4))
        self._letters.write(centre, text, 8.5, INK, widest=0.8 * size[0])

    def line(self, start: Point, end: Point, colour: str) -> None:
        self._lines.append(([start, end], colour))

    def write(self, centre: Point, text: str, points: float = 9, colour: str = INK) -> None:
        """Write centred text, moved sideways as far as it takes to stay on the sheet."""
        half = min(width_in_inches(text, points) / self._inches, self.width - 0.4) / 2
        x = min(max(centre[0], half + 0.2), self.width - half - 0.2)
        self._letters.write((x, centre[1]), text, points, colour, widest=self.width - 0.4)

    def finish(self, alt: str, data: dict[str, Tensor], caption: str = "") -> Picture:
        self.write((self.width / 2, self._height - 0.7), caption, 9, "#444444")
        figure = new_figure(self.width * self._inches, self._height * self._inches)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self._height, 0))
        axes.set_axis_off()
        corners, fills, edges, widths = zip(*self._boxes, strict=True)
        axes.add_collection(PolyCollection(corners, facecolors=fills, edgecolors=edges, lw=widths))
        if self._lines:
            ends, colours = zip(*self._lines, strict=True)
            axes.add_collection(LineCollection(ends, colors=colours, linewidths=0.9))
        self._letters.draw(axes)
        above_caption = (0, 0, 1, 1 - 1.2 * bool(caption) / self._height)
        return replace(Picture.of(figure, alt, data), _pieces=(above_caption,), _caption=caption)
