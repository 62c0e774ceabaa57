"""`torch.nn` modules made from the operators."""

from opbook.nn.depthwise import Conv2dDepthwise
from opbook.nn.pooling import DirectionalPool, LandmarkConv2d
from opbook.nn.qrnn import QRNN

__all__ = ["QRNN", "Conv2dDepthwise", "DirectionalPool", "LandmarkConv2d"]
