"""Forward and backward: what to allocate, and what to run.

x is (M, N, P) and d is (N, P) or (M, P), where P is 1 for real numbers and 2 for complex ones.
"""

from pathlib import Path

from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, dense, workspace

KERNELS = Kernels(Path(__file__).parent, ["scale"])

_PIECE = 32  # no partial sum covers fewer rows, or columns, than this


def _diagonal_shape(x: Tensor, is_left: bool) -> tuple[int, int]:
    rows, columns, parts = x.shape
    if parts not in (1, 2):
        raise ValueError(f"x must have a last axis of 1 or 2, but got shape {tuple(x.shape)}")
    return rows if is_left else columns, parts


def _run(x: Tensor, d: Tensor, y: Tensor, is_left: bool, *for_backward: Tensor | None) -> None:
    other, grad_d, partials = for_backward or (None, None, None)
    d = check_like(d, x, _diagonal_shape(x, is_left))
    others = [t if t is None else dense(t).flatten(-2) for t in (d, y, other, grad_d)]
    options = x.shape[2], is_left, bool(for_backward)
    KERNELS.run("scale", dense(x).flatten(-2), *others, partials, *options)


def allocate_forward(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def forward(x: Tensor, d: Tensor, is_left: bool) -> Tensor:
    y = allocate_forward(x)
    _run(x, d, y, is_left)
    return y


def allocate_backward(
    grad_y: Tensor, d: Tensor, x: Tensor | None, is_left: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients of x and d, unwritten. Without x, the second is an empty tensor."""
    shape = 0 if x is None else _diagonal_shape(grad_y, is_left)
    return allocate_forward(grad_y), grad_y.new_empty(shape)


def backward(grad_y: Tensor, d: Tensor, x: Tensor | None, is_left: bool) -> tuple[Tensor, Tensor]:
    grad_x, grad_d = allocate_backward(grad_y, d, x, is_left)
    if x is None:
        _run(grad_y, d, grad_x, is_left, None, None, None)
    else:
        pieces = -(-(grad_y.shape[1] * grad_y.shape[2] if is_left else grad_y.shape[0]) // _PIECE)
        partials = workspace(grad_d, pieces, grad_d.numel())
        _run(grad_y, d, grad_x, is_left, check_like(x, grad_y), grad_d, partials)
    return grad_x, grad_d
