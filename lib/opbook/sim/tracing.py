"""`trace`: what each simulated launch touched, and what that would cost a GPU in counts."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from opbook.sim import profiling
from opbook.sim.arrays import KINDS, Access, Array, Dim3, locate

# In the order of `Access` in engine/traffic.h.
_COLUMNS = ("thread", "line", "array", "offset", "size", "kind", "phase", "request", "cost")
#: The 16 bytes of its value come after them.
ROW_WORDS = len(_COLUMNS) + 4
_KINDS = tuple(dict.fromkeys(KINDS))
#: Returns the tensors that share one of a call's buffers.
_TensorsOf = Callable[[int], list[Array]]
_COUNTS = ("sectors", "bank_conflicts", "depth", "max_shuffles", "max_syncs", "max_steps")


@dataclass(frozen=True, eq=False)
class Accesses(Sequence[Access]):
    """A launch's accesses, request by request. They are kept as columns of numbers."""

    _launch: tuple[Dim3, Dim3]
    _arrays: Sequence[Array]
    _columns: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self._columns["thread"])

    @overload
    def __getitem__(self, at: int) -> Access: ...
    @overload
    def __getitem__(self, at: slice) -> "Accesses": ...
    def __getitem__(self, at: int | slice) -> "Access | Accesses":
        if isinstance(at, slice):
            return self._chosen(torch.tensor(range(len(self))[at], dtype=torch.int64))
        at = range(len(self))[at]
        return next(iter(self[at : at + 1]))

    def __iter__(self) -> Iterator[Access]:
        names = ("array", "index", "kind", "line", "thread", "phase", "request", "address", "size")
        rows = zip(*(self._columns[name].tolist() for name in names), strict=True)
        words, readings = self._columns["value"].clone(memory_format=torch.contiguous_format), {}
        for number, (array, index, kind, line, thread, *rest) in enumerate(rows):
            known, who = self._arrays[array], locate(thread, *self._launch)
            values = ()
            if dtype := getattr(torch, known.dtype, None):
                if dtype not in readings:
                    readings[dtype] = words.view(dtype).tolist()
                values = tuple(readings[dtype][number][: rest[-1] // known.element_bytes])
            phase, request, address, size = rest
            yield Access(
                known.name, index, _KINDS[kind], line, *who, phase, request, address, size, values
            )

    def __repr__(self) -> str:
        return f"<{len(self)} accesses>"

    def _chosen(self, rows: Tensor) -> "Accesses":
        return replace(
            self, _columns={name: column[rows] for name, column in self._columns.items()}
        )

    def where(
        self,
        array: str | None = None,
        kind: str | None = None,
        *,
        line: int | None = None,
        phase: int | None = None,
        request: int | None = None,
        block: int | None = None,
    ) -> "Accesses":
        """Keep those that match. `block` is counted over the grid, with x running fastest."""
        columns, keep = self._columns, torch.ones(len(self), dtype=torch.bool)
        if array is not None:
            numbers = [number for number, known in enumerate(self._arrays) if known.name == array]
            if not numbers:
                names = ", ".join(known.name for known in self._arrays) or "none"
                raise ValueError(f"the launch touched no array {array!r}. It touched: {names}")
            keep &= torch.isin(columns["array"], torch.tensor(numbers))
        if kind is not None:
            if kind not in _KINDS:
                raise ValueError(f"kind must be one of {', '.join(_KINDS)}, but got {kind!r}")
            keep &= columns["kind"] == _KINDS.index(kind)
        for name, wanted in (("line", line), ("phase", phase), ("request", request)):
            if wanted is not None:
                keep &= columns[name] == wanted
        if block is not None:
            x, y, z = self._launch[1]
            keep &= columns["thread"] // (x * y * z) == block
        return self._chosen(keep)


class LineCost(NamedTuple):
    line: int
    array: str
    kind: str
    requests: int
    sectors: int
    bank_conflicts: int


@dataclass(frozen=True, repr=False, eq=False)
class Launch:
    """One simulated launch. Its costs are counts, and say nothing exact about a GPU's time."""

    kernel: str
    grid: Dim3
    block: Dim3
    #: The distinct 32-byte sectors of global memory in each warp's request, summed.
    sectors: int
    #: The extra passes that requests to shared memory need, summed.
    bank_conflicts: int
    accesses: Accesses
    #: The longest chain of accesses in which each comes after the last, in one thread or through a
    #: barrier, shuffle, vote or `__syncwarp`.
    depth: int = 0
    #: The most shuffles that one thread makes.
    max_shuffles: int = 0
    #: The most barriers, votes and `__syncwarp`s that one thread passes.
    max_syncs: int = 0
    #: The most basic blocks that one thread runs. Compilers differ in this.
    max_steps: int = 0
    #: The text of each line that has run, by its number.
    source: dict[int, str] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Array]:
        """Those that it touched, by name and in the order of first use."""
        return {array.name: array for array in self.accesses._arrays}

    @property
    def phases(self) -> int:
        """The number of stretches between barriers, up to the last one that touches memory."""
        return int(self.accesses._columns["phase"].max()) + 1 if self.accesses else 0

    def by_line(self) -> list[LineCost]:
        """Split the costs by line, array and kind of access."""
        columns = self.accesses._columns
        starts = columns["request"].diff(prepend=torch.tensor([-1])) != 0
        keys = torch.stack([columns[name][starts] for name in ("line", "array", "kind")], 1)
        groups, group_of, requests = keys.unique(dim=0, return_inverse=True, return_counts=True)
        costs = torch.zeros_like(requests).index_add_(0, group_of, columns["cost"][starts].long())
        rows = []
        for (line, number, kind), count, cost in zip(
            groups.tolist(), requests.tolist(), costs.tolist(), strict=True
        ):
            array = self.accesses._arrays[number]
            split = cost * (array.space == "global"), cost * (array.space == "shared")
            rows.append(LineCost(line, array.name, _KINDS[kind], count, *split))
        return rows

    def __repr__(self) -> str:
        heading = (
            f"{self.kernel}[{self.grid}, {self.block}]: {self.sectors} sectors, "
            f"{self.bank_conflicts} bank conflicts"
        )
        titles = ("line", "array", "access", "requests", "sectors", "conflicts")
        rows = [titles, *(tuple(map(str, row)) for row in self.by_line())]
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        table = ["".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([heading, *table] if self.accesses else [heading])


@dataclass
class Trace:
    launches: list[Launch] = field(default_factory=list)

    @property
    def _accesses(self) -> int:
        return sum(len(launch.accesses) for launch in self.launches)


class _Open(threading.local):
    def __init__(self) -> None:
        self.traces: list[Trace] = []


_open = _Open()


def open_traces() -> list[Trace]:
    return _open.traces


@contextmanager
def trace() -> Iterator[Trace]:
    """Record every launch that this thread simulates until the block ends, in `.launches`."""
    _open.traces.append(Trace())
    try:
        yield _open.traces[-1]
    finally:
        _open.traces.pop()


def _read_launch(facts: dict[str, Any], rows: Tensor, tensors_of: _TensorsOf | None) -> Launch:
    columns = dict(zip(_COLUMNS, rows.unbind(1), strict=False))
    columns["value"] = rows[:, len(_COLUMNS) :]
    columns["kind"] = columns["kind"].clamp(max=len(_KINDS) - 1)
    buffer, offset = columns["array"], columns["offset"]
    columns["array"], columns["index"] = torch.zeros_like(buffer), torch.zeros_like(buffer)
    skews = torch.tensor([array["skew"] for array in facts["arrays"]], dtype=torch.int32)
    columns["address"] = offset + skews[buffer]
    arrays: list[Array] = []
    for number, described in enumerate(facts["arrays"]):
        # Where tensors overlap, an access goes to the last one that starts at or before it.
        copied = described["tensors"]
        views = tensors_of(copied) if tensors_of and copied >= 0 else [Array.described(described)]
        for view in views:
            end = view.start + view.length * view.element_bytes
            mine = (buffer == number) & (offset >= view.start) & (offset < end)
            columns["array"][mine] = len(arrays)
            columns["index"][mine] = (offset[mine] - view.start) // view.element_bytes
            arrays.append(view)
    grid, block = tuple(facts["grid"]), tuple(facts["block"])
    accesses = Accesses((grid, block), arrays, columns)
    source = {number: text for _, number, text, _ in facts["source"]}
    counts = {name: facts[name] for name in _COUNTS}
    return Launch(facts["kernel"], grid, block, accesses=accesses, source=source, **counts)


def record(launches: str, accesses: bytearray, tensors_of: _TensorsOf | None = None) -> None:
    """Add what the engine has described to every open trace and profile."""
    rows, start = torch.zeros(0, dtype=torch.int32), 0
    if accesses:
        rows = torch.frombuffer(accesses, dtype=torch.int32)
    for facts in map(json.loads, launches.splitlines()):
        if "lines" in facts:
            for report in profiling.open_profiles():
                report.add(facts)
            continue
        own = rows.view(-1, ROW_WORDS)[start : (start := facts["accesses_so_far"])]
        launch = _read_launch(facts, own, tensors_of)
        for opened in _open.traces:
            opened.launches.append(launch)
