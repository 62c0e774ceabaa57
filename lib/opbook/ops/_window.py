"""The geometry of a sliding window, which im2col, col2im and convolution share."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opbook.ops import _checks

Pair = int | Sequence[int]

_LARGEST = 2**31 - 1  # so that a product of two fits in 64 bits


def pair(name: str, value: Pair, minimum: int) -> tuple[int, int]:
    """Return an int, or (height, width), as the latter."""
    if type(value) is int and minimum <= value <= _LARGEST:  # the usual case, and the quicker
        return value, value
    both = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(both) != 2 or not all(map(_checks.is_integer, both)):
        raise TypeError(f"{name} must be an int or a pair of ints, but got {value!r}")
    if not all(minimum <= number <= _LARGEST for number in both):
        raise ValueError(f"{name} must lie between {minimum} and 2**31 - 1, but got {value!r}")
    return int(both[0]), int(both[1])


def options_of(kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> list[int]:
    """Return a window as an operator's argument, and as `Window` in include/opbook/common.h."""
    k, s = pair("kernel_size", kernel_size, 1), pair("stride", stride, 1)
    p, d = pair("padding", padding, 0), pair("dilation", dilation, 1)
    return [k[0], s[0], p[0], d[0], k[1], s[1], p[1], d[1]]


def places(window: Sequence[int], height: int, width: int) -> tuple[int, int]:
    """Return how many places a window, as `options_of` gives it, has down an image and across."""
    kh, sh, ph, dh, kw, sw, pw, dw = window
    # `torch.ops.opbook` can be called without an operator's checks.
    if min(kh, sh, dh, kw, sw, dw) < 1 or ph < 0 or pw < 0 or max(window) > _LARGEST:
        Window.from_options(window)
    down, across = height + 2 * ph - dh * (kh - 1) - 1, width + 2 * pw - dw * (kw - 1) - 1
    if down < 0 or across < 0:
        padded, spare = (height + 2 * ph, down) if down < 0 else (width + 2 * pw, across)
        raise ValueError(
            f"the kernel must fit in the padded image, but it reaches over {padded - spare} "
            f"cells of {padded}, for an image of {(height, width)}"
        )
    return down // sh + 1, across // sw + 1


class Axis(NamedTuple):
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


class Window(NamedTuple):
    rows: Axis
    columns: Axis

    @staticmethod
    def of(kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> "Window":
        options = options_of(kernel_size, stride, padding, dilation)
        return Window(Axis(*options[:4]), Axis(*options[4:]))

    @staticmethod
    def from_options(options: Sequence[int]) -> "Window":
        return Window.of(*zip(options[:4], options[4:], strict=True))

    @property
    def options(self) -> list[int]:
        return [*self.rows, *self.columns]

    @property
    def kernel_size(self) -> tuple[int, int]:
        return self.rows.kernel, self.columns.kernel

    def output_size(self, size: Sequence[int]) -> tuple[int, int]:
        """Return how many places the window has on an image of this (height, width)."""
        return places(self.options, *size)

    def smallest_image(self, output_size: Sequence[int]) -> tuple[int, int]:
        height, width = (
            (count - 1) * axis.stride - 2 * axis.padding + axis.reach
            for axis, count in zip(self, output_size, strict=True)
        )
        return height, width

    @property
    def padding(self) -> tuple[int, int, int, int]:
        """As `F.pad` takes it."""
        return self.columns.padding, self.columns.padding, self.rows.padding, self.rows.padding

    def slices(self, output_size: Sequence[int]) -> Iterator[tuple[slice, ...]]:
        """Yield, for each tap in reading order, the part of the padded image that it reads."""
        for tap in range(math.prod(self.kernel_size)):
            steps = zip(self, divmod(tap, self.columns.kernel), output_size, strict=True)
            yield tuple(
                slice(at * a.dilation, at * a.dilation + (count - 1) * a.stride + 1, a.stride)
                for a, at, count in steps
            )
