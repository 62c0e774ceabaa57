"""Text drawn as outlines. A figure holds hundreds of numbers, and `Axes.text` is slow for each."""

import math
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

_DIGIT_HEIGHT = 0.73  # of the font's size


@lru_cache(maxsize=4096)
def _outline(text: str) -> tuple[Path, float]:
    """Return the text at size 1 and centred on the origin, and its width."""
    path = TextPath((0, 0), text.replace("$", r"\$"), size=1)
    xs = np.asarray(path.vertices)[np.asarray(path.codes) != Path.CLOSEPOLY, 0]
    centring = Affine2D().translate(-(min(xs) + max(xs)) / 2, -_DIGIT_HEIGHT / 2)
    return centring.transform_path(path), max(xs) - min(xs)


def width_in_inches(text: str, points: float) -> float:
    return _outline(text)[1] * points / 72 if text.strip() else 0


class Lettering:
    """Collects text for axes whose y runs downwards, and whose unit is `inches` long."""

    def __init__(self, inches: float) -> None:
        self._units_per_point = 1 / (72 * inches)
        self._paths: list[Path] = []
        self._colours: list[str] = []

    def write(
        self,
        centre: tuple[float, float],
        text: str,
        points: float,
        colour: str,
        widest: float = math.inf,
        upwards: bool = False,
    ) -> None:
        if not text.strip():
            return
        path, width = _outline(text)
        size = min(points * self._units_per_point, widest / width)
        turn = -1j if upwards else 1
        across, down = size * turn, size * turn * -1j
        matrix = [[across.real, across.imag], [down.real, down.imag]]
        self._paths.append(Path(np.asarray(path.vertices) @ matrix + centre, path.codes))
        self._colours.append(colour)

    def draw(self, axes: Axes) -> None:
        letters = PathCollection(self._paths, facecolors=self._colours, linewidths=0, zorder=5)
        letters.set_snap(False)
        axes.add_collection(letters, autolim=False)
