"""Depthwise convolution as a layer."""

import torch.nn.functional as F
from torch import Tensor, nn

from opbook.ops import conv2d_depthwise

Size = int | tuple[int, int]


class Conv2dDepthwise(nn.Conv2d):
    """An `nn.Conv2d` with one filter for each channel, with its initialization and state dict."""

    def __init__(
        self,
        channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(channels, channels, kernel_size, stride, padding, dilation, channels, bias)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if isinstance(padding, str):  # "same" can pad one side more than the other
            input, padding = F.pad(input, self._reversed_padding_repeated_twice), (0, 0)
        return conv2d_depthwise(input, self.weight, self.bias, self.stride, padding, self.dilation)
