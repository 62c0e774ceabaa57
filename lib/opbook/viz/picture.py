"""A finished figure: its pixels, its alt text and the data behind it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
INK, FAINT = "#1a1a1a", "#666666"

#: Left, top, right and bottom, as fractions of a figure.
Box = tuple[float, float, float, float]

_SCREEN_DPI = 96
_SHARPNESS = 1.5  # pixels drawn for each one shown


def new_figure(width: float, height: float, **options: Any) -> Figure:
    """Return a figure that pyplot knows nothing of, so that none pile up. Sizes are in inches."""
    return Figure((width, height), dpi=_SCREEN_DPI * _SHARPNESS, facecolor="white", **options)


def _encoded(image: Image.Image, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), "png", **options)
    return file.getvalue()


def _in_256_colours(image: Image.Image) -> Image.Image:
    """Pillow's own methods either shift the hue of a pale cell, or put bands into a colour bar."""
    codes = np.asarray(image.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
    used, counts = np.unique(codes, return_counts=True)
    colours = np.stack([used & 255, used >> 8 & 255, used >> 16]).astype(np.float32)
    errors, entries = np.full(len(used), 1e6), np.zeros(len(used), np.uint8)
    palette: list[int] = []
    for entry in range(min(256, len(used))):
        worst = colours[:, np.argmax(errors * counts)]  # so large areas come out exact
        distances = np.square(colours - worst[:, None]).sum(0)
        entries[distances < errors], errors = entry, np.minimum(distances, errors)
        palette += map(int, worst)
    entry_of = np.zeros(2**24, np.uint8)
    entry_of[used] = entries
    result = Image.fromarray(entry_of[codes])
    result.putpalette(palette)
    return result


@dataclass(frozen=True, repr=False, eq=False)
class Picture:
    """What the figure functions return."""

    _pixels: Image.Image
    alt: str
    #: The tensor behind each panel, by its title. Tests cannot compare pixels, so assert on these.
    data: dict[str, Tensor]
    width: int
    #: The pieces that an explorer may wrap onto several lines, and the caption that they leave out.
    _pieces: tuple[Box, ...] = ()
    _caption: str = ""

    @classmethod
    def of(cls, figure: Figure, alt: str, data: dict[str, Tensor]) -> "Picture":
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        image = Image.frombuffer("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba()))
        return cls(image.convert("RGB"), alt, data, round(image.width / _SHARPNESS))

    @cached_property
    def png(self) -> bytes:
        """The figure as a PNG file's contents."""
        # A palette makes the file a third of the size, and notebooks store their figures.
        return _encoded(_in_256_colours(self._pixels))

    def _in_pieces(self) -> Iterator[tuple[bytes, int]]:
        """Yield each piece as a PNG, with its width on the screen."""
        width, height = self._pixels.size
        for left, top, right, bottom in self._pieces or [(0, 0, 1, 1)]:
            piece = self._pixels.crop((left * width, top * height, right * width, bottom * height))
            # A widget's picture is never stored, so speed counts for more than size.
            yield _encoded(piece, compress_level=1), round(piece.width / _SHARPNESS)

    def save(self, path: str | Path) -> None:
        """Write the figure as a PNG file."""
        Path(path).write_bytes(self.png)

    def __repr__(self) -> str:
        return f"<Figure: {self.alt}>"

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.png, {"width": self.width, "alt": self.alt}
