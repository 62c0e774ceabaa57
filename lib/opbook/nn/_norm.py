"""What the batch-norm layers share: which statistics to use, and keeping the running ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opbook.ops import _checks
from opbook.ops.batch_norm import batch_norm, check_parameters
from opbook.ops.batch_norm.joined import Others, Shard, joined_batch_norm
from opbook.ops.batch_norm.passes import count_of

#: Anything with the attributes of torch's `_BatchNorm`.
Norm = Any


def check_channels(norm: Norm, x: Tensor, channels: int) -> None:
    if channels != norm.num_features:
        raise ValueError(f"the input must have {norm.num_features} channels, but got {channels}")
    if norm.running_mean is not None:
        _checks.on_one_device("the input", x, "running_mean", norm.running_mean)


def _check_input(norm: Norm, x: Tensor) -> None:
    _checks.floating_tensor("input", x, min_rank=2)
    norm._check_input_dim(x)
    check_channels(norm, x, x.shape[1])


def shard_of(norm: Norm, x: Tensor) -> Shard:
    _check_input(norm, x)
    check_parameters(x, x.shape[1], weight=norm.weight, bias=norm.bias)
    return Shard(x, norm.weight, norm.bias)


def fixed_statistics(norm: Norm) -> Tensor | None:
    """Return a copy of the running statistics, or None if the layer uses the batch's."""
    if norm.training or norm.running_mean is None:
        return None
    return torch.stack([norm.running_mean, norm.running_var]).detach().double()


def track(norm: Norm, statistics: Tensor, count: int) -> None:
    """Take a batch's statistics into the running ones. An empty batch leaves them alone."""
    if count == 1:
        raise ValueError("Expected more than 1 value per channel when training, but got 1")
    if count == 0 or not (norm.training and norm.track_running_stats):
        return
    batches, momentum = norm.num_batches_tracked, norm.momentum
    if batches is not None:
        batches.add_(1)
    buffers = norm.running_mean, norm.running_var
    if buffers[0] is None:
        return
    wide = torch.promote_types(buffers[0].dtype, torch.float32)
    if momentum is None:
        momentum = batches.to(wide).reciprocal()
    mean, variance = statistics.to(wide).unbind()
    for running, value in zip(buffers, (mean, variance * (count / (count - 1))), strict=True):
        if running.dtype == wide:
            running.lerp_(value, momentum)
        else:  # a batch's variance may overflow half precision where the average does not
            running.copy_(running.to(wide).lerp_(value, momentum))


def alone(norm: Norm, x: Tensor) -> Tensor:
    """Plain batch norm."""
    _check_input(norm, x)
    fixed = fixed_statistics(norm)
    y, statistics = batch_norm(x, norm.weight, norm.bias, fixed, norm.eps)
    if fixed is None:
        track(norm, statistics, count_of(x))
    return y


def together(
    norm: Norm, shards: Sequence[Shard], others: Others, clamps: bool = False
) -> list[Tensor]:
    """Train on the joined batch. The running statistics change only once all have been heard."""
    outputs, statistics, count = joined_batch_norm(shards, others, norm.eps, clamps)
    track(norm, statistics, count)
    return outputs
