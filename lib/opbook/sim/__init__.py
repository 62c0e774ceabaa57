"""Runs CUDA, and checked C++, on the CPU. `engine/` runs it, and `include/` is what it sees."""

from opbook.sim.building import InstrumentedRecipe, build_program
from opbook.sim.faults import KernelFault
from opbook.sim.program import Program
from opbook.sim.tracing import trace

__all__ = ["InstrumentedRecipe", "KernelFault", "Program", "build_program", "trace"]
