"""Forward and backward: what to allocate, and what to run."""

from pathlib import Path

from torch import Tensor

from opbook.ops._native import Kernels
from opbook.ops._tensors import check_like, dense, runs_cuda, workspace

KERNELS = Kernels(Path(__file__).parent, ["forward", "backward"])

_WARPS_TO_FILL_A_GPU = 4096


def _start(h0: Tensor | None, like: Tensor) -> Tensor | None:
    return None if h0 is None else dense(check_like(h0, like, like.shape[:2]))


def _totals(f: Tensor) -> Tensor | None:
    """Return room for a gate and a sum for each segment of a row."""
    return workspace(f, _WARPS_TO_FILL_A_GPU, 2) if runs_cuda(f) else None


def allocate_forward(f: Tensor, *_: object) -> Tensor:
    batch, channels, length = f.shape
    return f.new_empty(batch, channels, length)


def forward(f: Tensor, z: Tensor, h0: Tensor | None, reverse: bool) -> Tensor:
    h = allocate_forward(f)
    KERNELS.run("forward", dense(f), dense(check_like(z, f)), _start(h0, f), h, _totals(f), reverse)
    return h


def allocate_backward(
    grad_h: Tensor, f: Tensor, h: Tensor, h0: Tensor | None, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    channels = 0 if h0 is None else f.shape[1]
    return allocate_forward(f), allocate_forward(f), f.new_empty(f.shape[0], channels)


def backward(
    grad_h: Tensor, f: Tensor, h: Tensor, h0: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of f, z and h0. With no h0, the last is empty."""
    grad_f, grad_z, grad_h0 = allocate_backward(grad_h, f, h, h0)
    inputs = dense(f), dense(check_like(grad_h, f)), _start(h0, f), dense(check_like(h, f))
    KERNELS.run("backward", *inputs, grad_f, grad_z, grad_h0, _totals(f), reverse)
    return grad_f, grad_z, grad_h0 if f.shape[2] else grad_h0.zero_()
