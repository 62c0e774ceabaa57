"""What the caller asked for: the inputs, their sizes, and how hard to look."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

LEVELS = ("forward", "gradients", "layouts", "full")
FLOATING = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

#: One past the most threads in a CUDA block.
LONGEST_BY_DEFAULT = 1025
#: No case has an input with more elements than this.
MOST_ELEMENTS = 2**22

_FACTOR = r"(?:[0-9]{1,9}|[^\W\d]\w*)"
_AXIS = re.compile(rf"{_FACTOR}(?:[*+]{_FACTOR})*")


@dataclass(frozen=True)
class Input:
    """One tensor argument of the functions that `verify` compares.

    Args:
        shape: Axes with spaces between, such as `"N 1 H W"`. Equal names are equal sizes, and an
            axis may be a sum or product such as `2*C+1`. The empty string is a scalar.
        range: The least and the greatest value. Both ends are tried. Integers default to -9..9.
        dtype: A dtype of its own. By default it takes each of the dtypes under test.
        grad: Whether its gradient is compared.
    """

    shape: str
    _: KW_ONLY
    range: tuple[float, float] | None = None
    dtype: torch.dtype | None = None
    grad: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.shape, str):
            raise TypeError(f'shape must be a string such as "N C H W", but got {self.shape!r}')
        for axis in self.shape.split():
            if not _AXIS.fullmatch(axis):
                raise ValueError(
                    f"{axis!r} in {self.shape!r} is no axis: write names, whole numbers or the "
                    "likes of 2*C+1, with spaces between axes only"
                )
        if self.dtype not in (None, *FLOATING, *_WHOLE):
            raise TypeError(f"dtype must be real or integer, but got {self.dtype!r}")
        if self.range is not None:
            is_pair = isinstance(self.range, Sequence) and len(self.range) == 2
            if not (is_pair and -math.inf < self.range[0] <= self.range[1] < math.inf):
                raise ValueError(f"range must be a finite (least, greatest), but got {self.range}")
            if self.dtype is not None and self.dtype in _WHOLE[1:]:
                limits = torch.iinfo(self.dtype)  # values are drawn in float64
                low, high = max(limits.min, -(2**53)), min(limits.max, 2**53)
                if not low <= self.range[0] <= self.range[1] <= high:
                    raise ValueError(f"range must lie in {low}..{high}, but got {self.range}")

    @property
    def has_gradient(self) -> bool:
        return self.grad and self.dtype not in _WHOLE

    def size_names(self) -> list[str]:
        return re.findall(r"[^\W\d]\w*", self.shape)

    def shape_for(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        def product(term: str) -> int:
            return math.prod(sizes[f] if f in sizes else int(f) for f in term.split("*"))

        return tuple(sum(map(product, axis.split("+"))) for axis in self.shape.split())


def _input_names(functions: Sequence[Callable[..., Any]], count: int) -> tuple[str, ...]:
    """Borrow the parameter names of the first function that has enough."""
    for function in functions:
        try:
            parameters = list(inspect.signature(function).parameters.values())[:count]
        except (TypeError, ValueError):  # built-ins have no signature
            continue
        if sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == count:
            return tuple(p.name for p in parameters)
    return ("x",) if count == 1 else tuple(f"x{index}" for index in range(count))


def _size_range(name: str, given: Any) -> tuple[int, int]:
    ends = (given, given) if isinstance(given, int) else given
    is_pair = isinstance(ends, Sequence) and len(ends) == 2
    if not (is_pair and all(isinstance(end, int) for end in ends) and 0 <= ends[0] <= ends[1]):
        raise ValueError(f"sizes[{name!r}] must be a size or (least, greatest), but got {given!r}")
    return ends[0], ends[1]


@dataclass(frozen=True)
class Description:
    """`verify`'s arguments, checked."""

    inputs: tuple[Input, ...]
    names: tuple[str, ...]
    sizes: dict[str, tuple[int, int]]
    options: dict[str, tuple[Any, ...]]
    dtypes: tuple[torch.dtype, ...]
    device: torch.device
    level: str
    nonfinite: bool
    repeatable: bool
    seed: int

    @classmethod
    def of(
        cls,
        functions: Sequence[Callable[..., Any]],
        inputs: Sequence[str | Input],
        sizes: Mapping[str, int | tuple[int, int]],
        options: Mapping[str, Sequence[Any]],
        dtypes: Sequence[torch.dtype],
        device: str | torch.device,
        level: str,
        **settings: Any,
    ) -> "Description":
        if not all(map(callable, functions)):
            raise TypeError("candidate and reference must both be callable")
        if not isinstance(inputs, list | tuple) or not inputs:
            raise TypeError(f'inputs must be a list such as ["N C H W"], but got {inputs!r}')
        described = tuple(each if isinstance(each, Input) else Input(each) for each in inputs)
        if level not in LEVELS:
            raise ValueError(f"level must be one of {', '.join(LEVELS)}, but got {level!r}")
        if not isinstance(dtypes, list | tuple) or not dtypes or not set(dtypes) <= set(FLOATING):
            raise TypeError(f"dtypes must be a list of floating dtypes, but got {dtypes!r}")
        for name, choices in options.items():
            if isinstance(choices, str) or not isinstance(choices, Sequence) or not choices:
                raise TypeError(f"options[{name!r}] must be a list of choices, but got {choices!r}")
        ranges = {n: (0, LONGEST_BY_DEFAULT) for each in described for n in each.size_names()}
        for name, given in sizes.items():
            if name not in ranges:
                raise ValueError(f"sizes names {name!r}, but the inputs use only {list(ranges)}")
            ranges[name] = _size_range(name, given)
        description = cls(
            described,
            _input_names(functions, len(described)),
            ranges,
            {name: tuple(choices) for name, choices in options.items()},
            tuple(dtypes),
            torch.device(device),
            level,
            **settings,
        )
        if not description.fits(
            {name: max(low, min(1, high)) for name, (low, high) in ranges.items()}
        ):
            raise ValueError(f"an input may have at most {MOST_ELEMENTS:,} elements")
        return description

    def includes(self, level: str) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)

    def fits(self, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes are in their ranges, and make no input too large."""
        in_range = all(low <= sizes[name] <= high for name, (low, high) in self.sizes.items())
        return in_range and all(math.prod(i.shape_for(sizes)) <= MOST_ELEMENTS for i in self.inputs)
