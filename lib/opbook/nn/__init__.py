"""`torch.nn` modules made from the operators."""

from opbook.nn.pooling import DirectionalPool, LandmarkConv2d

__all__ = ["DirectionalPool", "LandmarkConv2d"]
