"""What the operators do to tensors on the way to a kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opbook.ops._backend import current_backend


def runs_cuda(tensor: Tensor) -> bool:
    """Whether this tensor goes to `cuda.cu`, on a GPU or in the simulator."""
    return tensor.is_cuda or current_backend() == "sim"


def check_like(
    tensor: Tensor,
    like: Tensor,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Return `tensor` if it has `like`'s shape and dtype, or those given.

    Kernels trust their sizes, and `torch.ops.opbook` can be called without an operator's checks.
    """
    shape, dtype = like.shape if shape is None else tuple(shape), dtype or like.dtype
    if tensor.dtype != dtype or tensor.shape != shape:
        given = f"{tensor.dtype} of {tuple(tensor.shape)}"
        raise ValueError(f"expected {dtype} of shape {tuple(shape)}, but got {given}")
    return tensor


def layout_of(x: Tensor) -> torch.memory_format:
    if x.is_contiguous() or x.dim() != 4 or not x.is_contiguous(memory_format=torch.channels_last):
        return torch.contiguous_format
    return torch.channels_last


def empty_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return an output in `x`'s layout, or contiguous if it must be viewed as four axes."""
    layout = torch.preserve_format if x.dim() <= 4 else torch.contiguous_format
    return torch.empty_like(x, dtype=dtype, memory_format=layout)


def empty_image(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Return an output that is channels-last if `like` is, and otherwise contiguous."""
    if like.is_contiguous():  # the usual case, and the quicker
        return like.new_empty(*shape)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout_of(like))


def as_image(tensor: Tensor) -> Tensor:
    """View (N, C, ...) as four axes. Only one of more than four may have to be copied."""
    if (rank := tensor.dim()) == 4:
        return tensor
    return tensor.flatten(3) if rank > 4 else tensor[(..., *[None] * (4 - rank))]


def dense(tensor: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """Return the tensor, or for CUDA a copy if it has gaps or is not aligned to 16 bytes."""
    if not runs_cuda(tensor):
        return tensor
    is_dense = tensor.is_contiguous(memory_format=layout) and tensor.data_ptr() % 16 == 0
    return tensor if is_dense else tensor.clone(memory_format=layout)


def turned_like(tensor: Tensor, like: Tensor) -> Tensor:
    """Return the tensor, or for CUDA a copy if only one of the two is channels-last.

    One kernel cannot coalesce its accesses to both layouts. A broadcast tensor suits either.
    """
    if not runs_cuda(tensor) or tensor.dim() != 4 or 0 in tensor.stride():
        return tensor
    layout = layout_of(like)
    return tensor if layout_of(tensor) == layout else tensor.contiguous(memory_format=layout)


def workspace(like: Tensor, *shape: int) -> Tensor:
    """Return room for partial results, in the dtype that `like` is computed in."""
    return like.new_empty(shape, dtype=torch.promote_types(like.dtype, torch.float32))
