"""Max pooling over octants."""

from opbook.compat.layers._fixed import FixedConv, FixedPool

__all__ = [
    "I1Pool",
    "I2Pool",
    "I3Pool",
    "I4Pool",
    "I5Pool",
    "I6Pool",
    "I7Pool",
    "I8Pool",
    "PConv2d8",
]


class I1Pool(FixedPool):
    _pool = ("i1", "max")


class I2Pool(FixedPool):
    _pool = ("i2", "max")


class I3Pool(FixedPool):
    _pool = ("i3", "max")


class I4Pool(FixedPool):
    _pool = ("i4", "max")


class I5Pool(FixedPool):
    _pool = ("i5", "max")


class I6Pool(FixedPool):
    _pool = ("i6", "max")


class I7Pool(FixedPool):
    _pool = ("i7", "max")


class I8Pool(FixedPool):
    _pool = ("i8", "max")


class PConv2d8(FixedConv):
    _pools = (8, "max")
