"""The operators. Each has a folder with its reference, its kernels and its registration."""

from opbook.ops.directional_pool import directional_pool
from opbook.ops.directional_pool.directions import DIRECTIONS

__all__ = ["DIRECTIONS", "directional_pool"]
