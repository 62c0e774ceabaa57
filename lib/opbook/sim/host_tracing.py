"""What checked C++ reads and writes, in order. Its local variables and arrays are not seen."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opbook.sim.arguments import Arguments
from opbook.sim.arrays import KINDS
from opbook.sim.runtime import Outcome
from opbook.sim.tracing import ROW_WORDS

_LARGEST_NUMBER_BYTES = 8


class HostAccess(NamedTuple):
    #: False for the code's own memory, such as a `std::vector`'s.
    is_in_tensor: bool
    #: In elements: from the tensor's first, or else from some address far before.
    element: int
    kind: str


class _Open(threading.local):
    def __init__(self) -> None:
        self.accesses: list[HostAccess] | None = None


_open = _Open()


def is_open() -> bool:
    return _open.accesses is not None


@contextmanager
def host_trace() -> Iterator[list[HostAccess]]:
    """List the accesses of each checked C++ function that this thread calls in the block."""
    accesses: list[HostAccess] = []
    outer, _open.accesses = _open.accesses, accesses
    try:
        yield accesses
    finally:
        _open.accesses = outer


def record(outcome: Outcome, arguments: Arguments) -> None:
    assert _open.accesses is not None
    rows = struct.iter_unpack(f"{ROW_WORDS}i", outcome.accesses)
    for _, _, buffer, offset, size, kind, *_ in rows:
        is_in_tensor = buffer >= 0
        widest = arguments.buffers[buffer].element_bytes if is_in_tensor else _LARGEST_NUMBER_BYTES
        # A memcpy comes as one long access.
        step = min(size, widest)
        for start in range(offset, offset + size, step):
            index = start // (widest if is_in_tensor else step)
            _open.accesses.append(HostAccess(is_in_tensor, index, KINDS[kind]))
