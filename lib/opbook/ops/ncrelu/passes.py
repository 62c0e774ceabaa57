"""Forward and backward: what to allocate, and what to run."""

from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._native import NativeKernels, empty_like, fitted, layout_of

KERNELS = NativeKernels(Path(__file__).parent)


def _run(entry: str, *tensors: Tensor) -> None:
    # Outputs of a higher rank are contiguous, so only an input can be copied.
    KERNELS.run(entry, tensors[0].device, [t.flatten(3) if t.dim() > 4 else t for t in tensors])


def _doubled(x: Tensor) -> tuple[int, ...]:
    return x.shape[0], 2 * x.shape[1], *x.shape[2:]


def allocate_forward(x: Tensor) -> Tensor:
    return torch.empty(_doubled(x), dtype=x.dtype, device=x.device, memory_format=layout_of(x))


def forward(x: Tensor) -> Tensor:
    y = allocate_forward(x)
    _run("forward", x, *y.tensor_split(2, 1))
    return y


def backward(grad_y: Tensor, x: Tensor) -> Tensor:
    grad_x = empty_like(x)
    _run("backward", x, *fitted(grad_y, x, _doubled(x)).tensor_split(2, 1), grad_x)
    return grad_x
