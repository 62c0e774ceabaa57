"""Forward and backward: what to allocate, and what to run."""

from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import NativeKernels, empty_like, layout_of

KERNELS = NativeKernels(Path(__file__).parent)


def _run(entry: str, *tensors: Tensor) -> None:
    # Outputs of a higher rank are contiguous, so only an input can be copied.
    KERNELS.run(entry, tensors[0].device, [t.flatten(3) if t.dim() > 4 else t for t in tensors])


def allocate_forward(x: Tensor) -> Tensor:
    shape = (x.shape[0], 2 * x.shape[1], *x.shape[2:])
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout_of(x))


def forward(x: Tensor) -> Tensor:
    y = allocate_forward(x)
    _run("forward", x, y[:, : x.shape[1]], y[:, x.shape[1] :])
    return y


def backward(grad_y: Tensor, x: Tensor) -> Tensor:
    grad_x = empty_like(x)
    _run("backward", x, grad_y[:, : x.shape[1]], grad_y[:, x.shape[1] :], grad_x)
    return grad_x
