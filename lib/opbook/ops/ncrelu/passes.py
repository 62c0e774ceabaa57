"""Forward and backward: what to allocate, and what to run."""

from pathlib import Path

from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import as_image, check_like, empty_image, empty_like, turned_like

KERNELS = Kernels(Path(__file__).parent, ["forward", "backward"])


def _doubled(x: Tensor) -> tuple[int, ...]:
    batch, channels, *rest = x.shape
    return batch, 2 * channels, *rest


def allocate_forward(x: Tensor) -> Tensor:
    return empty_image(x, _doubled(x))


def forward(x: Tensor) -> Tensor:
    y = allocate_forward(x)
    KERNELS.run("forward", as_image(x), as_image(y))
    return y


def backward(grad_y: Tensor, x: Tensor) -> Tensor:
    grad_x, grad_y = empty_like(x), turned_like(check_like(grad_y, x, _doubled(x)), x)
    KERNELS.run("backward", as_image(x), as_image(grad_y), as_image(grad_x))
    return grad_x
