"""The plain layers, in which autograd keeps the joined input and the normalized one."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from opbook.ops.batch_norm.reference import measure, normalize


def norm_relu_conv(
    inputs: Sequence[Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    filters: Tensor,
    statistics: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor]:
    joined = torch.cat(list(inputs), dim=1)
    used = measure([joined]) if statistics is None else statistics
    activated = normalize(joined, weight, bias, used, eps).relu()
    return F.conv2d(activated.to(filters.dtype), filters, padding="same"), used.detach()
