"""Selection by the guide over quadrants."""

from opbook.compat.layers._fixed import FixedConv, FixedPool

__all__ = ["BottomLeftPool", "BottomRightPool", "GConv2d4", "TopLeftPool", "TopRightPool"]


class TopLeftPool(FixedPool):
    _pool = ("top_left", "select")


class TopRightPool(FixedPool):
    _pool = ("top_right", "select")


class BottomLeftPool(FixedPool):
    _pool = ("bottom_left", "select")


class BottomRightPool(FixedPool):
    _pool = ("bottom_right", "select")


class GConv2d4(FixedConv):
    _pools = (4, "select")
