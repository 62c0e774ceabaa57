"""Rules for an exercise's check, on answers in C++. They watch its reads and writes.

Each takes the shapes of the answer's inputs, and any options. The first shape sets the number of
cells. Every access is counted but those to local variables, so a copy in a vector hides nothing.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opbook.course.checks import Rule
from opbook.sim.host_tracing import HostAccess, host_trace

Answer = Callable[..., Any]
Shape = Sequence[int]

_GROWTH = 4  # of every axis, from a rule's first try to its second


def accesses_of(function: Answer, *arguments: object, **options: object) -> list[HostAccess]:
    """Call `function`, and return what the checked C++ in it reads and writes."""
    with host_trace() as accesses:
        function(*arguments, **options)
    assert accesses, "the check cannot watch how it works. Take `--fast` off the cell."
    return accesses


def fetches(accesses: Sequence[HostAccess], cache: int, cell: int = 1) -> int:
    """Count the reads of a cell that is not among the last `cache` cells read.

    A cell is `cell` elements, and the same place in each tensor. So a loop that reads several
    tensors side by side fetches each cell once, even if it looks back a little way.
    """
    recent: OrderedDict[tuple[bool, int], None] = OrderedDict()
    count = 0
    for access in accesses:
        if access.kind == "read":
            place = access.is_in_tensor, access.element // cell
            count += place not in recent
            recent[place] = None
            recent.move_to_end(place)
            if len(recent) > cache:
                recent.popitem(last=False)
    return count


def turns(accesses: Sequence[HostAccess]) -> list[int]:
    """Return the cells that are written, in order, with repeats in a row as one.

    The code's own memory is numbered in the order of first use, as a vector's constructor goes.
    """
    own: dict[int, int] = {}
    cells = [
        access.element if access.is_in_tensor else own.setdefault(access.element, len(own))
        for access in accesses
        if access.kind == "write"
    ]
    return [cell for cell, _ in itertools.groupby(cells)]


def _examples(shapes: Sequence[Shape], dtype: torch.dtype) -> Iterator[list[Tensor]]:
    """Yield random, rising, falling and equal values: a search that can stop early dreads one."""
    generator = torch.Generator().manual_seed(0)
    for fill in (
        lambda count: torch.rand(count, generator=generator),
        lambda count: torch.linspace(0.1, 0.9, count),
        lambda count: torch.linspace(0.9, 0.1, count),
        lambda count: torch.full((count,), 0.5),
    ):
        yield [fill(math.prod(shape)).to(dtype).view(*shape) for shape in shapes]


def linear_work(*shapes: Shape, dtype: torch.dtype = torch.float64, **options: object) -> Rule:
    """The accesses for each cell may not grow with the input."""

    def rule(answer: Answer) -> None:
        larger = [[_GROWTH * size for size in shape] for shape in shapes]
        for pair in zip(_examples(shapes, dtype), _examples(larger, dtype), strict=True):
            few, many = (len(accesses_of(answer, *xs, **options)) / xs[0].numel() for xs in pair)
            # A small input has a larger share of border cells, which do less.
            assert many <= 1.5 * few, (
                f"its work for each cell grows with the input: {few:,.0f} reads and writes a cell "
                f"for {pair[0][0].numel():,} cells, and {many:,.0f} for {pair[1][0].numel():,}. "
                "Build on the results that you already have."
            )

    return rule


def in_passes(
    most: int, *shapes: Shape, dtype: torch.dtype = torch.float64, **options: object
) -> Rule:
    """The answer may read its way over the cells `most` times. Give a plane 24 rows or more."""

    def rule(answer: Answer) -> None:
        cells = math.prod(shapes[0])
        for inputs in _examples(shapes, dtype):
            # A pass that turns round finds a sixth of the cells still at hand.
            passes = fetches(accesses_of(answer, *inputs, **options), cells // 6) / cells
            assert passes < most + 0.5, (
                f"it goes over the cells about {passes:,.0f} times, and the task allows {most}."
            )

    return rule


def stores_no_array(*shapes: Shape, dtype: torch.dtype = torch.float64) -> Rule:
    """The answer may not allocate a number for each cell."""

    def rule(answer: Answer) -> None:
        accesses = accesses_of(answer, *next(_examples(shapes, dtype)))
        own = {access.element for access in accesses if not access.is_in_tensor}
        assert len(own) < math.prod(shapes[0]) / 2, (
            "it stores an array of its own. Work each number out where it is needed."
        )

    return rule
