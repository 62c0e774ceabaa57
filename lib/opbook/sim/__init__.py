"""A GPU on the CPU, which runs CUDA and checked C++. docs/engine.md is a map of this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opbook.sim.faults import KernelFault, collect_faults
from opbook.sim.profiling import profile

if TYPE_CHECKING:
    from opbook.sim.building import InstrumentedRecipe, build_program
    from opbook.sim.program import Program
    from opbook.sim.tracing import trace

__all__ = [
    "InstrumentedRecipe",
    "KernelFault",
    "Program",
    "build_program",
    "collect_faults",
    "profile",
    "trace",
]

# These need torch, which takes longer to import than a CUDA program takes to build.
_LATER = {
    "InstrumentedRecipe": "building",
    "build_program": "building",
    "Program": "program",
    "trace": "tracing",
}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"opbook.sim.{_LATER[name]}"), name)
