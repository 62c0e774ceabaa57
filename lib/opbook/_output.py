"""Caps what compiled code and a check's worker print, which could otherwise drown a notebook."""

import ctypes
import functools
import os
import re
import sys
import threading
import time
from codecs import getincrementaldecoder
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, TextIO

from opbook._notebook import running_kernel

#: Jupyter drops messages, a verdict's too, above about 1 MB a second.
CALL_BYTES, NOTEBOOK_CALL_BYTES, CHECK_BYTES = 2**20, 2**16, 2**14

_STANDARD = (1, 2)
WAYS_TO_PRINT = "printf|puts|putc|putchar|write|perror|cout|cerr|clog"
# The simulator's own printf, which CUDA gets, has a buffer of its own.
_PRINTING_SYMBOL = re.compile(rf"(?<!hook_)({WAYS_TO_PRINT})(_chk|_unlocked|E)?\0".encode())

Sink = Callable[[bytes], object]


class Allowance:
    """Passes on the first `size` bytes, and then says once that the rest is cut."""

    def __init__(self, size: int) -> None:
        self._size = self._left = size

    def spend(self, data: bytes, sink: Sink) -> None:
        if self._left >= 0:
            sink(data[: self._left])
            self._left -= len(data)
            if self._left < 0:
                size = f"{self._size // 1024:,} KB"
                sink(f"\n[The output is cut here: its buffer of {size} is full]\n".encode())


_of_the_check: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def check_allowance() -> Allowance:
    return _of_the_check.get() or Allowance(CHECK_BYTES)


def call_allowance() -> Allowance:
    return _of_the_check.get() or Allowance(NOTEBOOK_CALL_BYTES if running_kernel() else CALL_BYTES)


@contextmanager
def one_allowance() -> Iterator[None]:
    """Let all the calls and workers of a check share one allowance. It can decorate one."""
    token = _of_the_check.set(check_allowance())
    try:
        yield
    finally:
        _of_the_check.reset(token)


def sink_of(stream: TextIO | None) -> Sink:
    decoder = getincrementaldecoder("utf-8")("replace")  # a read may end inside a character
    return lambda data: stream and stream.write(decoder.decode(data))


def flush() -> None:
    """Empty Python's buffers and the C library's."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    _c_library().fflush(None)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class Relay:
    """Pipes that stand in for stdout and stderr, and pass on what the allowance covers."""

    def __init__(self, allowance: Allowance, sinks: Sequence[Sink]) -> None:
        readers, self.writers = zip(*(os.pipe() for _ in _STANDARD), strict=True)
        self._allowance, self._sinks = allowance, dict(zip(readers, sinks, strict=True))

    def redirect(self) -> None:
        """Make them this process's stdout and stderr."""
        for writer, standard in zip(self.writers, _STANDARD, strict=True):
            os.dup2(writer, standard)

    def run_until(self, source: Any, seconds: float | None = None) -> bool:
        """Pass output on until `source` can be read. Return False if the time is up first."""
        started = time.monotonic()
        while seconds is None or time.monotonic() - started < seconds:
            left = None if seconds is None else started + seconds - time.monotonic()
            if source in wait([source, *self._sinks], left):
                self._pass_on()
                return True
            self._pass_on()
        return False

    def _pass_on(self) -> None:
        for reader in wait(list(self._sinks), 0):
            assert isinstance(reader, int)
            data = os.read(reader, 2**20)  # all that a pipe can hold
            with suppress(OSError, ValueError):  # a closed sink must not leave the writer waiting
                self._allowance.spend(data, self._sinks[reader])

    def close(self) -> None:
        self._pass_on()
        for descriptor in (*self._sinks, *self.writers):
            os.close(descriptor)


# There is one stdout. A call that finds it relayed already leaves it so.
_is_relayed = threading.Lock()


def leave_to_parent() -> None:
    """In a worker whose stdout and stderr are a relay's: send all output there, as it comes."""
    _is_relayed.acquire(blocking=False)
    sys.stdout, sys.stderr = (
        open(standard, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
        for standard in _STANDARD
    )


def may_print(library: str) -> bool:
    """Whether the library names a way to print. Calls of the others are spared a relay's cost."""
    return _PRINTING_SYMBOL.search(Path(library).read_bytes()) is not None


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


@contextmanager
def capped(allowance: Allowance) -> Iterator[None]:
    """Hold what compiled code prints in the block to the allowance."""
    if not _is_relayed.acquire(blocking=False):
        yield
        return
    with ExitStack() as stack:
        stack.callback(_is_relayed.release)
        originals, (finished, finish) = [os.dup(standard) for standard in _STANDARD], os.pipe()
        for descriptor in (*originals, finished, finish):
            stack.callback(os.close, descriptor)
        sinks: list[Sink] = [functools.partial(_write_all, original) for original in originals]
        if running_kernel():
            sinks = [sink_of(sys.stdout), sink_of(sys.stderr)]
        else:
            flush()
        relay = Relay(allowance, sinks)
        stack.callback(relay.close)
        # The copied context tells Jupyter which cell the thread's output belongs to.
        thread = threading.Thread(target=copy_context().run, args=(relay.run_until, finished))
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.write, finish, b".")
        for original, standard in zip(originals, _STANDARD, strict=True):
            stack.callback(os.dup2, original, standard)
        relay.redirect()
        yield
