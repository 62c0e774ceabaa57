"""The bottleneck of gpleiss/efficient_densenet_pytorch, and the memory that it shares."""

from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor, nn

from opbook.nn.densenet import Inputs, fused_step
from opbook.ops import _checks
from opbook.ops.norm_relu_conv.scratch import Scratch


class _SharedAllocation(Scratch):
    """Takes a torch storage, or a number of elements. It grows when it is too small."""

    def __init__(self, storage: Any = 0) -> None:
        super().__init__()
        if _checks.is_integer(storage):
            storage = torch.empty(storage)._typed_storage()
        if not isinstance(storage, torch.TypedStorage | torch.UntypedStorage):
            kind = type(storage).__name__
            raise TypeError(f"storage must be a torch storage or an int, but got {kind}")
        self.storage = storage
        self.adopt(storage._untyped_storage if isinstance(storage, torch.TypedStorage) else storage)

    def resize_(self, size: int) -> Self:
        if self.storage.size() < size:
            self.storage.resize_(size)
        return self


class _EfficientDensenetBottleneck(nn.Module):
    """The inputs are normalized as they are joined, so the second allocation is never needed."""

    norm_running_mean: Tensor
    norm_running_var: Tensor

    def __init__(
        self,
        shared_allocation_1: _SharedAllocation,
        shared_allocation_2: _SharedAllocation,
        num_input_channels: int,
        num_output_channels: int,
    ) -> None:
        super().__init__()
        self.shared_allocation_1, self.shared_allocation_2 = (
            shared_allocation_1,
            shared_allocation_2,
        )
        self.num_input_channels = num_input_channels
        self.norm_weight = nn.Parameter(torch.rand(num_input_channels))
        self.norm_bias = nn.Parameter(torch.zeros(num_input_channels))
        self.register_buffer("norm_running_mean", torch.zeros(num_input_channels))
        self.register_buffer("norm_running_var", torch.ones(num_input_channels))
        bound, shape = num_input_channels**-0.5, (num_output_channels, num_input_channels, 1, 1)
        self.conv_weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def forward(self, inputs: Inputs) -> Tensor:
        norm = SimpleNamespace(
            num_features=self.num_input_channels,
            weight=self.norm_weight,
            bias=self.norm_bias,
            running_mean=self.norm_running_mean,
            running_var=self.norm_running_var,
            num_batches_tracked=None,
            track_running_stats=True,
            training=self.training,
            momentum=0.1,
            eps=1e-5,
        )
        return fused_step(inputs, norm, self.conv_weight, self.shared_allocation_1)
