"""PyTorch operators in C++ and CUDA, and the tools to build and check your own."""

import sys
from pathlib import Path
from typing import Any

from opbook.device import simulate_gpu
from opbook.sim import KernelFault, collect_faults, profile
from opbook.toolchain import BuildError


def _runs_programs() -> bool:
    """Whether this process is one of opbook's commands that have no use for torch.

    Importing it would take longer than to build and run a small CUDA program.
    """
    started_as = sys.orig_argv[-len(sys.argv) :][:2] if sys.argv else []
    is_opbook = [Path(word).name for word in started_as[:1]] == ["opbook"]
    return is_opbook and started_as[1:] in (["run"], ["nvcc"], ["report"])


if not _runs_programs():
    from opbook import nn, ops
    from opbook.loading import load_cpp, load_cuda
    from opbook.ops._backend import backend
    from opbook.sim import trace
    from opbook.verification import Input, VerificationError, verify

__all__ = [
    "BuildError",
    "Input",
    "KernelFault",
    "VerificationError",
    "backend",
    "collect_faults",
    "load_cpp",
    "load_cuda",
    "nn",
    "ops",
    "profile",
    "simulate_gpu",
    "trace",
    "verify",
]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext opbook` calls."""
    from opbook.course.magics import install

    install(shell)
