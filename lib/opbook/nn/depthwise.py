"""Depthwise convolution as a layer."""

import torch.nn.functional as F
from torch import Tensor, nn

from opbook.ops import _checks, conv2d_depthwise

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
        padding, mode = self.padding, self.padding_mode
        # The operator pads with zeros, evenly. "same" can pad one side more than the other.
        if isinstance(padding, str) or mode != "zeros":
            widths = self._reversed_padding_repeated_twice
            input, padding = F.pad(input, widths, "constant" if mode == "zeros" else mode), (0, 0)
        input, weight = _checks.autocast(input), _checks.autocast(self.weight)
        bias = None if self.bias is None else _checks.autocast(self.bias)
        return conv2d_depthwise(input, weight, bias, self.stride, padding, self.dilation)
