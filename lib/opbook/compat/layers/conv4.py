"""Max pooling over quadrants."""

from opbook.compat.layers._fixed import FixedConv, FixedPool

__all__ = ["BottomLeftPool", "BottomRightPool", "PConv2d4", "TopLeftPool", "TopRightPool"]


class TopLeftPool(FixedPool):
    _pool = ("top_left", "max")


class TopRightPool(FixedPool):
    _pool = ("top_right", "max")


class BottomLeftPool(FixedPool):
    _pool = ("bottom_left", "max")


class BottomRightPool(FixedPool):
    _pool = ("bottom_right", "max")


class PConv2d4(FixedConv):
    _pools = (4, "max")
