"""Batch norm in plain PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _by_channel(x: Tensor) -> Tensor:
    return x.double().transpose(0, 1).flatten(1)


def measure(
    shards: Sequence[Tensor], over_ranks: Callable[[Tensor], Tensor] = torch.clone
) -> Tensor:
    """Return the joined batch's mean and biased variance. `over_ranks` sums over processes."""
    values = torch.cat([_by_channel(x).to(shards[0].device) for x in shards], dim=1)
    count = over_ranks(values.new_tensor(values.shape[1])).clamp(min=1)
    mean = over_ranks(values.sum(1)) / count
    return torch.stack([mean, over_ranks((values - mean[:, None]).square().sum(1)) / count])


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, statistics: Tensor, eps: float
) -> Tensor:
    mean, variance = statistics.to(x.device)
    y: Tensor = (x.movedim(1, -1) - mean) / (variance + eps).sqrt()
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return y.movedim(-1, 1).to(x.dtype)
