"""The two directions, each the other's backward: what to allocate, and what to run."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, turned_like
from opbook.ops._window import places

KERNELS = Kernels(Path(__file__).parent, ["im2col", "col2im"])


def _columns_shape(image: Tensor, options: Sequence[int]) -> tuple[int, ...]:
    batch, channels, height, width = image.shape
    return batch, channels, options[0], options[4], *places(options, height, width)


def _run(entry: str, image: Tensor, columns: Tensor, options: Sequence[int]) -> None:
    # The columns that are written are contiguous, so only those that are read can be copied.
    KERNELS.run(entry, image, columns.flatten(2, 3).flatten(0, 1), options)


def allocate_columns(x: Tensor, window: Sequence[int]) -> Tensor:
    return x.new_empty(_columns_shape(x, window))


def im2col(x: Tensor, window: Sequence[int]) -> Tensor:
    columns = allocate_columns(x, window)
    _run("im2col", turned_like(x, columns), columns, window)
    return columns


def allocate_image(columns: Tensor, window: Sequence[int], size: Sequence[int]) -> Tensor:
    return columns.new_empty(*columns.shape[:2], *size)


def col2im(columns: Tensor, window: Sequence[int], size: Sequence[int]) -> Tensor:
    image = allocate_image(columns, window, size)
    _run("col2im", image, check_like(columns, image, _columns_shape(image, window)), window)
    return image
