"""Turns example tensors into descriptions, by asking the reference which of their axes may vary."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opbook.verification.description import Description, Input
from opbook.verification.sizes import LONGEST_BY_DEFAULT, Axis

#: An example's name, and one of its axes.
_Place = tuple[str, int]
_MAX_SUBSETS = 64

#: Whether the reference takes tensors so described, at the description's example sizes. If it does,
#: how many elements of its outputs are not finite.
Trial = Callable[[Description, bool], int | None]


def described(example: Tensor) -> Input:
    """Describe tensors of just this shape. Integers keep to its range, for they may be indices."""
    if example.layout != torch.strided or example.is_meta:
        raise TypeError(f"an example must be a dense tensor with values, but got {example!r:.60}")
    shape = " ".join(map(str, example.shape))
    if example.is_floating_point():
        return Input(shape)
    is_ranged = not example.is_complex() and example.dtype != torch.bool
    return Input(shape, dtype=example.dtype, range=_range_of(example) if is_ranged else None)


def _range_of(example: Tensor) -> tuple[float, float] | None:
    finite = example[example.isfinite()]
    return (finite.min().item(), finite.max().item()) if finite.numel() else None


def _with_ranges(description: Description, trial: Trial) -> Description:
    """Keep values within an example's own where others leave the reference's domain."""
    examples, inputs = description.examples, description.inputs
    ranged = {
        name: replace(inputs[name], range=_range_of(example))
        for name, example in examples.items()
        if example.is_floating_point()
    }
    usual = trial(description, True)
    for name in list(ranged) if usual is not None else ():
        others = {other: each for other, each in ranged.items() if other != name}
        found = trial(replace(description, inputs=inputs | others), False)
        if found is not None and usual is not None and found <= usual:
            ranged = others
    return replace(description, inputs=inputs | ranged)


def _subsets(places: Sequence[_Place], size: int) -> Iterator[tuple[_Place, ...]]:
    if size == 1:  # it may be there to broadcast, unless it is the batch
        yield tuple(place for place in places if place[1] == 0)
        return
    fewest_first = (itertools.combinations(places, count) for count in range(1, len(places)))
    yield from itertools.islice(itertools.chain.from_iterable(fewest_first), _MAX_SUBSETS)
    for axis in sorted({axis for _, axis in places}):
        yield tuple(place for place in places if place[1] == axis)
    yield tuple(places)


def _freed(description: Description, places: Sequence[_Place], size: int, step: int) -> Description:
    """Give these axes one name. They are `step` times as long as the size that it stands for."""
    name = f"{places[0][0]}_{places[0][1]}"
    inputs = dict(description.inputs)
    for example, axis in places:
        axes = inputs[example].shape.split()
        axes[axis] = name if step == 1 else f"{step}*{name}"
        inputs[example] = replace(inputs[example], shape=" ".join(axes))
    top = max(math.ceil(LONGEST_BY_DEFAULT / step), size // step)
    return replace(
        description,
        inputs=inputs,
        axes=description.axes | {name: Axis(range(top + 1))},
        example_sizes=description.example_sizes | {name: size // step},
    )


def _varies(description: Description, trial: Trial) -> bool:
    """Whether the reference takes two other values of the newest size."""
    *_, (name, size) = description.example_sizes.items()

    def takes(other: int) -> bool:
        sizes = description.example_sizes | {name: other}
        return other > 0 and trial(replace(description, example_sizes=sizes), False) is not None

    # An example may be as long as the reference allows.
    return any(takes(size + sign) and takes(size + 2 * sign) for sign in (1, -1))


def with_free_axes(description: Description, trial: Trial) -> Description:
    """Name each axis of the examples that may vary: alone if it can, or else with its equals."""
    description = _with_ranges(description, trial)
    by_size: dict[int, list[_Place]] = {}
    for name, example in description.examples.items():
        for axis, size in enumerate(example.shape):
            by_size.setdefault(size, []).append((name, axis))
    for size, places in by_size.items():
        steps = [step for step in (1, 2, 3, 4, 7, 8, 14, 16, 32, 64) if size % step == 0]
        for step in steps:
            for subset in list(_subsets(places, size)):
                if subset and set(subset) <= set(places):
                    freed = _freed(description, subset, size, step)
                    if _varies(freed, trial):
                        description = freed
                        places = [place for place in places if place not in subset]
    return description


def within(description: Description, sizes: Mapping[str, Axis]) -> Description:
    """Apply the limits that the caller gave to the examples' axes."""
    if unknown := sorted(sizes.keys() - description.axes.keys()):
        raise ValueError(
            f"sizes names {unknown[0]!r}, but the inputs use only {list(description.axes)}"
        )
    return replace(description, axes=description.axes | dict(sizes))
