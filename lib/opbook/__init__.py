"""PyTorch operators in C++ and CUDA, and the tools to build and check your own."""

from opbook import nn, ops
from opbook.ops._backend import backend
from opbook.toolchain import BuildError, load_cpp

__all__ = ["BuildError", "backend", "load_cpp", "nn", "ops"]
