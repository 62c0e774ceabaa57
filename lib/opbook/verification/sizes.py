"""Named sizes: the values that each may take, and formulas such as `2*C+1`."""

import bisect
import functools
import math
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

#: One past the most threads in a CUDA block.
LONGEST_BY_DEFAULT = 1025

Sizes = Mapping[str, int]

_NAME = r"[^\W\d]\w*"
_FACTOR = rf"(?:[0-9]{{1,9}}|{_NAME})"
AXIS_FORMULA = re.compile(rf"{_FACTOR}(?:[*+]{_FACTOR})*")
#: A range's end may subtract too, as in `C-1` or `-N`.
BOUND_FORMULA = re.compile(rf"-?{_FACTOR}(?:[-*+]{_FACTOR})*")


def names_in(formula: str) -> list[str]:
    return re.findall(_NAME, formula)


@functools.cache
def _terms(formula: str) -> list[list[str]]:
    """Return the factors of each term of a sum."""
    terms = formula.replace(" ", "").replace("-", "+-1*").split("+")
    return [term.split("*") for term in terms if term]


def evaluate(formula: str, sizes: Sizes) -> int:
    return sum(math.prod(sizes[f] if f in sizes else int(f) for f in t) for t in _terms(formula))


@dataclass(frozen=True)
class Axis:
    """The values that one named size may take."""

    #: In rising order: a range, or the members of a set.
    allowed: Sequence[int] = range(LONGEST_BY_DEFAULT + 1)
    #: The caller set no limit, so it may grow past its top to make a tensor large.
    is_open: bool = True

    @classmethod
    def of(cls, name: str, given: Any) -> "Axis":
        def are_sizes(values: Any) -> bool:
            return len(values) > 0 and all(isinstance(v, int) and v >= 0 for v in values)

        if isinstance(given, Set) and are_sizes(given):
            return cls(tuple(sorted(given)), is_open=False)
        ends = (given, given) if isinstance(given, int) else given
        if isinstance(ends, Sequence) and len(ends) == 2 and are_sizes(ends) and ends[0] <= ends[1]:
            return cls(range(ends[0], ends[1] + 1), is_open=False)
        raise ValueError(
            f"sizes[{name!r}] must be a size or (least, greatest) or a set of sizes, "
            f"but got {given!r}"
        )

    @property
    def low(self) -> int:
        return self.allowed[0]

    @property
    def high(self) -> int:
        return self.allowed[-1]

    @property
    def is_set(self) -> bool:
        return isinstance(self.allowed, tuple)

    def __contains__(self, size: int) -> bool:
        return size in self.allowed or (self.is_open and size > self.high)

    def nearest(self, size: int) -> int:
        """Return the first allowed size from `size` up, or else the last."""
        if size in self:
            return size
        return self.allowed[min(bisect.bisect_left(self.allowed, size), len(self.allowed) - 1)]
