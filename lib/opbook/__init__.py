"""PyTorch operators in C++ and CUDA, and the tools to build and check your own."""

from typing import Any

from opbook import nn, ops
from opbook.ops._backend import backend
from opbook.toolchain import BuildError, load_cpp
from opbook.verification import Input, VerificationError, verify

__all__ = ["BuildError", "Input", "VerificationError", "backend", "load_cpp", "nn", "ops", "verify"]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext opbook` calls."""
    from opbook.course.magics import CompilerMagics

    shell.register_magics(CompilerMagics)
