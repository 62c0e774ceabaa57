"""PyTorch operators in C++ and CUDA, and the tools to build and check your own."""

from opbook.toolchain import BuildError, load_cpp

__all__ = ["BuildError", "load_cpp"]
