"""`KernelFault`, and the words for what the runtime found."""

import json
import re
import signal
from collections.abc import Sequence
from typing import Any

from opbook._notebook import show_in_notebook
from opbook.sim import limits
from opbook.sim.arrays import (
    KINDS,
    Access,
    Arguments,
    Array,
    Dim3,
    Line,
    flat,
    locate,
    name_thread,
    view_at,
)
from opbook.sim.assembly import LOOP
from opbook.sim.runtime import Outcome

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}
_ENDLESS = re.compile(r"\bwhile\s*\(\s*(true|1)\s*\)|\bfor\s*\([^;]*;\s*;")


class KernelFault(RuntimeError):
    """Simulated code did something wrong. The tensors are as they were before the call.

    An attribute that does not apply to the fault is None.

    Attributes:
        kind: `out-of-bounds`, `misaligned`, `race`, `uninitialized`, `barrier`, `mask`, `runaway`,
            `null-pointer`, `bad-pointer`, `division-by-zero`, `stack-overflow`, `assert`, `crash`,
            `unsupported`, `launch` (a GPU would refuse it) or `limit` (the simulator does).
        file: The name of the file that was loaded, or of the cell.
        line: Where in it.
        kernel: The name of the kernel.
        block: `blockIdx`, as (x, y, z).
        thread: `threadIdx`, likewise.
        array: The name of the argument or array.
        index: Counted in elements from its first. For a declared array, the subscript at fault.
        accesses: The access at fault, and for a race the earlier one before it.
    """

    __module__ = "opbook"

    kind: str
    file: str | None = None
    line: int | None = None
    kernel: str | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    array: str | None = None
    index: int | None = None
    accesses: tuple[Access, ...] = ()
    # For the picture.
    _array: Array | None = None
    _sizes: tuple[Dim3, Dim3] = ((1, 1, 1), (1, 1, 1))
    _other_thread: Dim3 | None = None
    _was_rendered = False

    @classmethod
    def of(cls, kind: str, text: str) -> "KernelFault":
        fault = cls(f"{kind}: {text}")
        fault.kind = kind
        return fault

    def _show_picture(self) -> None:
        if self._array or self.thread:
            show_in_notebook(lambda viz: viz.fault(self))

    def _ipython_display_(self) -> None:
        print(self)
        self._show_picture()

    def _render_traceback_(self) -> list[str]:
        # IPython's hook, for an error that nobody caught. It is called again for the history.
        if not self._was_rendered:
            self._was_rendered = True
            self._show_picture()
        return [f"KernelFault: {self}"]


def _subscripted_name(line: Line | None, column: int) -> str:
    """clang's column is where `name[i][j]` starts, and gcc's is at one of its closing brackets."""
    text, at = line.compiled if line else "", column - 1
    if text[at : at + 1] != "]":
        found = re.search(r"(\w+)\s*\[", text[at:]) or re.search(r"(\w+)\s*\[", text)
        return found[1] if found else "an array"
    while text[: at + 1].rstrip().endswith("]"):
        at, depth = len(text[: at + 1].rstrip()) - 1, 0
        while at >= 0 and (depth := depth + (text[at] == "]") - (text[at] == "[")):
            at -= 1
        at -= 1
    found = re.search(r"(\w+)\s*$", text[: max(at + 1, 0)])
    return found[1] if found else "an array"


def _head_of_loop(lines: Sequence[Line | None], place: int) -> int:
    """A loop's head may take no step of its own, so it is found by the indentation."""
    line = lines[place]
    if line is None:
        return place
    is_head, depth = LOOP.search(line.compiled), _indentation(line)
    for earlier in range(place - 1, 0, -1):
        before = lines[earlier]
        if before is None or before.file != line.file or depth == 0:
            break
        if is_head:  # of an inner loop, if it is the first line of a `while (true)`
            is_outer = _indentation(before) < depth and _ENDLESS.search(before.compiled)
            return earlier if is_outer else place
        if _indentation(before) < depth and LOOP.search(before.compiled):
            return earlier
        depth = min(depth, _indentation(before))
    return place


def _indentation(line: Line) -> int:
    return len(line.compiled) - len(line.compiled.lstrip())


def unwrapped(index: int) -> int | None:
    """Return the small negative number that this index is when it is not unsigned, if any."""
    return index - 2**32 if 2**32 - 2**20 < index < 2**32 else None


class _Report:
    """One fault, as the runtime describes it."""

    def __init__(
        self, outcome: Outcome, lines: Sequence[Line | None], arguments: Arguments
    ) -> None:
        self._facts: dict[str, Any] = json.loads(outcome.fault)
        self._lines, self._outcome = lines, outcome
        self.kind: str = self._facts["kind"]
        if self.kind == "runaway":
            inner, culprit = self._facts["inner_place"], self._facts["culprit"]
            self._facts["inner_place"] = head = _head_of_loop(lines, inner)
            culprit[0] = head if culprit[0] == inner else culprit[0]
        self.sizes = tuple(self._facts["grid_size"]), tuple(self._facts["block_size"])
        self.line, self.block, self.thread = self._party("culprit")
        self.other_line, self.other_block, self.other_thread = self._party("other")
        self.array: Array | None = None
        self.accesses: list[Access] = []
        if "array" in self._facts:
            self._read_access(arguments)
        elif "subscript" in self._facts:
            self._read_subscript()

    def _party(self, key: str) -> tuple[Line | None, Dim3 | None, Dim3 | None]:
        place, number = self._facts.get(key, (0, -1))
        block, thread = locate(number, *self.sizes) if number >= 0 else (None, None)
        return self._lines[place], block, thread

    def _read_access(self, arguments: Arguments) -> None:
        facts = self._facts
        array = view_at(arguments.views_of(facts["array"], self._lines), facts["offset"])
        self.array, index = array, (facts["offset"] - array.start) // array.element_bytes
        if self.kind == "out-of-bounds" and 0 <= index < array.length:
            index = array.length  # a wide access that starts inside
        if self.kind == "race":
            other = (
                self.other_line and self.other_line.number,
                self.other_block,
                self.other_thread,
            )
            self._add_access(index, KINDS[facts["other_access"]], *other)
        own = (self.line and self.line.number, self.block, self.thread)
        self._add_access(index, KINDS[facts["access"]], *own)

    def _read_subscript(self) -> None:
        facts = self._facts
        name = _subscripted_name(self._lines[facts["inner_place"]], facts["column"])
        # The type is that of what was subscripted, such as 'float [4][5]' or 'float[5]'.
        extent = re.search(r"\[(\d+)\](?:\[\d+\])*'", facts["type"])
        self.array = Array.dense(name, "declared", [int(extent[1]) if extent else 0], 1)
        own = (self.line and self.line.number, self.block, self.thread)
        self._add_access(facts["subscript"], "access", *own)

    def _add_access(self, index: int, kind: str, *party: Any) -> None:
        assert self.array is not None
        self.accesses.append(Access(self.array.name, index, kind, *party))

    def _who(self, block: Dim3 | None, thread: Dim3 | None) -> str:
        return name_thread(block, thread, self.sizes)

    def _element(self) -> str:
        array, index = self.array, self.accesses[-1].index
        assert array is not None
        position = array.position(index)
        if position is None or len(position) == 1:
            return f"{array.name}[{index}]"
        if array.space != "global" or not position:
            return array.name + "".join(f"[{at}]" for at in position)
        return f"{array.name}[{index}] (element {position})"

    def _out_of_bounds(self, who: str, array: Array) -> str:
        access, count = self.accesses[-1], f"{array.length} element{'s' * (array.length != 1)}"
        signed = unwrapped(access.index)
        hint = f" That is {signed} as an unsigned number, which threadIdx is." * bool(signed)
        if array.space == "declared":
            return (
                f"{who} uses the subscript {access.index} on {array.name}, along an axis of "
                f"{count}.{hint}"
            )
        if array.space == "shared" and array.length == 0:
            hint = " Give the launch its bytes of shared memory: kernel[grid, block, shared_bytes]."
        shape = f", in shape {array.shape}" * (len(array.shape) > 1)
        return (
            f"{who} {_VERBS[access.kind]} {array.name}[{access.index}], but {array.name} has "
            f"{count}{shape}.{hint}"
        )

    def _race(self, who: str) -> str:
        earlier, later = self.accesses
        warps = {flat(access.thread, self.sizes[1]) // 32 for access in self.accesses}
        if earlier.block != later.block:
            reason = "Blocks run in any order, and no barrier joins them"
        elif len(warps) == 1:
            reason = "No barrier lies between the two, and even one warp need not run in step"
        else:
            reason = "No __syncthreads lies between the two"
        where = f" on line {earlier.line}" * (self.other_line not in (None, self.line))
        return (
            f"{who} {_VERBS[later.kind]} {self._element()}, which "
            f"{self._who(earlier.block, earlier.thread)} {_VERBS[earlier.kind]}{where}. {reason}."
        )

    def _barrier(self, who: str) -> str:
        other = self._who(self.other_block, self.other_thread)
        if self.other_line:
            return f"{who} waits at __syncthreads, but {other} waits at another one."
        return (
            f"{who} waits at __syncthreads, but {other} reaches the kernel's end without it. Every "
            "thread that has not left by `return` must come to the same barrier."
        )

    def _runaway(self, who: str) -> str:
        limit = self._facts.get("limit", "idle" if self._outcome.was_idle else None)
        reason = f": {limits.explain(limit)}" if limit else ""
        return (
            f"{who} seems never to leave this loop, and was stopped after "
            f"{self._outcome.seconds:.1f} s{reason}."
        )

    def sentence(self) -> str:
        facts, who, array = self._facts, self._who(self.block, self.thread), self.array
        if self.kind in ("launch", "limit"):
            return f"{facts.get('text') or limits.explain(facts['limit'])}."
        if "text" in facts:
            return f"{who} {facts['text']}." if "culprit" in facts else f"{facts['text']}."
        if array is None:
            if self.kind == "runaway":
                return self._runaway(who)
            if self.kind == "stack-overflow":
                return (
                    f"{who} runs out of stack: look for endless recursion, or a huge local array."
                )
            if self.kind == "crash":
                return f"{who} is stopped by {signal.Signals(facts['signal']).name}."
            return self._barrier(who)
        if self.kind == "out-of-bounds":
            return self._out_of_bounds(who, array)
        if self.kind == "race":
            return self._race(who)
        if self.kind == "misaligned":
            return (
                f"{who} accesses {self._element()} as a type whose address must be a multiple of "
                f"{facts['size']} bytes, and this one is not."
            )
        does = f"{_VERBS[self.accesses[-1].kind]} {self._element()}"
        if self.kind == "uninitialized":
            return f"{who} {does}, which nothing in its block has written."
        if self.thread is None:
            return f"host code {does}, which is in a GPU's memory: use a kernel or cudaMemcpy."
        return f"{who} {does}, which is constant memory."

    def listing(self, main: str) -> list[str]:
        inner = self._lines[self._facts.get("inner_place", 0)]
        shown = dict.fromkeys(filter(None, (self.other_line, self.line, inner)))
        lines = sorted(shown, key=lambda line: (line.file != main, line.number))
        labels = [f"{line.file}:" * (line.file != main) + str(line.number) for line in lines]
        width = max(map(len, labels), default=0)
        return [f"  {a.rjust(width)} | {b.text}" for a, b in zip(labels, lines, strict=True)]

    def fault(self, main: str) -> KernelFault:
        kernel, line = self._facts["kernel"] or None, self.line
        heading = self.kind + f" in `{kernel}`" * bool(kernel)
        if line:
            is_cell = line.file.startswith("cell.")
            heading += f", line {line.number}" + f" of {line.file}" * (not is_cell)
        fault = KernelFault("\n".join([f"{heading}: {self.sentence()}", *self.listing(main)]))
        fault.kind, fault.kernel = self.kind, kernel
        fault.file, fault.line = (line.file, line.number) if line else (None, None)
        fault.block, fault.thread = self.block, self.thread
        fault.accesses, fault._array, fault._sizes = tuple(self.accesses), self.array, self.sizes
        fault._other_thread = self.other_thread
        if self.accesses:
            fault.array, fault.index = self.accesses[-1].array, self.accesses[-1].index
        return fault


def read_fault(
    outcome: Outcome, lines: Sequence[Line | None], main: str, arguments: Arguments
) -> KernelFault:
    """Turn the runtime's JSON into an exception. `lines` is indexed by the runtime's places."""
    return _Report(outcome, lines, arguments).fault(main)
