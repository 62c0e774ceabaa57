"""Notes which kernels a stretch of code launches, and can meddle with them: see engine/audits.h."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from opbook.sim import runtime
from opbook.sim.faults import KernelFault
from opbook.sim.reports import read_program_fault


class Meddling(IntEnum):
    NONE = 0
    #: A launch is accepted or refused as usual, but no thread runs.
    SKIP = 1
    #: After a launch, each tensor that it wrote to holds nothing but NaN.
    SPOIL = 2


class Kernel(NamedTuple):
    name: str
    #: In each block of its first launch.
    threads: int


@dataclass
class Audit:
    #: By address, since the instances of a template share a name.
    kernels: dict[int, Kernel] = field(default_factory=dict)
    refused_launches: list[KernelFault] = field(default_factory=list)


@contextmanager
def audited(meddling: Meddling = Meddling.NONE) -> Iterator[Audit]:
    """The result is filled in when the block ends. It covers all threads, and does not nest."""
    engine, audit = runtime.load(), Audit()
    engine.opbook_begin_audit(meddling)
    try:
        yield audit
    finally:
        for facts in map(json.loads, engine.opbook_end_audit().splitlines()):
            if "launched" in facts:
                audit.kernels[facts["entry"]] = Kernel(facts["launched"], facts["threads"])
            else:
                audit.refused_launches.append(read_program_fault(facts))


def unawaited_work() -> str | None:
    """Name some work that the default stream's next would not wait for, if there is any."""
    name = runtime.load().opbook_unawaited_work()
    if name is None:
        return None
    return f"`{name.decode(errors='replace')}`" if name else "an operator of torch's"
