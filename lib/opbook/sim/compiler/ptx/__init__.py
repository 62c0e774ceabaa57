"""Turns each `asm` statement of device code into C++. What that calls is in `opbook/sim/ptx.h`."""

from opbook.sim.compiler.ptx.statements import rewrite_asm

__all__ = ["rewrite_asm"]
