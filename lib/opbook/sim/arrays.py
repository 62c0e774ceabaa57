"""Arrays and accesses, as faults and traces describe them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from opbook.sim.runtime import Buffer

Dim3 = tuple[int, int, int]

# In the order of `Space` and `Kind` in calls.h.
SPACES = ("global", "shared", "constant")
KINDS = ("read", "write", "atomic", "atomic", "atomic")


class Line(NamedTuple):
    file: str
    number: int
    text: str
    #: After the preprocessor, which is what the compiler's columns refer to.
    compiled: str


@dataclass(frozen=True)
class Array:
    """A tensor argument, or an array that the kernel declares."""

    name: str
    #: `global`, `shared` or `constant`. `declared` is an array known only from a subscript.
    space: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int
    #: In bytes, from the start of a buffer that it may share with other views.
    start: int = 0

    @classmethod
    def dense(cls, name: str, space: str, shape: Sequence[int], element_bytes: int) -> "Array":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(name, space, tuple(shape), strides, element_bytes)

    @property
    def length(self) -> int:
        """The elements from its first to its last, with any gaps between them."""
        pairs = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in pairs)

    def position(self, index: int) -> tuple[int, ...] | None:
        """Return the subscripts of the element at this index, or None if there is none."""
        found = [0] * len(self.shape)
        for axis in sorted(range(len(found)), key=lambda axis: -self.strides[axis]):
            if self.shape[axis] > 1 and self.strides[axis]:
                found[axis], index = divmod(index, self.strides[axis])
        is_inside = all(0 <= at < size for at, size in zip(found, self.shape, strict=True))
        return tuple(found) if is_inside and index == 0 else None


@dataclass(frozen=True, slots=True)
class Access:
    """One thread's read, write or atomic. `block` and `thread` are None in host code."""

    array: str
    #: Counted in elements from the array's first, as the kernel's pointer counts.
    index: int
    kind: str
    line: int | None
    block: Dim3 | None
    thread: Dim3 | None
    #: In a trace: how many barriers its block had passed, and the number of its warp's request.
    phase: int | None = None
    request: int | None = None
    #: In a trace, in bytes: where, counted from an aligned address before the array, and how much.
    address: int | None = None
    size: int | None = None


def unravel(number: int, size: Sequence[int]) -> Dim3:
    return number % size[0], number // size[0] % size[1], number // (size[0] * size[1])


def locate(number: int, grid: Sequence[int], block: Sequence[int]) -> tuple[Dim3, Dim3]:
    """Return blockIdx and threadIdx of a thread that is counted over the whole grid."""
    block_number, thread_number = divmod(number, math.prod(block))
    return unravel(block_number, grid), unravel(thread_number, block)


def _name_index(index: Sequence[int], size: Sequence[int]) -> str:
    """Write threadIdx or blockIdx with as many axes as the launch uses."""
    axes = max((axis + 1 for axis in range(3) if size[axis] > 1), default=1)
    return str(index[0]) if axes == 1 else str(tuple(index[:axes]))


def name_thread(block: Dim3 | None, thread: Dim3 | None, sizes: tuple[Dim3, Dim3]) -> str:
    """`sizes` is the grid's and the block's."""
    if block is None or thread is None:
        return "the code"
    return f"thread {_name_index(thread, sizes[1])} of block {_name_index(block, sizes[0])}"


def flat(index: Dim3 | None, size: Dim3) -> int:
    """Number a thread in its block, or a block in its grid."""
    assert index is not None
    return index[0] + size[0] * (index[1] + size[1] * index[2])


def _overlapping(tensors: Mapping[str, Tensor]) -> Iterator[list[tuple[Array, Tensor]]]:
    group: list[tuple[Array, Tensor]] = []
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
        view = Array(name, "global", tuple(tensor.shape), tensor.stride(), tensor.element_size())
        if view.length == 0:
            yield [(view, tensor)]
            continue
        if group and tensor.data_ptr() >= end:
            yield group
            group = []
        group.append((view, tensor))
        end = max(end, tensor.data_ptr() + view.length * view.element_bytes)
    if group:
        yield group


class Arguments:
    """The tensors of one call. Those that overlap share a buffer, so they still do in the copy."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.buffers: list[Buffer] = []
        self._views: list[list[Array]] = []
        for group in _overlapping(tensors):
            first = group[0][1]
            views = [
                Array(v.name, v.space, v.shape, v.strides, v.element_bytes, start)
                for v, tensor in group
                for start in [tensor.data_ptr() - first.data_ptr()]
            ]
            size = max(view.start + view.length * view.element_bytes for view in views)
            skew = int(first.storage_offset()) * first.element_size()
            element_bytes = min(view.element_bytes for view in views)
            self.buffers.append(Buffer(first.data_ptr(), size, skew, element_bytes))
            self._views.append(views)

    @property
    def elements(self) -> int:
        return sum(buffer.size // buffer.element_bytes for buffer in self.buffers)

    def addresses(self, copies: Sequence[int]) -> dict[str, int]:
        pairs = zip(copies, self._views, strict=True)
        return {view.name: copy + view.start for copy, views in pairs for view in views}

    def views_of(self, described: dict[str, Any], lines: Sequence[Line | None]) -> list[Array]:
        """Return what the runtime's array stands for: one array, or the tensors that share it."""
        if described["tensors"] >= 0:
            return self._views[described["tensors"]]
        element_bytes = described["element_bytes"] or 4
        allocation = lines[described["allocated_at"]]
        name = described["name"] or f"cudaMalloc@{allocation.number if allocation else '?'}"
        is_scalar = described["name"] and described["bytes"] == element_bytes
        shape = described["shape"] or (() if is_scalar else (described["bytes"] // element_bytes,))
        return [Array.dense(name, SPACES[described["space"]], shape, element_bytes)]


def view_at(views: Sequence[Array], offset: int) -> Array:
    """Return the first view with an element at this byte of their buffer, or else the nearest."""

    def miss(view: Array) -> tuple[int, bool]:
        index = (offset - view.start) // view.element_bytes
        return max(-index, index - view.length + 1, 0), view.position(index) is None

    return min(views, key=miss)
