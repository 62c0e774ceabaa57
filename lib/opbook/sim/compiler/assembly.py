"""Reads the compiler's assembly as functions, and sends its hooks to the engine."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opbook._output import WAYS_TO_PRINT
from opbook.toolchain.preprocessed import unescape

C_PREFIX, LOCAL = ("_", "L") if sys.platform == "darwin" else ("", ".L")

Place = tuple[Path, int]

# Each symbol's hook in the engine's hooks.h or libc.h. The first pattern that fits is used, and
# an empty name removes the call.
_ALWAYS = {
    r"__(tsan_atomic\d+_compare_exchange)_weak": r"\1_strong",
    r"__(tsan_atomic\d+_\w+|tsan_atomic_thread_fence|assert_fail|assert_rtn)": r"\1",
    r"(exit|clock)": r"\1",
}
FAST_HOOKS = {**_ALWAYS, r"__tsan_(unaligned_)?volatile_\w+": "take_turn", r"__tsan_\w+": ""}
CHECKING_HOOKS = {
    **_ALWAYS,
    r"__tsan_(?:unaligned_)?((?:volatile_)?(?:read|write)(?:\d+|_range))": r"\1",
    r"__tsan_vptr_update": "write8",
    r"__tsan_vptr_read": "read8",
    r"__asan_loadN_noabort": "read_range",
    r"__asan_load(\d+)_noabort": r"read\1",
    r"(?:__tsan_)?mem(?:cpy|move)": "memmove",
    r"(?:__tsan_)?memset": "memset",
    r"__[at]san_\w+": "",
    r"__(ubsan_handle_\w+|sanitizer_cov_trace_pc)": r"\1",
    r"(abort|malloc|calloc|realloc|free)": r"\1",
    r"__cxa_(guard_acquire|guard_release)": r"\1",
    r"_Zn[wa]m": "new",
    r"_Zd[la]Pvm?": "free",
    r"_ZSt21__glibcxx_assert_failPKciS0_S0_": "glibcxx_assert_fail",
}
# With gcc, reads come from AddressSanitizer's pass: see pipeline.py.
GCC_READS = {r"__tsan_read\w+": "", r"__tsan_volatile_read\d+": "take_turn"}

STEP = "__sanitizer_cov_trace_pc"
_IS_LINUX_X86 = (sys.platform, platform.machine()) == ("linux", "x86_64")
# It stands in for a call, so it may use the registers that a call may.
_INLINE_STEP = (
    "\tmovq opbook_pace@GOTPCREL(%rip), %rax; movq (%rax), %rcx; incq %rcx; movq %rcx, (%rax); "
    "cmpq 8(%rax), %rcx; jb 1f; call *opbook_hook_counted_step@GOTPCREL(%rip); 1: # cov_trace_pc"
)
_JUMP_TO_BARRIER = "\tleaq 1f(%rip), %rdi; jmp *opbook_jump_to_barrier@GOTPCREL(%rip); 1:"

# With these, memory is allocated or freed where no hook sees it, or kept outside the library.
_UNSEEN_MEMORY = re.compile(
    r"free|realloc(array)?|_Zd[la]Pv\w*|\w*(align_val_t|aligned_alloc|memalign|mmap)\w*"
    r"|_*get(line|delim)|setv?buf|putenv|pthread_setspecific|__cxa_thread_atexit|_tlv_atexit"
    r"|_ZN?St(?!ls|\w*(error|argument|range)C[12]E)"
    r"\w*(basic_string|stringbuf|filesystem|rdbuf|locale)\w*"
)
_PRINTS = re.compile(rf"\w*({WAYS_TO_PRINT})(_chk|_unlocked|E)?")
_SYMBOL = r"[\w.$]+"  # clang numbers its lambdas as $_0
_CALL = re.compile(rf"(\s+(?:callq?|bl)\s+\*?){C_PREFIX}({_SYMBOL})(.*)")
_LABEL = re.compile(rf"{C_PREFIX}(?!\.)({_SYMBOL}):")
_ALIAS = re.compile(rf"\s*\.set\s+{C_PREFIX}({_SYMBOL}), ?{C_PREFIX}(?![.\d])({_SYMBOL})")
_NOTE = re.compile(r"\s*(?:\.set\s+)?opbook_note_(\w+)\s*[,=]\s*(\d+)")
_NEED = re.compile(r"\s*(?:\.set\s+)?opbook_needs_(\w+)\s*[,=]\s*(\d+)")
_FILE = re.compile(r'\s+\.file\s+(\d+)((?:\s+"(?:\\.|[^"\\])*")+)')
_LOC = re.compile(r"\s+\.loc\s+(\d+)\s+([1-9]\d*)")
_GROUPED = re.compile(r'(\s*\.section\s+([^,]+),"\w*)G(\w*",[@%]\w+(?:,\d+)?),([^,]+),comdat')
# What -ftrivial-auto-var-init=pattern loads into an unset local on x86-64, and what it gets here.
# gcc's double is below every float, and fmax skips clang's NaN, so a maximum that starts from one
# is right by luck. A double of 0.42424 spoils a maximum, a minimum and a sum alike.
_UNSET_LOCALS = {
    r"(\.LC\d+:\n\t\.long\t-16843010\n\t\.long\t)-16843010\n(?!\t\.long)": r"\g<1>0x3fdb26c9\n",
    r"0xffffffffffffffff +#+ double NaN": "0x3fdb26c9fefefefe",
    r"0xffffffff +#+ float NaN": "0xfefefefe",  # as under gcc
}


def resolved(*parts: str | Path) -> Path:
    return Path(os.path.realpath(Path(*parts)))


@dataclass
class Call:
    #: Its position among the assembly's lines.
    at: int
    symbol: str
    place: Place | None


@dataclass
class Routine:
    """One function's code."""

    symbol: str
    #: The positions of its label and of its end.
    begin: int
    end: int = 0
    #: Where the source line changes.
    places: list[tuple[int, Place]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    #: The constants that the translator has left in it.
    notes: dict[str, int] = field(default_factory=dict)
    #: What it uses that not every GPU has: its position, its name and the capability that it needs.
    needs: list[tuple[int, str, int]] = field(default_factory=list)


class Assembly:
    """`lines` may be changed, but each stays at its position. The compiler ran in `folder`."""

    def __init__(self, text: str, folder: Path, has_patterns: bool) -> None:
        for pattern, telling in _UNSET_LOCALS.items() if has_patterns else ():
            text = re.sub(pattern, telling, text)
        self.lines = text.split("\n")
        self.aliases: dict[str, str] = {}
        self.routines = {routine.symbol: routine for routine in self._read(folder)}

    def _read(self, folder: Path) -> Iterator[Routine]:
        files: dict[str, Path] = {}
        routine, place, is_open = Routine("", 0), None, False
        for at, line in enumerate(self.lines):
            if location := _LOC.match(line):
                place = files[location[1]], int(location[2])
                routine.places.append((at, place))
            elif call := _CALL.match(line):
                routine.calls.append(Call(at, call[2], place))
            elif not is_open and (label := _LABEL.match(line)):
                routine = Routine(label[1], at)
            elif ".cfi_startproc" in line:
                is_open = True
            elif ".cfi_endproc" in line:
                routine.end, is_open = at, False
                yield routine
                routine = Routine("", at)
            elif file := _FILE.match(line):
                parts = re.findall(r'"((?:\\.|[^"\\])*)"', file[2])
                files[file[1]] = resolved(folder, *map(unescape, parts))
            elif note := _NOTE.match(line):
                routine.notes[note[1]], self.lines[at] = int(note[2]), ""
            elif need := _NEED.match(line):
                routine.needs.append((at, need[1], int(need[2])))
                self.lines[at] = ""
            elif alias := _ALIAS.match(line):
                self.aliases[alias[1]] = alias[2]

    def routine_of(self, symbol: str) -> Routine | None:
        return self.routines.get(self.aliases.get(symbol, symbol))

    def calls(self) -> Iterator[Call]:
        for routine in self.routines.values():
            yield from routine.calls

    def remove(self, call: Call) -> None:
        self.lines[call.at] = ""

    def redirect(self, hooks: dict[str, str]) -> None:
        """What the source defines itself, such as its own operator new, is left to it."""
        found: dict[str, str | None] = {}
        for call in self.calls():
            if call.symbol not in found:
                matches = ((re.fullmatch(old, call.symbol), new) for old, new in hooks.items())
                names = (match.expand(new) for match, new in matches if match)
                found[call.symbol] = None if self.routine_of(call.symbol) else next(names, None)
            if (hook := found[call.symbol]) == "":
                self.remove(call)
            elif hook:
                old, new = C_PREFIX + call.symbol, f"{C_PREFIX}opbook_hook_{hook}"
                self.lines[call.at] = self.lines[call.at].replace(old, new, 1)
        for at, line in enumerate(self.lines):
            if "__tsan_init" in line:  # gcc's constructor jumps to it, and may list it
                self.lines[at] = line.replace("__tsan_init", "opbook_hook_nothing")

    def count_steps_inline(self, routine: Routine) -> None:
        """Spare all steps but the first their call. That one also looks at the stack."""
        steps = [call for call in routine.calls if call.symbol == STEP]
        for call in steps[1:] if _IS_LINUX_X86 else ():
            self.lines[call.at] = _INLINE_STEP

    def jump_to_barriers(self) -> None:
        """For fast code. The engine's blocks.h says why."""
        for call in self.calls() if _IS_LINUX_X86 else ():
            if call.symbol == "opbook_sync_threads":
                self.lines[call.at] = _JUMP_TO_BARRIER

    def keep_own_copies(self) -> None:
        """Make calls of inline functions go to this file's copies.

        The linker would keep any one copy of each, and that may be one with no hooks.
        """
        grouped = {
            at: found for at, line in enumerate(self.lines) if (found := _GROUPED.match(line))
        }
        of_code = {found[4] for found in grouped.values() if found[2].startswith(".text")}
        for at, found in grouped.items():
            if found[4] in of_code:
                is_code = found[2].startswith(".text")
                self.lines[at] = "\t.text" if is_code else found[1] + found[3]
        for number, routine in enumerate(self.routines.values()):
            self.lines[routine.begin] += f"\n{LOCAL}opbook_own_{number}:"
        numbers = {symbol: number for number, symbol in enumerate(self.routines)}
        for call in self.calls():
            if self.lines[call.at] and (callee := self.routine_of(call.symbol)):
                instruction = "bl" if self.lines[call.at].split()[0] == "bl" else "call"
                self.lines[call.at] = f"\t{instruction}\t{LOCAL}opbook_own_{numbers[callee.symbol]}"

    def outside_symbols(self) -> set[str]:
        text = "\n".join(self.lines)
        operands = " ".join(re.findall(r"(?m)^\t(?:\w+|\.quad|\.xword)[ \t]+(.*)", text))
        used = set(re.findall(rf"(?<![\w.]){C_PREFIX}(\w+)", operands))
        return used - set(re.findall(rf"(?m)^(?:\s*\.set\s+)?{C_PREFIX}(\w+)[:,]", text))

    def prints_only_by_printf(self) -> bool:
        return not any(map(_PRINTS.fullmatch, self.outside_symbols() - {"printf"}))

    def hooks_see_all_memory(self) -> bool:
        return not any(map(_UNSEEN_MEMORY.fullmatch, self.outside_symbols()))
