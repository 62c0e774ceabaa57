"""Arrays and accesses, as faults and traces describe them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Dim3 = tuple[int, int, int]

# In the order of `Space` and `Kind` in calls.h.
SPACES = ("global", "shared", "constant")
KINDS = ("read", "write", "atomic", "atomic", "atomic")
_NUMBERS = {"f": "float", "b": "bfloat", "i": "int", "u": "uint"}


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
    #: torch's name for its elements' type, if they are plain numbers and that is known.
    dtype: str = field(default="", compare=False)

    @classmethod
    def dense(cls, name: str, space: str, shape: Sequence[int], element_bytes: int) -> "Array":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(name, space, tuple(shape), strides, element_bytes)

    @classmethod
    def described(cls, facts: dict[str, Any]) -> "Array":
        """Read what the engine says of a variable or an allocation."""
        element_bytes, allocation = facts["element_bytes"] or 4, facts["allocated_at"]
        name = facts["name"] or f"cudaMalloc@{Line(*allocation).number if allocation else '?'}"
        is_scalar = facts["name"] and not facts["is_storage"] and facts["bytes"] == element_bytes
        shape = facts["shape"] or (() if is_scalar else (facts["bytes"] // element_bytes,))
        kind = _NUMBERS.get(chr(facts["numbers"]))
        dense = cls.dense(name, SPACES[facts["space"]], shape, element_bytes)
        return replace(dense, dtype=f"{kind}{8 * element_bytes}" if kind else "")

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
    #: In a trace, if the array's type is known: each element that it has read, or has left there.
    values: tuple[float, ...] = field(default=(), compare=False)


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


def view_at(views: Sequence[Array], offset: int) -> Array:
    """Return the first view with an element at this byte of their buffer, or else the nearest."""

    def miss(view: Array) -> tuple[int, bool]:
        index = (offset - view.start) // view.element_bytes
        return max(-index, index - view.length + 1, 0), view.position(index) is None

    return min(views, key=miss)
