"""Smaller sizes that are like a problem's own, and what each would cost to run."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from opbook._torch_private import pytree
from opbook.device.weightless import NeedsValues, Weightless, tensors_in
from opbook.verification.answers.modules import on_device
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.verdicts import NotChecked
from opbook.verification.running import Mishap
from opbook.verification.sizes import Sizes

#: A constructor's number up to this is an option, such as a stride, and is left alone.
_LARGEST_OPTION = 8


class Weight(NamedTuple):
    """Of the reference at some sizes."""

    #: Its multiplications, and the elements that it touches.
    work: int
    #: The elements of its largest tensor.
    largest: int
    #: Of its inputs, its parameters and each operator's results.
    shapes: tuple[torch.Size, ...]
    init_inputs: str


def ladder(size: int, least: int) -> list[int]:
    """Return rising sizes that end at `size`. As far as each can, it has the same factors."""
    odd = size // (size & -size)
    powers = [2**power for power in range(size.bit_length())]
    if odd < 16:
        rungs = {odd * power for power in powers} | {p for p in powers if p < odd and size % p == 0}
    else:  # what matters in 4,095 is what a tile leaves over
        rungs = {size % power + power for power in powers}
    return sorted({rung for rung in rungs if least <= rung < size} | {size})


def _work(name: str, given: list[torch.Size], made: list[torch.Size]) -> int:
    touched = max((shape.numel() for shape in (*given, *made)), default=0)
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return touched + made[0].numel() * given[-2][-1]
    if name == "convolution":
        return touched + made[0].numel() * given[1].numel() // max(1, made[0][1])
    return touched


def _relation(sizes: Sizes, first: str, second: str) -> int:
    return (sizes[first] > sizes[second]) - (sizes[first] < sizes[second])


class Scales:
    def __init__(self, problem: Problem, pinned: Sizes) -> None:
        self._problem = problem
        self.original = {name: pinned.get(name, size) for name, size in problem.sizes.items()}
        self._weights = functools.cache(self._weigh)
        try:
            self._whole = self._weigh(*self.original.values())
        except (Exception, SystemExit) as error:
            raise NotChecked(f"The problem itself {Mishap.of(error).text}") from None
        ladders = {name: self._ladder(name) for name in self.original if name not in pinned}
        #: The values that each size may shrink to.
        self.ladders = {name: rungs for name, rungs in ladders.items() if len(rungs) > 1}
        #: From the smallest sizes to the problem's own, all of them growing together.
        self.path = [*self._descend()][::-1]

    def _weigh(self, *values: int) -> Weight:
        with Weightless() as run, torch.no_grad():
            names = self._problem.at(dict(zip(self.original, values, strict=True)))
            arguments = names["get_init_inputs"]()
            model, inputs = names["Model"](*arguments).cuda(), on_device(names["get_inputs"]())
            shapes = [each.shape for each in tensors_in([inputs, model.state_dict()])]
            work, described = sum(shape.numel() for shape in shapes), _numbers_in(arguments)
            run.calls.clear()
            guess = 1
            try:
                model(*inputs)
            except NeedsValues:
                guess = 16  # for what it went on to do
        shapes += [shape for _, _, made in run.calls for shape in made]
        work = guess * (work + sum(itertools.starmap(_work, run.calls)))
        return Weight(max(1, work), max(map(torch.Size.numel, shapes)), tuple(shapes), described)

    def weight(self, sizes: Sizes) -> Weight | None:
        """Return None if the reference or its constructor does not take these sizes."""
        try:
            return self._weights(*(sizes[name] for name in self.original))
        except Exception:
            return None

    def _ladder(self, name: str) -> list[int]:
        size = self.original[name]
        halved = self.weight(self.original | {name: ladder(size, 1)[-2:][0]})
        if halved and halved.shapes == self._whole.shapes:  # a constant, or not in use
            return [size]
        if self._is_for_constructor(name):
            return ladder(size, 4) if size > _LARGEST_OPTION else [size]
        return ladder(size, 2)

    def _is_for_constructor(self, name: str) -> bool:
        try:
            with Weightless():
                names = self._problem.at(self.original | {name: 2 * self.original[name]})
                return _numbers_in(names["get_init_inputs"]()) != self._whole.init_inputs
        except Exception:
            return True

    def is_alike(self, sizes: Sizes) -> bool:
        """A softmax over an axis that has shrunk to 1, for one, would test nothing."""
        if not (weight := self.weight(sizes)):
            return False
        if [*map(len, weight.shapes)] != [*map(len, self._whole.shapes)]:
            return True
        axes = zip(*(itertools.chain(*each.shapes) for each in (weight, self._whole)), strict=True)
        return not any(size < 2 <= own for size, own in axes)

    def _descend(self) -> Iterator[dict[str, int]]:
        def lowered(sizes: dict[str, int], names: Iterable[str]) -> dict[str, int] | None:
            rungs = {n: self.ladders[n][self.ladders[n].index(sizes[n]) - 1] for n in names}
            return sizes | rungs if self.is_alike(sizes | rungs) else None

        sizes, before = self.original, None
        while sizes != before:
            yield (before := sizes)
            free = [name for name, rungs in self.ladders.items() if sizes[name] > rungs[0]]
            if together := lowered(sizes, free):
                sizes = together
                continue
            for value in sorted({before[name] for name in free}):
                equals = [name for name in free if before[name] == value]
                if together := lowered(sizes, equals):
                    sizes = together
                    continue
                for name in equals:
                    sizes = lowered(sizes, [name]) or sizes

    def largest_within(self, work: int) -> dict[str, int]:
        """Return the last sizes on the path that take no more work, or else the first."""
        within = [s for s in self.path if (weight := self.weight(s)) and weight.work <= work]
        return (within or self.path[:1])[-1]

    def along(self, sizes: Sizes, name: str) -> list[dict[str, int]]:
        """Return the way from these sizes to the problem's own value of one of them."""
        return [{**sizes, name: rung} for rung in self.ladders[name] if rung > sizes[name]]

    def in_order(self, sizes: Sizes, like: Sizes | None = None) -> dict[str, int]:
        """Raise sizes until any two compare as the problem's do. With `like`, only those pairs
        count that compare so in it."""
        own, raised = self.original, dict(sizes)
        pairs = [
            (larger, smaller)
            for larger, smaller in itertools.permutations(self.ladders, 2)
            if own[larger] >= own[smaller]
            if _relation(like or own, larger, smaller) == _relation(own, larger, smaller)
        ]
        while lagging := [a for a, b in pairs if _relation(raised, a, b) < _relation(own, a, b)]:
            raised = self.along(raised, lagging[0])[0]
        return raised

    def growth(self, start: Sizes, end: Sizes) -> float:
        """Return at most how many times longer an answer is likely to take."""
        weights = [self.weight(sizes) for sizes in (start, end)]
        if not (weights[0] and weights[1]):
            return math.inf
        return max(weights[1].work / weights[0].work, *(end[n] / start[n] for n in start), 1)

    def text(self, sizes: Sizes) -> str:
        """Name the sizes that vary, as `--size` takes them."""
        shown = [name for name in sizes if name in self.ladders]
        return ", ".join(f"{name}={sizes[name]}" for name in shown) or "the problem's own sizes"


def _numbers_in(arguments: object) -> str:
    return repr(pytree.tree_map_only(torch.Tensor, torch.Tensor.size, arguments))
