"""What nvcc refuses in device code, and the host's compiler would let through."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from opbook.sim.compiler.assembly import C_PREFIX, Assembly, Place, Routine, resolved
from opbook.sim.compiler.tables import static_shared_bytes
from opbook.sim.compiler.translate import Function
from opbook.sim.compiler.unsupported import refusal
from opbook.toolchain import BuildError

_MAX_STATIC_SHARED_BYTES = 48 * 1024
_VARIABLE_LENGTH = re.compile(r"^(.+?):(\d+):\d+: warning: .*\[-Wvla", re.MULTILINE)
# A variable in an instruction of x86-64, or of Arm.
_ADDRESSED = re.compile(r"(?<![\w.$])(\w+)(?:@\w+|\+\d+)?\(%rip\)|adrp\s+\w+, (?::got:)?(\w+)")
# The parts of the host's libraries that beginners try in a kernel.
_HOST_LIBRARY = {
    r"(s?rand|random|[dl]rand48|time|u?sleep|exit|abort|f?puts|[fs]n?printf|f?scanf|fopen|fflush"
    r"|qsort|ato[if]|str(len|n?cpy|n?cmp|cat))": r"\1",
    r"_ZNSols\w+|_ZStlsISt11char_traits\w+": "std::cout <<",
    r"_ZNK?St(?:7__cxx11|3__1)?\d+"
    r"(vector|basic_string|map|set|list|deque|unordered_map)I\w+": r"std::\1",
    r"_ZN?St(?:3__1)?\d+(sort|stable_sort)I\w+": r"std::\1",
}


class Sides:
    """Tells which of the source's functions a routine of its assembly is."""

    def __init__(self, functions: Sequence[Function], folder: Path) -> None:
        self._folder = folder
        self._by_file: dict[Path, list[Function]] = {}
        paths = {file: resolved(folder, file) for file in {f.file for f in functions}}
        for function in functions:
            self._by_file.setdefault(paths[function.file], []).append(function)

    def at(self, place: Place) -> Iterator[Function]:
        return (f for f in self._by_file.get(place[0], ()) if place[1] in f.lines)

    def _of(self, routine: Routine | None) -> list[Function]:
        # A lambda or a local class runs wherever it is called.
        if not routine or not routine.places or routine.symbol.startswith("_ZZ"):
            return []
        return [
            function
            for function in self.at(routine.places[0][1])
            if routine.symbol == function.name
            or (function.name and f"{len(function.name)}{function.name}" in routine.symbol)
        ]

    def host_only(self, routine: Routine | None) -> Function | None:
        found = self._of(routine)
        return found[0] if found and all(f.is_host_only for f in found) else None

    def device_only(self, routine: Routine | None) -> Function | None:
        found = self._of(routine)
        return found[0] if found and all(f.is_device_only for f in found) else None

    def refuse_variable_lengths(self, remarks: str) -> None:
        for file, line in _VARIABLE_LENGTH.findall(remarks):
            around = list(self.at((resolved(self._folder, file), int(line))))
            if around and all(function.is_device_only for function in around):
                raise BuildError(
                    f"{file}:{line}: error: in device code an array's size must be a constant "
                    "expression, which an argument, blockDim and warpSize are not. Use a constexpr "
                    "number, or `extern __shared__` with its size in the launch"
                )


def _error(place: Place | None, message: str) -> BuildError:
    return BuildError(f"{place[0].name}:{place[1]}: error: {message}" if place else message)


def _host_name(symbol: str, assembly: Assembly, sides: Sides) -> str | None:
    routine = assembly.routine_of(symbol)
    if function := sides.host_only(routine):
        return function.name
    matches = ((re.fullmatch(pattern, symbol), name) for pattern, name in _HOST_LIBRARY.items())
    is_own = routine and routine.places and any(sides.at(routine.places[0][1]))
    return None if is_own else next((found.expand(name) for found, name in matches if found), None)


def _refuse_host_calls(
    routine: Routine, caller: Function, assembly: Assembly, sides: Sides
) -> None:
    for call in routine.calls:
        if not call.symbol.startswith("__") and (name := _host_name(call.symbol, assembly, sides)):
            message = f"`{caller.name}` runs on the GPU, and cannot call the host function `{name}`"
            if sides.host_only(assembly.routine_of(call.symbol)):
                message += ". Mark it __device__, or __host__ __device__"
            raise _error(call.place, message)


def _refuse_device_calls(
    routine: Routine, caller: Function, assembly: Assembly, sides: Sides
) -> None:
    for call in routine.calls:
        callee = assembly.routine_of(call.symbol)
        if callee and "kernel" not in callee.notes and (found := sides.device_only(callee)):
            raise _error(
                call.place,
                f"`{caller.name}` runs on the host, and cannot call the __device__ function "
                f"`{found.name}`. Mark that __host__ __device__",
            )


def refuse_calls_across(assembly: Assembly, sides: Sides) -> None:
    for routine in assembly.routines.values():
        if caller := sides.device_only(routine):
            _refuse_host_calls(routine, caller, assembly, sides)
        elif caller := sides.host_only(routine):
            _refuse_device_calls(routine, caller, assembly, sides)


def refuse_host_variables(assembly: Assembly, sides: Sides, names: frozenset[str]) -> None:
    symbols = {C_PREFIX + s: name for name in names for s in (name, f"_ZL{len(name)}{name}")}
    for routine in assembly.routines.values():
        if not (function := sides.device_only(routine)):
            continue
        for at in range(routine.begin, routine.end):
            used = _ADDRESSED.search(assembly.lines[at])
            if used and (name := symbols.get(used[used.lastindex or 0])):
                raise _error(
                    next(place for start, place in reversed(routine.places) if start < at),
                    f"`{function.name}` runs on the GPU, and cannot use the host's variable "
                    f"`{name}`. Pass it as an argument, or make it const or __device__",
                )


def _users_place(
    assembly: Assembly, routine: Routine, at: int, known: Container[Place]
) -> Place | None:
    """Return the line that has led to this position, if it lies in one of our headers."""
    to_visit, seen = [(routine, at)], {routine.symbol}
    for inner, position in to_visit:
        for start, place in reversed(inner.places):
            if start <= position and place in known:
                return place
        for outer in assembly.routines.values():
            for call in outer.calls:
                if assembly.routine_of(call.symbol) is inner and outer.symbol not in seen:
                    seen.add(outer.symbol)
                    to_visit.append((outer, call.at))
    return None


def refuse_what_the_model_lacks(assembly: Assembly, own: int, known: Container[Place]) -> None:
    """An inline function or a template that nothing uses is not in the assembly, and may stay."""
    for routine in assembly.routines.values():
        for at, need, capability in routine.needs:
            if capability > own:
                place = _users_place(assembly, routine, at, known)
                raise _error(place, refusal(need, capability, own))


def refuse_large_shared_memory(assembly: Assembly) -> None:
    for routine in assembly.routines.values():
        size = static_shared_bytes(assembly, routine) if "kernel" in routine.notes else 0
        if size > _MAX_STATIC_SHARED_BYTES:
            raise _error(
                routine.places[0][1],
                f"this kernel has {size:,} bytes of static shared memory, "
                "which is limited to 48 KB",
            )
