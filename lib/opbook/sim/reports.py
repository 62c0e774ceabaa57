"""Puts the engine's findings into words."""

import re
import signal
from collections.abc import Callable, Sequence
from typing import Any

from opbook.sim import limits
from opbook.sim.arrays import KINDS, Access, Array, Dim3, Line, flat, locate, name_thread, view_at
from opbook.sim.faults import KernelFault, unwrapped

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}
_GERUNDS = {"read": "reading", "write": "writing", "atomic": "updating"}
_ALLOCATION = re.compile(r"\bcuda(?:Malloc\w*|HostAlloc|HostRegister)\s*\(([^,]*),")
_CAST = re.compile(r"\([\w\s:]+\*[\s*]*\)|\w+_cast\s*<[^>]*>")
_WIDEST_TYPE = 16
#: Of the file that the loaders write for their entry points. Its lines are not the user's.
EXPORTS_STEM = "opbook_exports"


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


def _line(described: Sequence[Any] | None) -> Line | None:
    return Line(*described) if described else None


def _variable_of(allocation: Line | None) -> str | None:
    """Return the pointer that this line allocates, if it allocates just one."""
    found = set(_ALLOCATION.findall(allocation.compiled) if allocation else ())
    name = re.sub(r"[&()\s]", "", _CAST.sub("", found.pop())) if len(found) == 1 else ""
    return name if re.fullmatch(r"[A-Za-z_](\w|\.|->|\[[\w+*-]+\])*", name) else None


def _declared_array(described: dict[str, Any], access_bytes: int) -> Array:
    """An allocation is named by its variable, and counted in the type that the code uses."""
    allocation = _line(described["allocated_at"])
    element_bytes = described["element_bytes"]
    # torch copies a storage as bytes, whatever its tensors hold.
    was_copied = described["is_storage"] and element_bytes <= 1 < access_bytes
    if not described["name"] or was_copied:
        if element_bytes < access_bytes <= _WIDEST_TYPE and described["bytes"] >= access_bytes:
            element_bytes = access_bytes
        elif not element_bytes:
            element_bytes = access_bytes if 0 < access_bytes <= _WIDEST_TYPE else 1
        length = described["bytes"] // element_bytes
        name = described["name"] or _variable_of(allocation) or ""
        described = {**described, "name": name, "element_bytes": element_bytes, "shape": [length]}
    return Array.described(described)


class _Report:
    """One finding, as the engine describes it."""

    def __init__(
        self, facts: dict[str, Any], tensors_of: Callable[[int], list[Array]] | None, stop: str
    ) -> None:
        self._facts, self._stop = facts, stop
        self.kind: str = facts["kind"]
        self.sizes = tuple(facts["grid_size"]), tuple(facts["block_size"])
        self.line, self.block, self.thread = self._party("culprit")
        self.other_line, self.other_block, self.other_thread = self._party("other")
        self.trail = [Line(*line) for line in facts["trail"]]
        self.allocation = _line(facts.get("array", {}).get("allocated_at"))
        self.array: Array | None = None
        self._is_tensor = facts.get("array", {}).get("is_storage")
        self.accesses: list[Access] = []
        if "array" in facts:
            number = facts["array"]["tensors"]
            if tensors_of and number >= 0:
                self._read_access(tensors_of(number))
            else:
                self._read_access([_declared_array(facts["array"], facts["size"])])
        elif "subscript" in facts:
            self._read_subscript()

    def _party(self, key: str) -> tuple[Line | None, Dim3 | None, Dim3 | None]:
        line, number = self._facts.get(key, (None, -1))
        block, thread = locate(number, *self.sizes) if number >= 0 else (None, None)
        return _line(line), block, thread

    def _read_access(self, views: list[Array]) -> None:
        facts = self._facts
        array = view_at(views, facts["offset"])
        self.array, index = array, (facts["offset"] - array.start) // array.element_bytes
        if self.kind == "out-of-bounds" and 0 <= index < array.length:
            index = array.length  # a wide access that starts inside
        if "other_access" in facts:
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
        name = _subscripted_name(self.trail[0] if self.trail else None, facts["column"])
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

    def _on(self, line: Line | None) -> str:
        if line is None:
            return ""
        is_elsewhere = self.line and line.file != self.line.file
        return f" on line {line.number}" + f" of {line.file}" * bool(is_elsewhere)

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
            form = (
                "[grid, block, shared_bytes]" if self._stop else "<<<grid, block, shared_bytes>>>"
            )
            hint = f" Give the launch its bytes of shared memory: kernel{form}."
        if size := self._facts.get("transfer_bytes"):
            held = array.length * array.element_bytes
            hint = (
                f" {self._facts['function']} is given {size:,} bytes, of {held:,} that there are."
            )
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
        where = self._on(self.other_line) * (self.other_line != self.line)
        if self._facts["severity"] == "warning":
            reason += ". Both write the same value"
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
        stop = self._stop or "stopped"
        if self._facts.get("limit") == "steps":
            stop += f": {limits.explain('steps', self._facts.get('steps'))}"
            stop += ", or use `opbook run --fast`" * (not self._stop)
        return f"{who} seems never to leave this loop, and was {stop}."

    def _unsynchronized(self, who: str) -> str:
        earlier, later = self.accesses
        if "is_copy" in self._facts:
            return (
                f"{who} {_VERBS[later.kind]} {self._element()}, which the asynchronous copy"
                f"{self._on(self.other_line)} may still be writing. The thread that starts a copy "
                "must commit it and wait for it, and other threads then need a barrier."
            )
        function, operation = self._facts.get("text"), self._facts["operation"]
        work = operation if operation.startswith("cudaM") else f"the launch of `{operation}`"
        work = work if operation else "an operator of torch's"
        if function or self.thread:
            mend = "They are in different streams, and no event or synchronize orders them"
        else:
            who, mend = "host code", "Synchronize first"
        verb = "frees" if function == "cudaFreeAsync" else _VERBS[later.kind]
        return (
            f"{function or who} {verb} {self._element()}, which {work}{self._on(self.other_line)} "
            f"may still be {_GERUNDS[earlier.kind]}. {mend}."
        )

    def _bad_pointer(self, who: str, does: str) -> str:
        if "is_freed" in self._facts and self._is_tensor:
            return (
                f"{who} {does} after that tensor was freed. Keep it in a variable until the launch."
            )
        if "is_freed" in self._facts:
            return (
                f"{self._facts.get('function', who)} {does} after it was freed"
                f"{self._on(self.other_line)}, so the address lies in no tensor or array."
            )
        if "device" in self._facts:
            mend = "Launch there, copy it over, or call cudaDeviceEnablePeerAccess"
            if self._is_tensor:
                mend = "Put a c10::cuda::CUDAGuard for the tensor's device before the launch"
            return (
                f"{who} {does}, which is in the memory of device {self._facts['device']}. {mend}."
            )
        if self.thread is None:
            copy = ".item() or .cpu()" if self._is_tensor else "cudaMemcpy"
            return f"host code {does}, which is in a GPU's memory: use a kernel or {copy}."
        return f"{who} {does}, which is constant memory."

    def _of_array(self, who: str, array: Array) -> str:
        if self.kind == "out-of-bounds":
            return self._out_of_bounds(who, array)
        if self.kind == "race":
            return self._race(who)
        if self.kind == "unsynchronized":
            return self._unsynchronized(who)
        if self.kind == "leak":
            return f"{array.name}, of {self._facts['array']['bytes']:,} bytes, is never freed."
        if self.kind == "misaligned":
            return (
                f"{who} accesses {self._element()} as a type whose address must be a multiple of "
                f"{self._facts['alignment']} bytes, and this one is not."
            )
        does = f"{_VERBS[self.accesses[-1].kind]} {self._element()}"
        if self.kind != "uninitialized":
            return self._bad_pointer(who, does)
        if array.space == "shared":
            return f"{who} {does}, which nothing in its block has written."
        return f"{who} {does}, which nothing has written. New memory is not cleared."

    def sentence(self) -> str:
        facts = self._facts
        who = facts.get("reader") or self._who(self.block, self.thread)
        if self.kind in ("launch", "limit"):
            return f"{facts.get('text') or limits.explain(facts['limit'])}."
        if self.kind == "api":
            unread = f' Nothing reads that error, "{facts["error"]}".' * facts["is_discarded"]
            return f"{facts['text']}.{unread}"
        if self.array:
            return self._of_array(who, self.array)
        if "text" in facts:
            text = f"{who} {facts['text']}" if "culprit" in facts else facts["text"]
            return text + "." * (not text.endswith("?"))
        if self.kind == "runaway":
            return self._runaway(who)
        if self.kind == "stack-overflow":
            return f"{who} runs out of stack: look for endless recursion, or a huge local array."
        if self.kind == "crash":
            return f"{who} is stopped by {signal.Signals(facts['signal']).name}."
        return self._barrier(who)

    def _callers(self) -> str:
        outer = self.trail[self.trail.index(self.line) + 1 :] if self.line in self.trail else []
        return f" The function is called{','.join(map(self._on, outer))}." * bool(outer)

    def listing(self, main: str) -> list[str]:
        shown = [self.other_line, self.line, *self.trail]
        if self.kind in ("out-of-bounds", "uninitialized", "bad-pointer"):
            shown += [self.allocation, None if self._stop else _line(self._facts["launched_at"])]
        unique = dict.fromkeys(line for line in shown if line and line.file != f"{EXPORTS_STEM}.cu")
        lines = sorted(unique, key=lambda line: (line.file != main, line.file, line.number))
        labels = [f"{line.file}:" * (line.file != main) + str(line.number) for line in lines]
        width = max(map(len, labels), default=0)
        return [f"  {a.rjust(width)} | {b.text}" for a, b in zip(labels, lines, strict=True)]

    def fault(self, main: str | None) -> KernelFault:
        # One of torch's own operators has no line, and the kernel that it clashes with has.
        kernel, line = self._facts["kernel"] or None, self.line or self.other_line
        heading = self.kind + f" in `{kernel}`" * bool(kernel)
        if line:
            is_cell = line.file.startswith("cell.")
            heading += f", line {line.number}" + f" of {line.file}" * (not is_cell)
        listing = self.listing(main or (line.file if line else ""))
        fault = KernelFault("\n".join([f"{heading}: {self.sentence()}{self._callers()}", *listing]))
        fault.kind, fault.kernel = self.kind, kernel
        fault.severity, fault.count = self._facts["severity"], self._facts["count"]
        fault.file, fault.line = (line.file, line.number) if line else (None, None)
        fault.block, fault.thread = self.block, self.thread
        fault.accesses, fault._array, fault._sizes = tuple(self.accesses), self.array, self.sizes
        fault._other_thread = self.other_thread
        if self.accesses:
            fault.array, fault.index = self.accesses[-1].array, self.accesses[-1].index
        return fault


def read_program_fault(facts: dict[str, Any]) -> KernelFault:
    return _Report(facts, None, "").fault(None)


def read_call_fault(
    facts: dict[str, Any],
    main: str,
    tensors_of: Callable[[int], list[Array]],
    seconds: float,
    was_idle: bool,
) -> KernelFault:
    """`tensors_of` returns the tensors that share one of the call's buffers."""
    stop = f"stopped after {seconds:.1f} s"
    if was_idle and "limit" not in facts:
        stop += f": {limits.explain('idle')}"
    return _Report(facts, tensors_of, stop).fault(main)
