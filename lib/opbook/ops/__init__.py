"""The operators. Each has a folder with its reference, its kernels and its registration."""

from opbook.ops.directional_pool import directional_pool
from opbook.ops.directional_pool.directions import DIRECTIONS
from opbook.ops.ncrelu import ncrelu

__all__ = ["DIRECTIONS", "directional_pool", "ncrelu"]
