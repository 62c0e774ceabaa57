"""The linear scan, under the name that the QRNN paper gives it."""

from torch import Tensor

from opbook.ops import linear_scan


def dynamic_avg_pooling(f: Tensor, z: Tensor, hinit: Tensor | None) -> Tensor:
    return linear_scan(f, z, hinit)
