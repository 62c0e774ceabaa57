"""`torch.nn` modules made from the operators."""

from opbook.nn.densenet import DenseBlock, DenseBottleneck, DenseNet
from opbook.nn.depthwise import Conv2dDepthwise
from opbook.nn.pooling import DirectionalPool, LandmarkConv2d
from opbook.nn.qrnn import QRNN
from opbook.nn.sync_batch_norm import SyncBatchNorm

__all__ = [
    "QRNN",
    "Conv2dDepthwise",
    "DenseBlock",
    "DenseBottleneck",
    "DenseNet",
    "DirectionalPool",
    "LandmarkConv2d",
    "SyncBatchNorm",
]
