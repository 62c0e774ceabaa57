"""Tells the hooks of a struct's copy how that struct is aligned.

nvcc moves a struct in pieces no wider than its type's alignment, whatever its address is. The
sanitizers' hooks are not given the alignment, so it is read from what the compiler leaves nearby.
"""

import re
from collections.abc import Iterator

from opbook.sim.compiler.assembly import Assembly, Call, Routine

#: They make clang print its code while each copy still has its alignment.
CLANG_FLAGS = ["-mllvm", "-print-before=tsan"]

_WIDEST = 16
_RECORD = re.compile(
    r"^(\.Lubsan_data\d+):\n(?:\t\.(?:quad|xword|long|word)\t.*\n)+\t\.byte\t(\d+)", re.M
)
_HOOK = re.compile(r"opbook_hook_(?:(?:read|write)(\d+|_range)|memmove)")
_FUNCTION = re.compile(r'^define [^@\n]*@"?([\w.$]+)"?\(.*?^}', re.MULTILINE | re.DOTALL)
_COPY = re.compile(r"call [^@\n]*@(llvm\.)?mem(?:cpy|move)\b(.*)")


def _by_gcc(
    assembly: Assembly, routine: Routine, records: dict[str, int]
) -> Iterator[tuple[Call, int]]:
    """The check of a pointer's alignment comes just before its hooks. Bytes need none."""
    alignment, start = 1, routine.begin
    for call in routine.calls:
        if call.symbol.startswith("__ubsan_handle_type_mismatch"):
            named = re.findall(r"\.Lubsan_data\d+", " ".join(assembly.lines[start : call.at]))
            alignment = records.get(named[-1], _WIDEST) if named else _WIDEST
        elif hook := _HOOK.search(assembly.lines[call.at]):
            if hook[1] == "_range" or (hook[1] == "16" and alignment == 8):
                yield call, alignment
            elif hook[1] != "16":
                alignment = 1
        start = call.at


def _by_clang(assembly: Assembly, routine: Routine, code: str) -> Iterator[tuple[Call, int]]:
    calls = [call for call in routine.calls if "opbook_hook_memmove" in assembly.lines[call.at]]
    copies = _COPY.findall(code)
    for call, (is_struct, operands) in zip(calls, copies, strict=False):
        if is_struct and len(calls) == len(copies):
            # A local variable on one side may be aligned further than its type.
            yield call, min(map(int, re.findall(r"align (\d+)", operands)), default=_WIDEST)


def mark(assembly: Assembly, clangs_code: str | None) -> None:
    functions = {found[1]: found[0] for found in _FUNCTION.finditer(clangs_code or "")}
    text = "\n".join(assembly.lines) if clangs_code is None else ""
    records = {label: 1 << int(power) for label, power in _RECORD.findall(text)}
    for routine in assembly.routines.values():
        for call, alignment in (
            _by_gcc(assembly, routine, records)
            if clangs_code is None
            else _by_clang(assembly, routine, functions.get(routine.symbol, ""))
        ):
            if alignment < _WIDEST:
                assembly.lines[call.at] = _HOOK.sub(
                    rf"\g<0>_by{alignment}", assembly.lines[call.at]
                )
