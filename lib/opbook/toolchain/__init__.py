"""Turns C++ and CUDA source into loaded libraries. Nothing else in opbook runs a compiler."""

from opbook.toolchain.builder import build_library
from opbook.toolchain.errors import BuildError
from opbook.toolchain.recipe import Recipe

__all__ = ["BuildError", "Recipe", "build_library"]
