"""Hears the findings of simulated code that Python calls directly, such as an extension's.

The engine's listener.h is the other side, and says how an error comes to be raised.
"""

import atexit
import ctypes
import functools
import json
import sys
import threading
from ctypes import c_void_p
from typing import Any

from opbook.sim import limits, log, profiling, runtime, tracing
from opbook.sim.faults import KernelFault, open_collections
from opbook.sim.reports import read_program_fault

_OBJECTS = ("ask", "tell", "waiting_fault", "empty_function", "harmless_exception")
_PYTHONS_FUNCTIONS = (
    "PyGILState_GetThisThreadState",
    "PyThread_get_thread_ident",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyThreadState_SetAsyncExc",
    "PyObject_CallFunction",
    "PyObject_IsTrue",
    "Py_DecRef",
    "PyErr_Occurred",
    "PyErr_Clear",
)


class _Listener(ctypes.Structure):
    """Mirrors `Listener` in engine/listener.h."""

    _fields_ = (
        *((name, ctypes.py_object) for name in _OBJECTS),
        *((name, c_void_p) for name in _PYTHONS_FUNCTIONS),
    )


_waiting = threading.local()
_shown_warnings: set[object] = set()


class _WaitingFault(KernelFault):
    """An asynchronous exception must be a class. To make one of these is to get the fault."""

    def __new__(cls, *_: object) -> Any:
        runtime.load().opbook_fault_was_raised()
        fault = vars(_waiting).pop("fault", None)
        if fault is None:
            return KernelFault.of("assert", "the extension cannot go on after its fault.")
        log.add_call_fault(fault)
        return fault


def _ask(address: int) -> None:
    settings, traces = runtime.Settings.from_address(address), tracing.open_traces()
    settings.goes_on, settings.max_steps = bool(open_collections()), limits.max_steps()
    settings.is_profiled = bool(profiling.open_profiles())
    if traces:
        settings.is_traced, settings.max_traced_threads = True, limits.MAX_TRACED_THREADS
        settings.max_accesses = limits.MAX_ACCESSES - traces[0]._accesses


def _identity(fault: KernelFault) -> object:
    return fault.kind, fault.severity, fault.file, fault.line, fault.kernel


def _collect(fault: KernelFault) -> None:
    for collection in open_collections():
        # Host code tells of each access by itself, and would fill the list.
        if collection and fault.thread is None and _identity(collection[-1]) == _identity(fault):
            collection[-1].count += fault.count
        else:
            collection.append(fault)


def _tell(findings: bytes, launches: bytes, accesses: int, size: int) -> bool:
    if launches:
        tracing.record(
            launches.decode(errors="replace"), bytearray(ctypes.string_at(accesses, size))
        )
    for facts in map(json.loads, findings.decode(errors="replace").splitlines()):
        fault = read_program_fault(facts)
        if fault.kind == "limit" or (fault.severity == "error" and not open_collections()):
            _waiting.fault = fault
            return True
        log.add_call_fault(fault)
        if open_collections():
            _collect(fault)
        elif _identity(fault) not in _shown_warnings:
            _shown_warnings.add(_identity(fault))
            print(f"opbook: warning: {fault}", file=sys.stderr)
    return False


@functools.cache
def listen() -> _Listener:
    """From now on, raise errors at the call and show warnings. The engine points at the result."""
    functions = (ctypes.cast(ctypes.pythonapi[name], c_void_p) for name in _PYTHONS_FUNCTIONS)
    listener = _Listener(_ask, _tell, _WaitingFault, lambda: None, Exception, *functions)
    engine = runtime.load()
    engine.opbook_listen(ctypes.byref(listener))
    atexit.register(engine.opbook_listen, None)
    return listener
