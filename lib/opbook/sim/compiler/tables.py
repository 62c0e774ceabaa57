"""Adds the table that tells the engine about an object's lines and kernels: `Table` in code.h.

It comes from the `.loc` directives, so no tool is needed to read debug information.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opbook.sim.compiler.assembly import C_PREFIX, LOCAL, Assembly, Place, Routine, resolved
from opbook.toolchain.preprocessed import stretches

#: Put before each source, so that it shows the engine its table when it is loaded. The three
#: hooks are for `let_endings_throw`.
REGISTRATION = """
# 1 "<opbook>" 3
extern "C" {
__attribute__((visibility("hidden"))) extern char opbook_table;
__attribute__((visibility("default"))) void opbook_register(char*);
#pragma GCC visibility push(default)
__attribute__((noreturn)) void opbook_hook_exit(int);
__attribute__((noreturn)) void opbook_hook_abort();
__attribute__((noreturn)) void opbook_hook_assert_fail(const char*, ...);
#pragma GCC visibility pop
__attribute__((constructor(101))) static void opbook_announce() { opbook_register(&opbook_table); }
}
"""

_END_OF_FUNCTION, _SYSTEM_LINE = -2, -1
_LONGEST_LINE = 1000
_LOOP = re.compile(r"\b(for|while|do)\b")
_ENDLESS = re.compile(r"\bwhile\s*\(\s*(true|1)\s*\)|\bfor\s*\([^;]*;\s*;")
_WAIVER = re.compile(r"(?://|/\*).*?opbook:\s*allow\s+([\w-]+(?:\s*,\s*[\w-]+)*)")


@dataclass(frozen=True)
class Traits:
    """In the order of the flags in `Table`."""

    is_cuda: bool
    is_fast: bool
    #: Whether it is part of a program, and is not called from Python.
    is_standalone: bool
    has_per_thread_streams: bool
    #: Whether it is part of a library that Python imports, and that may throw to it.
    is_extension: bool = False
    #: Of the GPU that it is built for.
    capability: int = 75


def user_lines(preprocessed: str, folder: Path) -> dict[Place, str]:
    """Return each line outside the system's headers, as the compiler saw it."""
    lines: dict[Place, str] = {}
    files: dict[str, Path] = {}
    for stretch in stretches(preprocessed):
        if not stretch.is_system:
            file = files.get(stretch.file) or files.setdefault(
                stretch.file, resolved(folder, stretch.file)
            )
            text = preprocessed[stretch.start : stretch.end]
            for number, line in enumerate(text.split("\n"), stretch.first_line):
                lines[file, number] = lines.get((file, number)) or line.rstrip()
    return lines


def _as_written(places: list[Place]) -> Iterator[str]:
    texts: dict[Path, list[bytes]] = {}
    for file, line in places:
        if file not in texts:
            texts[file] = file.read_bytes().splitlines() if file.is_file() else []
        yield b"".join(texts[file][line - 1 : line]).decode("utf-8-sig", "replace").strip()


def _indentation(text: str) -> int:
    return len(text) - len(text.lstrip())


def _head_of_loop(places: list[Place], texts: list[str], index: int) -> int:
    """A loop's head may take no step of its own, so it is found by the indentation."""
    is_head, depth = _LOOP.search(texts[index]), _indentation(texts[index])
    for earlier in range(index - 1, max(index - 200, -1), -1):
        before = texts[earlier]
        if places[earlier][0] != places[index][0] or depth == 0:
            break
        if is_head:  # of an inner loop, if it is the first line of a `while (true)`
            return earlier if _indentation(before) < depth and _ENDLESS.search(before) else index
        if _indentation(before) < depth and _LOOP.search(before):
            return earlier
        depth = min(depth, _indentation(before))
    return index


def _label_lines(assembly: Assembly, known: dict[Place, str], is_fast: bool) -> list[Place | int]:
    """Put a numbered label wherever the source line changes, and list what each one starts."""
    rows: list[Place | int] = []

    def start_row(at: int, row: Place | int) -> None:
        assembly.lines[at] += f"\n{LOCAL}opbook_{len(rows)}:"
        rows.append(row)

    for routine in assembly.routines.values():
        start_row(routine.begin, _SYSTEM_LINE)
        for at, place in routine.places:
            # What an optimizer has inlined from a header counts as the line that it came to.
            row = place if place in known else rows[-1] if is_fast else _SYSTEM_LINE
            if row != rows[-1]:
                # gcc can give a step's hook a line far from its block, so it takes the next one.
                before = at - 1 - assembly.lines[at - 1].endswith(":")
                start_row(before - 1 if "cov_trace_pc" in assembly.lines[before] else at, row)
        start_row(routine.end, _END_OF_FUNCTION)
    return rows


def static_shared_bytes(assembly: Assembly, kernel: Routine) -> int:
    """Add up the shared arrays of a kernel and of all that it may call, as nvcc does."""
    arrays, seen, to_visit = set(), {kernel.symbol}, [kernel]
    while to_visit:
        routine = to_visit.pop()
        arrays |= {note for note in routine.notes.items() if note[0].startswith("shared")}
        for call in routine.calls:
            if (callee := assembly.routine_of(call.symbol)) and callee.symbol not in seen:
                seen.add(callee.symbol)
                to_visit.append(callee)
    return sum(size for _, size in arrays)


def _as_json(value: object) -> str:
    return f".asciz {json.dumps(json.dumps(value))}"


def _kernel_rows(assembly: Assembly) -> Iterator[tuple[str, str]]:
    """Yield each kernel's row, and the text that it points at."""
    for number, routine in enumerate(assembly.routines.values()):
        if "kernel" not in routine.notes:
            continue
        unpacker = "0"
        for call in routine.calls:
            if "opbook_unpack" in call.symbol:
                unpacker = C_PREFIX + call.symbol
                assembly.remove(call)
        begin, end = f"{LOCAL}opbook_begin_{number}", f"{LOCAL}opbook_end_{number}"
        assembly.lines[routine.begin] += f"\n{begin}:"
        assembly.lines[routine.end] += f"\n{end}:"
        limits = f"{routine.notes['kernel']}, {static_shared_bytes(assembly, routine)}"
        label = f"{LOCAL}opbook_kernel_{number}"
        row = f".quad {C_PREFIX}{routine.symbol}, {begin}, {end}, {limits}, {label}, {unpacker}"
        file, first = routine.places[0][1]
        last = max(line for _, (other, line) in routine.places if other == file)
        yield row, f"{label}: {_as_json([routine.symbol, str(file), first, last])}"


def with_table(
    assembly: Assembly, known: dict[Place, str], traits: Traits, main: Path | None, origin: object
) -> str:
    """Return the finished assembly.

    If there is a `main` file, a fault in one of its headers is given the line of `main` that led
    there.
    """
    sees_all = not traits.is_standalone and assembly.hooks_see_all_memory()
    kernels = list(_kernel_rows(assembly))
    rows = _label_lines(assembly, known, traits.is_fast)
    used = {row for row in rows if isinstance(row, tuple)}
    used |= {place for place, text in known.items() if _LOOP.search(text)}
    places = sorted(used, key=lambda place: (place[0] != main, str(place[0]), place[1]))
    numbers: dict[Place | int, int] = {place: number for number, place in enumerate(places)}
    compiled = [known[place] for place in places]

    lines, texts = [], [f"{LOCAL}opbook_origin: {_as_json(origin if kernels else None)}"]
    texts += [text for _, text in kernels]
    for index, ((file, number), text) in enumerate(zip(places, _as_written(places), strict=True)):
        own, head = f"{LOCAL}opbook_line_{index}", _head_of_loop(places, compiled, index)
        lines.append(
            f"{own}: .quad {own}_json, {own}_waived, {LOCAL}opbook_line_{head}, {number}, "
            f"{main in (None, file):d}, 0"
        )
        described = [file.name, number, text[:_LONGEST_LINE], compiled[index][:_LONGEST_LINE]]
        waived = " ".join(_WAIVER.findall(text))
        texts.append(f"{own}_json: {_as_json(described)}")
        texts.append(
            f"{own}_waived: .asciz {json.dumps(waived.encode('ascii', 'ignore').decode())}"
        )

    flags = ", ".join(f"{flag:d}" for flag in (*vars(traits).values(), sees_all))
    parts = [f"{LOCAL}opbook_{name}" for name in ("lines", "rows", "kernels", "texts")]
    # First in the data, where it marks the start of the library's variables.
    table = [".data", ".p2align 3", f"{C_PREFIX}opbook_table:"]
    table.append(f".quad {flags}, {LOCAL}opbook_origin")
    table.append(f".quad {parts[0]}, {parts[1]}, {parts[2]}, {parts[2]}, {parts[3]}")
    labelled = [f".quad {LOCAL}opbook_{i}, {numbers.get(row, row)}" for i, row in enumerate(rows)]
    for label, part in zip(
        parts, (lines, labelled, [row for row, _ in kernels], texts), strict=True
    ):
        table += [f"{label}:", *part]
    return "\n".join([*table, ".text", *assembly.lines, ""])
