"""Grows each large case by steps, for as long as the functions' time allows."""

import math
from collections.abc import Iterator, Sequence

from opbook.verification.description import MAX_ELEMENTS, Description
from opbook.verification.judging import Cost
from opbook.verification.plan import Planned
from opbook.verification.sizes import Sizes

#: Each step has about this many times the elements of the one before.
_GROWTH = 4
#: No case takes more than this part of the whole budget.
_LARGEST_SHARE = 1 / 20
#: Shorter times are mostly overhead and noise, and say nothing of how time grows.
_TELLING_SECONDS = 0.02


def _growth(start: Sizes, end: Sizes) -> float:
    return math.prod([end[name] / (size or 1) for name, size in start.items() if end[name] > size])


def _outgrows(before: Cost, last: Cost, allowance: float) -> bool:
    """Whether the next step is too dear if costs grow as they did in the last, as squares do."""
    elements = last.elements**2 / max(1, before.elements)
    growth = min(_GROWTH**2, last.seconds / max(before.seconds, _TELLING_SECONDS))
    return last.seconds * growth > allowance or elements > 2 * MAX_ELEMENTS


class Budget:
    def __init__(self, description: Description, seconds: float, max_for_a_case: float) -> None:
        self._description = description
        self._left, self._most = seconds, min(seconds * _LARGEST_SHARE, max_for_a_case)
        self._seconds, self._all_weights, self._weights = seconds, 0.0, 0.0
        self._costs: dict[tuple[int, ...], tuple[Sizes, Cost]] = {}

    def expect(self, planned: Sequence[Planned]) -> None:
        self._weights = sum(each.weight for each in planned)
        self._all_weights += self._weights

    def record(self, sizes: Sizes, cost: Cost) -> None:
        """Keep the least time for these sizes: a first call may have had to build."""
        key = tuple(sizes[name] for name in self._description.axes)
        if all(key) and (key not in self._costs or cost.seconds < self._costs[key][1].seconds):
            self._costs[key] = sizes, cost

    def spend(self, seconds: float) -> None:
        self._left -= seconds

    def _ladder(self, target: Sizes) -> list[Sizes]:
        """Return ever larger sizes that end at the target, or as near it as inputs may be."""
        description = self._description
        floor = {n: min(size, max(u[n] for u in description.usual)) for n, size in target.items()}
        long = [
            n for n, size in target.items() if size > floor[n] and not description.axes[n].is_set
        ]
        rungs = [target]
        while long and _growth(floor, rungs[-1]) > 8 * _GROWTH:
            shrink = _GROWTH ** (len(rungs) / len(long))
            lower = {name: max(floor[name], math.ceil(target[name] / shrink)) for name in long}
            rungs.append({**target, **lower})
        return [sizes for sizes in reversed(rungs) if description.fits(sizes)]

    def _forecast(self, sizes: Sizes) -> Cost:
        """Scale up the cost of the most similar sizes that have been tried."""

        def distance(known: tuple[Sizes, Cost]) -> float:
            return _growth(known[0], sizes) * _growth(sizes, known[0])

        nearest, cost = min(self._costs.values(), key=distance, default=(sizes, Cost()))
        factor = _growth(nearest, sizes)
        return Cost(cost.seconds * factor, int(cost.elements * factor))

    def steps(self, planned: Planned) -> Iterator[Sizes]:
        """Yield the sizes at which to try a case. The caller records each cost before the next.

        Time decides only where they stop, so quick functions get the same cases in every run.
        """
        ladder = self._ladder(planned.case.sizes)
        if not planned.weight:
            yield from ladder[-1:]
            return
        # It gets what earlier cases left over, and does not pay for what they overspent.
        share = max(self._left / self._weights, self._seconds / self._all_weights)
        allowance = min(self._most, share * planned.weight)
        self._weights -= planned.weight

        def is_affordable(index: int) -> bool:
            *lower, cost = map(self._forecast, ladder[max(0, index - 2) : index + 1])
            if len(lower) == 2 and _outgrows(lower[0], lower[1], allowance):
                return False
            return cost.seconds <= allowance and cost.elements <= 2 * MAX_ELEMENTS

        def is_near(sizes: Sizes) -> bool:
            return any(_growth(known, sizes) <= 1.5 * _GROWTH for known, _ in self._costs.values())

        # Steps that earlier cases have as good as taken are left out.
        downwards = reversed(range(len(ladder)))
        start = next((i for i in downwards if is_near(ladder[i]) and is_affordable(i)), 0)
        for index in range(start, len(ladder)):
            if index > start and not is_affordable(index):
                return
            yield ladder[index]
