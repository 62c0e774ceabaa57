"""PyTorch operators in C++ and CUDA, and the tools to build and check your own."""

from typing import Any

from opbook import nn, ops
from opbook.loading import load_cpp, load_cuda
from opbook.ops._backend import backend
from opbook.sim import KernelFault, trace
from opbook.toolchain import BuildError
from opbook.verification import Input, VerificationError, verify

__all__ = [
    "BuildError",
    "Input",
    "KernelFault",
    "VerificationError",
    "backend",
    "load_cpp",
    "load_cuda",
    "nn",
    "ops",
    "trace",
    "verify",
]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext opbook` calls."""
    from opbook.course.magics import install

    install(shell)
