"""Assertions on how an answer uses the GPU, for the `rules` of `check`.

A kernel is judged by its trace and never by its text. Each message ends the sentence "the values
are right, but ...".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opbook._borrowing import borrowed
from opbook.sim import KernelFault, trace
from opbook.sim.arrays import flat

__all__ = ["Work", "assert_needs"]

_WARP = 32
# A kernel may make this many times the accesses of the plain solution.
_WASTE = 4
# A thread may make this many times its even share of them, and a few more, as for a halo.
_IMBALANCE, _SPARE_ACCESSES = 3, 8
# The most that a block may touch of all the cells, and a warp of its block's.
_LARGEST_PART = 0.7
# Basic blocks that a thread may run. Plain solutions take under half of this, on gcc and on clang.
_STEPS_PER_ACCESS, _STEPS_PER_WAIT, _SPARE_STEPS = 40, 20, 100
# Above what any tree over 64 threads needs, and below a loop over the lanes of a warp.
_TREE_LIMIT = 24
# Of those, the values from other threads. Two rounds of eight pass. A round and then 16 do not.
_JOIN_LIMIT = 16


class _Touch(NamedTuple):
    launch: int
    block: int
    thread: int  # in its block
    array: str
    element: int
    kind: str
    is_global: bool

    @property
    def who(self) -> tuple[int, int, int]:
        return self.launch, self.block, self.thread

    @property
    def cell(self) -> tuple[str, int, int | None]:
        """Each block has shared memory of its own."""
        return self.array, self.element, None if self.is_global else self.block


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(f"{message}.")


def _cells_by(touches: list[_Touch], key: Callable[[_Touch], Hashable]) -> Counter[Hashable]:
    """Count the distinct cells of each group."""
    return Counter(group for group, _ in dict.fromkeys((key(t), t.cell) for t in touches))


class Work:
    """What `answer(*inputs)` does in the simulator. Its `launches` are those of `opbook.trace`.

    Choose inputs on which every thread can be busy, and a lazy kernel stands out.
    """

    def __init__(self, answer: Callable[..., Any], *inputs: Tensor) -> None:
        try:
            with trace() as opened:
                result = answer(*inputs)
        except KernelFault as fault:
            if fault.kind != "limit":
                raise
            raise AssertionError("it repeats work, far too much of it to trace.") from None
        self.launches = opened.launches
        self._outputs = sum(t.numel() for t in (result if isinstance(result, tuple) else [result]))
        _require(self.launches, "it launches no kernel")

    def _each_touch(self) -> Iterator[_Touch]:
        for number, launch in enumerate(self.launches):
            arrays = launch.arrays
            for access in launch.accesses:
                array = arrays[access.array]
                who = number, flat(access.block, launch.grid), flat(access.thread, launch.block)
                assert access.size is not None
                # A float4 is four cells.
                for part in range(max(access.size // array.element_bytes, 1)):
                    where = array.name, access.index + part
                    yield _Touch(*who, *where, access.kind, array.space != "shared")

    @cached_property
    def _touches(self) -> list[_Touch]:
        return list(self._each_touch())

    @cached_property
    def _global(self) -> list[_Touch]:
        return [touch for touch in self._touches if touch.is_global]

    def assert_even_shares(
        self, accesses: int, *, among: int | None = None, has_tree: bool = False
    ) -> None:
        """Hold that the threads share the work, go at once, and do little that is not needed.

        `accesses` is how many a plain solution makes, to any memory. `among` is how many threads
        can be busy at once, if that is not all of one launch. With `has_tree` only global memory is
        counted, because a tree gives its first threads more to do: see `assert_tree`.
        """
        threads = among or max(math.prod(each.grid + each.block) for each in self.launches)
        made = sum(
            len(launch.accesses.where(name))
            for launch in self.launches
            for name, array in launch.arrays.items()
            if array.space != "shared" or not has_tree
        )
        _require(
            made <= _WASTE * accesses,
            f"it repeats work: it makes {made:,} accesses to memory, where {accesses:,} would do",
        )
        written = {touch.cell for touch in self._global if touch.kind != "read"}
        _require(2 * len(written) >= self._outputs, "its kernels do not write the result")
        touches = self._global if has_tree else self._touches
        share = math.ceil(len(touches) / threads)
        limit = _IMBALANCE * share + _SPARE_ACCESSES
        [((_, block, thread), busiest)] = Counter(touch.who for touch in touches).most_common(1)
        _require(
            busiest <= limit,
            f"thread {thread} of block {block} does far more than its share: it makes {busiest:,} "
            f"accesses to memory, where an even share is {share:,}",
        )
        self._assert_blocks_share()
        self._assert_warps_share()
        self._assert_few_idle(touches, threads)
        depth = sum(launch.depth for launch in self.launches)
        _require(
            has_tree or depth <= limit,
            f"its threads take turns: {depth:,} accesses go one after another, where about "
            f"{share:,} would if they worked at once",
        )
        self._assert_no_search(accesses / threads)

    def _assert_blocks_share(self) -> None:
        if all(math.prod(launch.grid) == 1 for launch in self.launches):
            return
        [(_, own)] = _cells_by(self._global, lambda touch: touch.block).most_common(1)
        cells = len({touch.cell for touch in self._global})
        _require(
            own <= _LARGEST_PART * cells,
            f"one block does far more than its share: it touches {own:,} of the {cells:,} cells",
        )

    def _assert_warps_share(self) -> None:
        has_warps = [math.prod(launch.block) > _WARP for launch in self.launches]
        touches = [touch for touch in self._global if has_warps[touch.launch]]
        # Only the busiest block is judged, because one at an edge may have work for just one warp.
        for block, cells in _cells_by(touches, lambda touch: touch.block).most_common(1):
            in_block = [touch for touch in touches if touch.block == block]
            own = max(_cells_by(in_block, lambda touch: touch.thread // _WARP).values())
            _require(
                own <= _LARGEST_PART * cells,
                f"one warp does far more than its share: it touches {own:,} of its block's "
                f"{cells:,} cells",
            )

    def _assert_few_idle(self, touches: list[_Touch], threads: int) -> None:
        """A small share has room to spare, so three threads in four could otherwise sit out."""
        busy = len({touch.who for touch in touches})
        wanted = min(threads, max(_cells_by(self._global, lambda touch: touch.array).values()))
        _require(
            2 * busy >= wanted,  # half may sit out, as when one thread of each pair swaps it
            f"most of its threads are idle: {busy:,} of {threads:,} do all the work",
        )

    def _assert_no_search(self, share: float) -> None:
        steps = sum(launch.max_steps for launch in self.launches)
        waits = sum(launch.max_shuffles + launch.max_syncs for launch in self.launches)
        spare = _SPARE_STEPS * len(self.launches)
        _require(
            steps <= _STEPS_PER_ACCESS * share + _STEPS_PER_WAIT * waits + spare,
            "a thread loops over far more than its share. Work out which cells it needs, and do "
            "not search for them",
        )

    def assert_tree(self) -> None:
        """Hold that values are joined in a few rounds. Give 32 or 64 threads one value each."""
        reads = [touch for touch in self._touches if touch.kind == "read"]
        writers, shuffles = self._writers(), max(launch.max_shuffles for launch in self.launches)
        passed_on = [touch for touch in reads if writers[touch.cell]]
        for touches, limit in (reads, _TREE_LIMIT), (passed_on, _JOIN_LIMIT):
            values = shuffles + max(_cells_by(touches, lambda t: t.who).values(), default=0)
            _require(
                values <= limit,
                f"it is no tree: one thread takes in {values} values one by one, where a tree "
                "gives it one in each of a few rounds",
            )
        syncs = max(launch.max_syncs for launch in self.launches)
        _require(
            syncs <= _TREE_LIMIT,
            f"it is no tree: its threads take turns, and wait for each other {syncs} times",
        )

    def assert_only_shuffles(self) -> None:
        """Hold that threads pass values by shuffles, and none by atomics or through memory."""
        self.assert_no_atomics()
        self.assert_no_shared_memory()
        _require(any(launch.max_shuffles for launch in self.launches), "it makes no shuffle")
        writers = self._writers()
        for touch in self._touches:
            _require(
                touch.kind != "read" or writers[touch.cell] <= {touch.who},
                f"its lanes pass values through `{touch.array}`, and not by shuffles",
            )

    def _writers(self) -> dict[Hashable, set[Hashable]]:
        writers: dict[Hashable, set[Hashable]] = defaultdict(set)
        for touch in self._touches:
            if touch.kind != "read":
                writers[touch.cell].add(touch.who)
        return writers

    def assert_gathers(self) -> None:
        """Hold that each cell of the result has one writer, and that there are no atomics."""
        self.assert_no_atomics()
        writers = self._writers()
        for touch in self._global:
            _require(
                len(writers[touch.cell]) <= 1,
                f"it does not gather: several threads write {touch.array}[{touch.element}]",
            )

    def assert_no_atomics(self) -> None:
        """Hold that no access is atomic, in any memory."""
        atomics = sum(len(launch.accesses.where(kind="atomic")) for launch in self.launches)
        _require(not atomics, "it uses atomics")

    def assert_no_shared_memory(self) -> None:
        """Hold that no shared memory is touched."""
        spaces = {array.space for launch in self.launches for array in launch.arrays.values()}
        _require("shared" not in spaces, "it uses shared memory")

    def assert_reads_at_most(self, limit: int) -> None:
        """Hold the reads of global memory to `limit`. A cell that is read twice counts twice."""
        by_array = Counter(touch.array for touch in self._global if touch.kind != "write")
        reads = by_array.total()
        parts = ", ".join(f"{count:,} of `{name}`" for name, count in by_array.most_common())
        _require(
            reads <= limit,
            f"it fetches cells again and again: it makes {reads:,} reads of global memory "
            f"({parts}), and may make {limit:,}",
        )

    def assert_sectors_at_most(self, limit: int) -> None:
        """Hold the sectors that are moved to `limit`."""
        sectors = sum(launch.sectors for launch in self.launches)
        _require(
            sectors <= limit,
            f"its accesses do not coalesce: it moves {sectors:,} sectors, and may move {limit:,}",
        )

    def assert_no_bank_conflicts(self) -> None:
        """Hold that each request to shared memory takes one pass."""
        conflicts = sum(launch.bank_conflicts for launch in self.launches)
        _require(not conflicts, f"it has {conflicts:,} bank conflicts")

    def assert_one_pass_from_the_end(self) -> None:
        """Hold that no thread's reads go back towards the end. The arrays must have one shape."""
        reads = [touch for touch in self._global if touch.kind == "read"]
        half = max(touch.element for touch in reads) // 2
        lowest: dict[Hashable, int] = {}
        for touch in reads:
            lowest[touch.who] = min(touch.element, lowest.get(touch.who, touch.element))
            _require(
                touch.element - lowest[touch.who] <= half,
                f"it is not one pass from the end: a thread reads {touch.array}[{touch.element}] "
                "when it has already been much nearer the start",
            )


def assert_needs(
    answer: Callable[..., Tensor], *inputs: Tensor, **stand_ins: Callable[..., Any]
) -> None:
    """Hold that a Python answer's result changes when a function gets a useless stand-in.

    So a call whose result is thrown away, or that is handed the finished result, does not count.
    """
    for name, stand_in in stand_ins.items():
        result = answer(*inputs)
        with borrowed(answer.__globals__, **{name: stand_in}):
            _require(
                not torch.allclose(answer(*inputs), result, rtol=1e-4, atol=1e-4),
                f"`{name}` does not do the work: the result is the same without it",
            )
