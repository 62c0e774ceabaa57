"""Forward and backward. Batch norm's kernels write each input into its channels of the scratch.

On a GPU that would be a launch for each, so there the inputs are first joined for a moment.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opbook.ops._tensors import check_like, empty_like, layout_of, runs_cuda
from opbook.ops.batch_norm.passes import new_table, run_stages
from opbook.ops.norm_relu_conv.scratch import Scratch


def _split(inputs: Sequence[Tensor], tensor: Tensor | None) -> Sequence[Any]:
    """Return the channels that belong to each input."""
    if tensor is None:
        return [None] * len(inputs)
    widths, axis = [x.shape[1] for x in inputs], min(tensor.dim() - 1, 1)
    if tensor.shape[axis] != sum(widths):
        raise ValueError(f"expected {sum(widths)} channels, but got shape {tuple(tensor.shape)}")
    return tensor.split_with_sizes(widths, axis)


def _pieces(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return [torch.cat(list(inputs), dim=1)] if len(inputs) > 1 and runs_cuda(inputs[0]) else inputs


def _padding(filters: Tensor) -> list[int]:
    return [size // 2 for size in filters.shape[2:]]


@contextmanager
def _activated(
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor,
    eps: float,
    scratch: int,
    measures: bool,
) -> Iterator[Tensor]:
    """Yield the inputs joined, normalized and through the ReLU. It is gone when the block ends."""
    first = inputs[0]
    if first.dtype == torch.float64:  # which autocast leaves alone
        check_like(filters, first, filters.shape)
    shape = (first.shape[0], filters.shape[1], *first.shape[2:])
    if first.is_cuda and torch.cuda.is_current_stream_capturing():
        scratch = 0  # a CUDA graph would keep the address after the memory has been freed
    lent = Scratch.numbered(scratch).lend(shape, filters.dtype, first.device, layout_of(first))
    with lent as activated:
        parts = (_split(inputs, tensor) for tensor in (weight, bias, statistics, activated))
        for x, own_weight, own_bias, own_statistics, room in zip(inputs, *parts, strict=True):
            wide = x.to(torch.promote_types(x.dtype, room.dtype))
            out = room if room.dtype == wide.dtype else empty_like(wide)  # under autocast
            run_stages(
                wide,
                own_statistics,
                adds_up=measures,
                out=out,
                weight=own_weight,
                bias=own_bias,
                eps=eps,
                has_relu=True,
            )
            if out is not room:
                room.copy_(out)
        yield activated


def allocate_forward(
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor | None,
    *_: object,
) -> tuple[Tensor, Tensor]:
    first = inputs[0]
    shape = (first.shape[0], filters.shape[0], *first.shape[2:])
    y = torch.empty(shape, dtype=filters.dtype, device=first.device, memory_format=layout_of(first))
    return y, new_table(first, filters.shape[1] if statistics is None else 0)


def forward(
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor | None,
    eps: float,
    scratch: int,
) -> tuple[Tensor, Tensor]:
    measured = new_table(inputs[0], filters.shape[1] if statistics is None else 0)
    used = measured if statistics is None else statistics
    options = eps, scratch, statistics is None
    with (
        _activated(_pieces(inputs), weight, bias, filters, used, *options) as image,
        torch.autocast(image.device.type, enabled=False),
    ):
        y = F.conv2d(image, filters, padding=_padding(filters))
    return y.contiguous(memory_format=layout_of(inputs[0])), measured


def allocate_backward(
    grad_y: Tensor,
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor,
    eps: float,
    scratch: int,
    is_training: bool,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """Return the sums of batch norm's backward, then the gradients of the filters and the inputs.

    `wanted` has a flag for each. One that is not wanted is an empty tensor.
    """
    like = (new_table(grad_y, filters.shape[1]), filters, *inputs)
    return [empty_like(t) if flag else t.new_empty(0) for t, flag in zip(like, wanted, strict=True)]


def backward(
    grad_y: Tensor,
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor,
    eps: float,
    scratch: int,
    is_training: bool,
    wanted: Sequence[bool],
) -> list[Tensor]:
    for_sums, for_filters, *for_inputs = wanted
    check_like(grad_y, filters, (len(inputs[0]), len(filters), *inputs[0].shape[2:]))
    pieces = _pieces(inputs)
    # Later layers have written over the scratch. The saved statistics bring it back, and the
    # running ones are not touched.
    with _activated(pieces, weight, bias, filters, statistics, eps, scratch, False) as image:
        geometry = ([1, 1], _padding(filters), [1, 1], False, [0, 0], 1)
        mask = [for_sums or any(for_inputs), for_filters, False]
        grad_image, grad_filters, _ = torch.ops.aten.convolution_backward(
            grad_y, image, filters, None, *geometry, mask
        )

    sums = new_table(grad_y, filters.shape[1])
    results = [
        sums if for_sums else sums.new_empty(0),
        empty_like(filters).copy_(grad_filters) if for_filters else filters.new_empty(0),
    ]
    gradients: list[Any] = []
    parts = (_split(pieces, tensor) for tensor in (weight, bias, statistics, sums, grad_image))
    for x, for_x, own_weight, own_bias, own_statistics, own_sums, grad in zip(
        pieces, for_inputs if pieces is inputs else [any(for_inputs)], *parts, strict=True
    ):
        dtype = torch.promote_types(x.dtype, filters.dtype)
        grad_x = empty_like(x, dtype) if for_x else None
        if for_x or for_sums:
            run_stages(
                x.to(dtype),
                own_statistics,
                adds_up=True,
                out=grad_x,
                weight=own_weight,
                bias=own_bias,
                eps=eps,
                has_relu=True,
                grad_y=grad.to(dtype),
                sums=own_sums,
                is_training=is_training,
            )
        gradients.append(grad_x)
    if pieces is not inputs:
        gradients = list(_split(inputs, gradients[0]))
    for x, for_x, grad_x in zip(inputs, for_inputs, gradients, strict=True):
        is_final = for_x and pieces is inputs and grad_x.dtype == x.dtype
        results.append(
            grad_x if is_final else empty_like(x).copy_(grad_x) if for_x else x.new_empty(0)
        )
    return results
