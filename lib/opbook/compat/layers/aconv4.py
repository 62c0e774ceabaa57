"""Mean pooling over quadrants."""

from opbook.compat.layers._fixed import FixedConv, FixedPool

__all__ = ["AConv2d4", "R1Pool", "R2Pool", "R3Pool", "R4Pool"]


class R1Pool(FixedPool):
    _pool = ("top_left", "mean")


class R2Pool(FixedPool):
    _pool = ("top_right", "mean")


class R3Pool(FixedPool):
    _pool = ("bottom_left", "mean")


class R4Pool(FixedPool):
    _pool = ("bottom_right", "mean")


class AConv2d4(FixedConv):
    _pools = (4, "mean")
