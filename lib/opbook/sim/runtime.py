"""Loads the engine, once for the process, and makes one call in it: see its calls.h."""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

from opbook.sim.toolkit import engine_library
from opbook.toolchain import BuildError

# The runtime has one set of stacks and arrays. A fork during a call would inherit them half used.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
#: When the call that is running began.
_started: float | None = None


class Settings(ctypes.Structure):
    """Mirrors `Settings` in engine/state.h."""

    _fields_ = tuple(
        (name, c_int64)
        for name in (
            "max_threads",
            "max_bytes",
            "max_steps",
            "max_printed_bytes",
            "goes_on",
            "is_traced",
            "is_profiled",
            "max_traced_threads",
            "max_accesses",
            "multiprocessors",
        )
    )


class _Outcome(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("findings", "failure", "printed", "launches")),
        ("accesses", c_void_p),
        ("access_bytes", c_int64),
    )


class Outcome(NamedTuple):
    """Each text is empty if there was none. The lines of `findings` and `launches` are JSON."""

    findings: str
    #: What the entry point returned.
    failure: str
    printed: str
    launches: str
    accesses: bytearray
    seconds: float
    #: Whether it was stopped for reaching no new memory in a long time.
    was_idle: bool


class Buffer(NamedTuple):
    """Memory that the call gets a copy of."""

    address: int
    size: int
    #: How far into its allocation it starts, which decides its alignment on a GPU.
    skew: int
    element_bytes: int


_SIGNATURES = {
    "has_memory": (c_bool,),
    "demangle": (c_char_p, c_char_p),
    "begin": (None, c_void_p, c_void_p),
    "place": (c_void_p, c_int, c_void_p, c_size_t, c_size_t, c_size_t),
    "start": (c_bool, c_void_p),
    "wait": (c_bool, c_bool),
    "progress": (c_int64,),
    "give_up": (None,),
    "end": (None, c_void_p),
    "listen": (None, c_void_p),
    "fault_was_raised": (None,),
    "set_devices": (None, c_int, c_int),
    "begin_audit": (None, c_int),
    "end_audit": (c_char_p,),
    "unawaited_work": (c_char_p,),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(engine_library()), ctypes.RTLD_GLOBAL)  # simulated code links to it
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"opbook_{name}")
        function.restype, function.argtypes = result, parameters
    if not library.opbook_has_memory():
        raise BuildError("The simulator needs 64 GB of address space: raise `ulimit -v`.")
    return library


def load() -> ctypes.CDLL:
    with _lock:
        return _library()


def demangle(symbol: str) -> str:
    name: bytes | None = load().opbook_demangle(symbol.encode())
    return name.decode() if name else symbol


def _see_through(library: ctypes.CDLL) -> None:
    """Stop the call, if it still runs. Until it has stopped, a second interrupt must wait."""
    while True:
        try:
            if library.opbook_wait(True):
                return
        except KeyboardInterrupt:
            continue


def give_up_on_call(min_seconds: float) -> bool:
    """From another thread: end the call as a runaway, if one has run that long. Say if one has."""
    started = _started
    is_long = started is not None and time.monotonic() - started >= min_seconds
    if is_long:
        _library().opbook_give_up()
    return is_long


def _wait(library: ctypes.CDLL, idle_seconds: float) -> bool:
    """Wait for the call's end. Return whether it had to be stopped for getting nowhere."""
    progress, since, is_idle = None, 0.0, False
    while not library.opbook_wait(False):
        if progress != (latest := library.opbook_progress()):
            progress, since = latest, time.process_time()
        elif time.process_time() - since > idle_seconds:
            is_idle = True
            library.opbook_give_up()
    return is_idle


def call(
    entry: int,
    settings: Settings,
    buffers: Sequence[Buffer],
    make_arguments: Callable[[list[int]], Sequence[int | None]],
    idle_seconds: float,
) -> Outcome:
    """Call `entry` with up to three pointers, which are made from the addresses of the copies."""
    global _started
    with _lock:
        library, outcome = _library(), _Outcome()
        try:
            library.opbook_begin(entry, ctypes.byref(settings))
            copies = [library.opbook_place(index, *buffer) for index, buffer in enumerate(buffers)]
            if None in copies:
                raise MemoryError("the simulator has no room for a copy of the tensors")
            arguments = (c_void_p * 3)(*make_arguments(copies))
            if not library.opbook_start(arguments):
                raise MemoryError("the simulator cannot start a thread")
            _started = time.monotonic()
            was_idle = _wait(library, idle_seconds)
            seconds = time.monotonic() - _started
        finally:
            _started = None
            _see_through(library)
            library.opbook_end(ctypes.byref(outcome))
        texts = (outcome.findings, outcome.failure, outcome.printed, outcome.launches)
        findings, failure, printed, launches = ((t or b"").decode(errors="replace") for t in texts)
        accesses = bytearray(ctypes.string_at(outcome.accesses, outcome.access_bytes))
        return Outcome(findings, failure, printed, launches, accesses, seconds, was_idle)
