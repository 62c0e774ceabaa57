"""The operators. Each has a folder with its reference, its kernels and its registration."""

from opbook.ops.conv2d_depthwise import conv2d_depthwise
from opbook.ops.dgmm import cdgmm, dgmm
from opbook.ops.directional_pool import directional_pool
from opbook.ops.directional_pool.directions import DIRECTIONS
from opbook.ops.im2col import col2im, im2col
from opbook.ops.linear_scan import linear_scan
from opbook.ops.ncrelu import ncrelu

__all__ = [
    "DIRECTIONS",
    "cdgmm",
    "col2im",
    "conv2d_depthwise",
    "dgmm",
    "directional_pool",
    "im2col",
    "linear_scan",
    "ncrelu",
]
