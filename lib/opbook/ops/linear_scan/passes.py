"""Forward and backward: what to allocate, and what to run."""

from pathlib import Path

from torch import Tensor

from opbook.ops._native import NativeKernels, fitted

KERNELS = NativeKernels(Path(__file__).parent)


def _start(h0: Tensor | None, like: Tensor) -> Tensor | None:
    return None if h0 is None else fitted(h0, like, like.shape[:2])[..., None]


def allocate_forward(f: Tensor, *_: object) -> Tensor:
    batch, channels, length = f.shape
    return f.new_empty(batch, channels, length)


def forward(f: Tensor, z: Tensor, h0: Tensor | None, reverse: bool) -> Tensor:
    h = allocate_forward(f)
    tensors = [f, fitted(z, f), _start(h0, f), h, None, None]
    KERNELS.run("run", f.device, tensors, [reverse, False])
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
    tensors = [f, fitted(grad_h, f), _start(h0, f), grad_z, fitted(h, f), grad_f]
    KERNELS.run("run", f.device, tensors, [not reverse, True])
    if h0 is None or f.shape[2] == 0:
        return grad_f, grad_z, grad_h0.zero_()
    first = -1 if reverse else 0
    return grad_f, grad_z, grad_h0.copy_(f[..., first]).mul_(grad_z[..., first])
