"""Edits the compiler's assembly: sends its hooks to our runtime, and adds a table of source lines.

The table comes from the `.loc` directives, so no tool is needed to read debug information.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from opbook.toolchain.preprocessed import stretches, unescape

_C_PREFIX, _LOCAL = ("_", "L") if sys.platform == "darwin" else ("", ".L")
_END_OF_FUNCTION = -1
_MOST_PLACES = 2**16 - 1

# Each symbol's hook in engine/hooks.h. The first pattern that fits is used.
_HOOKS = {
    r"__tsan_(?:unaligned_)?((?:read|write)(?:\d+|_range))": r"\1",
    r"__asan_loadN_noabort": "read_range",
    r"__asan_load(\d+)_noabort": r"read\1",
    r"(?:__tsan_)?mem(?:cpy|move)": "memmove",
    r"(?:__tsan_)?memset": "memset",
    r"__(tsan_atomic\d+_compare_exchange)_weak": r"\1_strong",
    r"__(tsan_atomic\d+_\w+|tsan_atomic_thread_fence|ubsan_handle_\w+)": r"\1",
    r"__[at]san_\w+": "nothing",
    r"__(sanitizer_cov_trace_pc|assert_fail|assert_rtn)": r"\1",
    r"(abort|exit|malloc|calloc|realloc|free)": r"\1",
    r"_Zn[wa]m": "new",
    r"_Zd[la]Pvm?": "free",
    r"_ZSt21__glibcxx_assert_failPKciS0_S0_": "glibcxx_assert_fail",
}
_CUDA_HOOKS = {**_HOOKS, "printf": "printf"}
# With these, memory is allocated or freed where no hook sees it, or kept outside the library.
_UNSEEN_MEMORY = re.compile(
    r"free|realloc(array)?|_Zd[la]Pv\w*|\w*(align_val_t|aligned_alloc|memalign|mmap)\w*"
    r"|_*get(line|delim)|setv?buf|putenv|pthread_setspecific|__cxa_thread_atexit|_tlv_atexit"
    r"|_ZN?St(?!ls|\w*(error|argument|range)C[12]E)"
    r"\w*(basic_string|stringbuf|filesystem|rdbuf|locale)\w*"
)
LOOP = re.compile(r"\b(for|while|do)\b")
_CALL = re.compile(rf"(\s+(?:callq?|bl)\s+\*?){_C_PREFIX}(\w+)(.*)")
_LABEL = re.compile(r"\w+:")
_FILE = re.compile(r'\s+\.file\s+(\d+)((?:\s+"(?:\\.|[^"\\])*")+)')
_LOC = re.compile(r"\s+\.loc\s+(\d+)\s+([1-9]\d*)")
# What -ftrivial-auto-var-init=pattern loads into an unset local on x86-64, and what it gets here.
# gcc's double is below every float, and fmax skips clang's NaN, so a maximum that starts from one
# is right by luck. A double of 0.42424 spoils a maximum, a minimum and a sum alike.
_UNSET_LOCALS = {
    r"(\.LC\d+:\n\t\.long\t-16843010\n\t\.long\t)-16843010\n(?!\t\.long)": r"\g<1>0x3fdb26c9\n",
    r"0xffffffffffffffff +#+ double NaN": "0x3fdb26c9fefefefe",
    r"0xffffffff +#+ float NaN": "0xfefefefe",  # as under gcc
}

Place = tuple[Path, int]


def _redirected(lines: list[str], is_cuda: bool) -> Iterator[str]:
    hooks = _CUDA_HOOKS if is_cuda else _HOOKS
    # With gcc, reads come from AddressSanitizer's pass: see building.py.
    reads_come_twice = any("__asan_load" in line for line in lines)
    # What the source defines itself, such as its own operator new, is left to it.
    own = [line[len(_C_PREFIX) : line.index(":")] for line in lines if _LABEL.match(line)]
    renamed = dict(zip(own, own, strict=True))

    def rename(symbol: str) -> str:
        if reads_come_twice and symbol.startswith("__tsan_read"):
            return ""
        for pattern, hook in hooks.items():
            if match := re.fullmatch(pattern, symbol):
                return f"opbook_hook_{match.expand(hook)}"
        return symbol

    for line in lines:
        if call := _CALL.fullmatch(line):
            if call[2] not in renamed:
                renamed[call[2]] = rename(call[2])
            line = f"{call[1]}{_C_PREFIX}{renamed[call[2]]}{call[3]}" if renamed[call[2]] else ""
        elif "tsan_init" in line:  # gcc's constructor jumps to it, and may list it
            line = line.replace("__tsan_init", "opbook_hook_nothing")
        yield line


def _hooks_see_all_memory(lines: list[str]) -> bool:
    text = "\n".join(lines)
    operands = " ".join(re.findall(r"(?m)^\t(?:\w+|\.quad|\.xword)[ \t]+(.*)", text))
    used = set(re.findall(rf"(?<![\w.]){_C_PREFIX}(\w+)", operands))
    defined = set(re.findall(rf"(?m)^(?:\s*\.set\s+)?{_C_PREFIX}(\w+)[:,]", text))
    return not any(map(_UNSEEN_MEMORY.fullmatch, used - defined))


def _user_lines(preprocessed: str, folder: Path) -> dict[Place, str]:
    """Return each line outside the system's headers, as the compiler saw it."""
    lines: dict[Place, str] = {}
    for stretch in stretches(preprocessed):
        if not stretch.is_system:
            file, text = _resolved(folder, stretch.file), preprocessed[stretch.start : stretch.end]
            for number, line in enumerate(text.split("\n"), stretch.first_line):
                lines[file, number] = lines.get((file, number)) or line.rstrip()
    return lines


def _resolved(*parts: str | Path) -> Path:
    return Path(os.path.realpath(Path(*parts)))


def _labelled(
    lines: Iterator[str], folder: Path, known: dict[Place, str]
) -> tuple[list[str], list[Place | int]]:
    """Put a numbered label wherever the source line changes, and list what each one starts."""
    files: dict[str, Path] = {}
    labelled: list[str] = []
    rows: list[Place | int] = [_END_OF_FUNCTION]
    for line in lines:
        labelled.append(line)
        row = rows[-1]
        if location := _LOC.match(line):
            place = files[location[1]], int(location[2])
            row = place if place in known else 0
        elif ".cfi_endproc" in line:
            row = _END_OF_FUNCTION
        elif file := _FILE.match(line):
            parts = re.findall(r'"((?:\\.|[^"\\])*)"', file[2])
            files[file[1]] = _resolved(folder, *map(unescape, parts))
        if row != rows[-1]:
            # gcc can give a step's hook a line far from its block, so it takes the line after it.
            is_after_step = location and "cov_trace_pc" in labelled[-2]
            labelled.insert(
                len(labelled) - 2 * bool(is_after_step), f"{_LOCAL}opbook_{len(rows) - 1}:"
            )
            rows.append(row)
    return labelled, rows[1:]


def _as_written(places: list[Place]) -> Iterator[str]:
    texts: dict[Path, list[bytes]] = {}
    for file, line in places:
        if file not in texts:
            texts[file] = file.read_bytes().splitlines() if file.is_file() else []
        yield b"".join(texts[file][line - 1 : line]).decode("utf-8-sig", "replace").strip()


def instrument(assembly: str, preprocessed: str, source: Path, main: Path) -> str:
    """Return assembly that also exports `opbook_lines` and `opbook_description`.

    `main` is the learner's file, which `source` may only include. The compiler ran in their folder.
    """
    is_cuda, known = source.suffix == ".cu", _user_lines(preprocessed, main.parent)
    if source != main:
        wrapper = _resolved(source)
        known = {place: text for place, text in known.items() if place[0] != wrapper}
    for pattern, telling in _UNSET_LOCALS.items():
        assembly = re.sub(pattern, telling, assembly)
    lines, rows = _labelled(_redirected(assembly.split("\n"), is_cuda), main.parent, known)
    main = _resolved(main)
    used = {row for row in rows if isinstance(row, tuple)}
    used |= {place for place, text in known.items() if LOOP.search(text)}
    places = sorted(used, key=lambda place: (place[0] != main, place))[:_MOST_PLACES]
    numbers: dict[Place | int, int] = {place: number for number, place in enumerate(places, 1)}
    numbers[_END_OF_FUNCTION] = _END_OF_FUNCTION

    described = [
        [file.name, line, text, known[file, line]]
        for (file, line), text in zip(places, _as_written(places), strict=True)
    ]
    description = json.dumps({"is_cuda": is_cuda, "main": main.name, "places": described})
    main_places, sees_all = sum(file == main for file, _ in places), _hooks_see_all_memory(lines)
    data = [".data", ".p2align 3", f".globl {_C_PREFIX}opbook_lines", f"{_C_PREFIX}opbook_lines:"]
    data.append(f".quad {main_places}, {sees_all:d}, {len(rows)}")
    data += [f".quad {_LOCAL}opbook_{i}, {numbers.get(row, 0)}" for i, row in enumerate(rows)]
    data += [f".globl {_C_PREFIX}opbook_description", f"{_C_PREFIX}opbook_description:"]
    return "\n".join([*data, f".asciz {json.dumps(description)}", ".text", *lines, ""])
