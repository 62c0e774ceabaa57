"""A simulated library, and a call into it with tensors."""

import ctypes
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from opbook._output import CALL_BYTES, call_allowance, capped, may_print, sink_of
from opbook.sim import host_tracing, limits, log, profiling, runtime, tracing
from opbook.sim.arguments import Arguments
from opbook.sim.faults import KernelFault, open_collections
from opbook.sim.reports import read_call_fault


def _address_of(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


class Program:
    """The library at `path`, which `build_program` made."""

    def __init__(self, path: str) -> None:
        runtime.load()
        self.library, self._may_print = ctypes.CDLL(path), may_print(path)
        description = json.loads(ctypes.string_at(_address_of(self.library, "opbook_description")))
        self._is_cuda, self._main = description["is_cuda"], description["main"]

    def __reduce__(self) -> tuple[Any, ...]:
        # Enough for another process on this machine, such as `verify`'s worker.
        return Program, (self.library._name,)

    def _settings(self, arguments: Arguments) -> runtime.Settings:
        max_elements = limits.MAX_ELEMENTS if self._is_cuda else limits.MAX_CPP_ELEMENTS
        if arguments.elements > max_elements:
            limit = "elements" if self._is_cuda else "cpp elements"
            raise KernelFault.of("limit", f"{limits.explain(limit)}.")
        traces = tracing.open_traces() if self._is_cuda else []
        recorded = traces[0]._accesses if traces else 0
        return runtime.Settings(
            max_threads=limits.MAX_THREADS,
            max_bytes=max_elements * ctypes.sizeof(ctypes.c_float),
            max_steps=limits.max_steps() if self._is_cuda else 2**63 - 1,
            max_printed_bytes=CALL_BYTES,
            goes_on=bool(open_collections()),
            is_traced=bool(traces) if self._is_cuda else host_tracing.is_open(),
            is_profiled=bool(profiling.open_profiles()),
            max_traced_threads=limits.MAX_TRACED_THREADS,
            max_accesses=limits.MAX_ACCESSES - recorded,
            multiprocessors=limits.MULTIPROCESSORS,
        )

    def call(
        self,
        entry: str,
        tensors: Mapping[str, Tensor],
        make_arguments: Callable[[Mapping[str, int]], Sequence[int | None]],
    ) -> str:
        """Run `const char* entry(...)` on copies of CPU tensors, and keep them if all goes well.

        `make_arguments` gets each copy's address by name, and returns up to three pointers. The
        result is the entry's message, which is empty if it returned null.
        """
        arguments, allowance = Arguments(tensors), call_allowance()
        has_limit = self._is_cuda or limits.stops_idle_cpp()
        with capped(allowance) if self._may_print else nullcontext():
            outcome = runtime.call(
                _address_of(self.library, entry),
                self._settings(arguments),
                arguments.buffers,
                lambda copies: make_arguments(arguments.addresses(copies)),
                limits.max_idle_seconds() if has_limit else math.inf,
            )
        if outcome.printed:
            allowance.spend(outcome.printed.encode(), sink_of(sys.stdout))
        if not self._is_cuda and outcome.accesses:
            host_tracing.record(outcome, arguments)
        if outcome.launches:
            tracing.record(outcome.launches, outcome.accesses, arguments.views_of)
        for facts in map(json.loads, outcome.findings.splitlines()):
            fault = read_call_fault(
                facts, self._main, arguments.views_of, outcome.seconds, outcome.was_idle
            )
            log.add_call_fault(fault)
            if not open_collections() or fault.kind == "limit":
                raise fault
            for collection in open_collections():
                collection.append(fault)
        return outcome.failure
