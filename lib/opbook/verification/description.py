"""What the caller asked for: the inputs, their sizes, and how hard to look."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from opbook.verification.sizes import AXIS_FORMULA, BOUND_FORMULA, Axis, Sizes, evaluate, names_in

LEVELS = ("forward", "gradients", "layouts", "full")
MODES = ("train", "eval")
FLOATING = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
COMPLEX = (torch.complex64, torch.complex128)
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

#: No case has an input with more elements than this.
MAX_ELEMENTS = 2**22

Function = Callable[..., Any]


@dataclass(frozen=True)
class Input:
    """One tensor argument of the functions that `verify` compares.

    Args:
        shape: Axes with spaces between, such as `"N 1 H W"`. Equal names are equal sizes, and an
            axis may be a sum or product such as `2*C+1`. The empty string is a scalar.
        range: The least and the greatest value. Both ends are tried. An end may name a size, as
            in `(0, "C-1")`. Integers default to -9..9.
        dtype: A dtype of its own. By default it takes each of the dtypes under test.
        grad: Whether its gradient is compared.
    """

    shape: str
    _: KW_ONLY
    range: tuple[float | str, float | str] | None = None
    dtype: torch.dtype | None = None
    grad: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.shape, str):
            raise TypeError(f'shape must be a string such as "N C H W", but got {self.shape!r}')
        for axis in self.shape.split():
            if not AXIS_FORMULA.fullmatch(axis):
                raise ValueError(
                    f"{axis!r} in {self.shape!r} is no axis: write names, whole numbers or the "
                    "likes of 2*C+1, with spaces between axes only"
                )
        if self.dtype not in (None, *FLOATING, *COMPLEX, *_WHOLE):
            raise TypeError(f"dtype must be real, complex or integer, but got {self.dtype!r}")
        if self.range is not None:
            self._check_range(self.range)

    def _check_range(self, ends: Any) -> None:
        def is_end(end: Any) -> bool:
            if isinstance(end, str):
                return bool(BOUND_FORMULA.fullmatch(end.replace(" ", "")))
            return bool(-math.inf < end < math.inf)

        is_pair = isinstance(ends, Sequence) and not isinstance(ends, str) and len(ends) == 2
        numbers = [end for end in ends if not isinstance(end, str)] if is_pair else []
        if not (is_pair and all(map(is_end, ends)) and numbers == sorted(numbers)):
            raise ValueError(
                f'range must be a finite (least, greatest), such as (0, 1) or (0, "C-1"), '
                f"but got {ends}"
            )
        if self.dtype is not None and self.dtype in _WHOLE[1:]:
            limits = torch.iinfo(self.dtype)  # values are drawn in float64
            low, high = max(limits.min, -(2**53)), min(limits.max, 2**53)
            if not all(low <= number <= high for number in numbers):
                raise ValueError(f"range must lie in {low}..{high}, but got {ends}")

    @property
    def is_whole(self) -> bool:
        return self.dtype in _WHOLE

    @property
    def has_gradient(self) -> bool:
        return self.grad and not self.is_whole

    def size_names(self) -> list[str]:
        return names_in(self.shape)

    def shape_for(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(evaluate(axis, sizes) for axis in self.shape.split())

    def range_for(self, sizes: Sizes) -> tuple[float, float] | None:
        if self.range is None:
            return None
        low, high = (evaluate(end, sizes) if isinstance(end, str) else end for end in self.range)
        if self.dtype is not None and self.dtype in _WHOLE[1:]:
            limits = torch.iinfo(self.dtype)
            return max(low, limits.min), min(high, limits.max)
        return low, high


def input_names(functions: Sequence[Function], count: int) -> tuple[str, ...]:
    """Borrow the parameter names of the first function that has enough."""
    for function in functions:
        called = function.forward if isinstance(function, torch.nn.Module) else function
        try:
            parameters = list(inspect.signature(called).parameters.values())[:count]
        except (TypeError, ValueError):  # built-ins have no signature
            continue
        if sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == count:
            return tuple(p.name for p in parameters)
    return ("x",) if count == 1 else tuple(f"x{index}" for index in range(count))


def axes_of(inputs: Mapping[str, Input], sizes: Mapping[str, Any]) -> dict[str, Axis]:
    axes = {name: Axis() for each in inputs.values() for name in each.size_names()}
    ends = [end for each in inputs.values() for end in each.range or () if isinstance(end, str)]
    in_ranges = {name for end in ends for name in names_in(end)}
    for name, given in sizes.items():
        if name not in axes and name not in in_ranges:
            raise ValueError(f"sizes names {name!r}, but the inputs use only {list(axes)}")
        axes[name] = Axis.of(name, given)
    if unknown := sorted(in_ranges - axes.keys()):
        raise ValueError(f"a range names {unknown[0]!r}, but the inputs use only {list(axes)}")
    return axes


@dataclass(frozen=True)
class Settings:
    """`verify`'s keyword arguments, but for the sizes."""

    level: str
    options: Mapping[str, Sequence[Any]]
    dtypes: Sequence[torch.dtype]
    device: torch.device
    modes: Sequence[str]
    nonfinite: bool
    repeatable: bool
    inplace: bool
    rtol: float | None
    atol: float | None
    compare: Callable[[Tensor, Tensor], Any] | None
    seed: int

    def __post_init__(self) -> None:
        def is_list_of(given: Any, allowed: Sequence[Any]) -> bool:
            return isinstance(given, list | tuple) and bool(given) and set(given) <= set(allowed)

        if self.level not in LEVELS:
            raise ValueError(f"level must be one of {', '.join(LEVELS)}, but got {self.level!r}")
        if not is_list_of(self.dtypes, FLOATING + COMPLEX):
            raise TypeError(f"dtypes must be a list of floating dtypes, but got {self.dtypes!r}")
        if not is_list_of(self.modes, MODES):
            raise ValueError(f"modes must be a list of some of {MODES}, but got {self.modes!r}")
        for name, choices in self.options.items():
            if isinstance(choices, str) or not isinstance(choices, Sequence) or not choices:
                raise TypeError(f"options[{name!r}] must be a list of choices, but got {choices!r}")
        if not isinstance(self.inplace, bool):
            raise TypeError(f"inplace must be True or False, but got {self.inplace!r}")
        for name, limit in (("rtol", self.rtol), ("atol", self.atol)):
            if limit is not None and not (isinstance(limit, Real) and 0 <= float(limit) < math.inf):
                raise ValueError(f"{name} must be a finite number from 0 up, but got {limit!r}")
            if limit is not None and self.compare is not None:
                raise ValueError(f"compare decides what is close, so leave out {name}")
        if self.compare is not None and not callable(self.compare):
            raise TypeError(f"compare must take (got, expected), but got {self.compare!r}")

    def includes(self, level: str) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)


@dataclass(frozen=True)
class Description:
    """Everything from which a case's tensors are made."""

    settings: Settings
    #: The name of each positional argument. One that `inputs` lacks is None.
    arguments: tuple[str, ...]
    inputs: dict[str, Input]
    axes: dict[str, Axis]
    #: The inputs that were given as tensors, and the sizes that those have.
    examples: dict[str, Tensor] = field(default_factory=dict)
    example_sizes: dict[str, int] = field(default_factory=dict)

    # Two modules have these too.
    modes: tuple[str, ...] = ()
    #: The parameters and buffers that get random values, such as `parameter weight`.
    state: dict[str, Input] = field(default_factory=dict)
    #: Whether one keeps float32 constants that the other lacks, which limits float64's accuracy.
    has_float32_constants: bool = False

    # These are learnt from the reference.
    #: Two sets of small sizes that it accepts, and the least that it accepts from 2 up.
    usual: tuple[Sizes, ...] = ()
    least: Sizes = field(default_factory=dict)
    #: The numbers that it computes or compares with.
    thresholds: tuple[float, ...] = ()
    #: The inputs that it changes in place.
    written: frozenset[str] = frozenset()

    @property
    def writable(self) -> frozenset[str]:
        """The inputs that the candidate might rightly change."""
        return self.written or frozenset(self.inputs if self.settings.inplace else ())

    def elements(self, sizes: Sizes) -> int:
        """Return the size of the largest input."""
        shapes = [each.shape_for(sizes) for each in self.inputs.values()]
        return max((math.prod(shape) for shape in shapes), default=0)

    def allows(self, sizes: Sizes) -> bool:
        """Whether these sizes are in their ranges, and leave every index something to point at."""
        for each in self.inputs.values():
            low, high = each.range_for(sizes) or (0, 0)
            if low > high and all(each.shape_for(sizes)):
                return False
        return all(sizes[name] in axis for name, axis in self.axes.items())

    def fits(self, sizes: Sizes) -> bool:
        return self.allows(sizes) and self.elements(sizes) <= MAX_ELEMENTS

    def nearest(self, sizes: Sizes) -> dict[str, int]:
        return {name: axis.nearest(sizes[name]) for name, axis in self.axes.items()}
