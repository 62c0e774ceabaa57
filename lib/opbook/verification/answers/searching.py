"""Moves between sizes on a budget: up to the problem's own, and down to a small failure."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from opbook.verification.answers.findings import Finding, Result
from opbook.verification.answers.scales import Scales
from opbook.verification.answers.trials import Attempt, Trials
from opbook.verification.description import MAX_ELEMENTS
from opbook.verification.sizes import Sizes

#: About the fastest that the simulator goes. A case that a fault cut short tells no better.
_SECONDS_FOR_WORK = 2e-8
#: A case may take so many times its forecast before it is given up.
_PATIENCE = 2.5

Tried = tuple[Attempt, Result]


def _first(points: Sequence[Sizes], holds: Callable[[Sizes], bool]) -> int:
    """Return the index from which it holds, given that it does for the last point."""
    low, high = 0, len(points) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(points[middle]) else (middle + 1, high)
    return high


class Search:
    def __init__(self, trials: Trials, scales: Scales) -> None:
        self.trials, self.scales = trials, scales
        self.tried: dict[str, Tried] = {}
        self.was_cut_short = False
        self._deadline, self._spent = math.inf, -time.process_time()

    @property
    def seconds_spent(self) -> float:
        """In CPU time, so that a busy machine tries as much as an idle one."""
        return self._spent + time.process_time()

    @property
    def seconds_left(self) -> float:
        return self._deadline - self.seconds_spent

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        before, self._deadline = self._deadline, self.seconds_spent + seconds
        try:
            yield
        finally:
            self._deadline = before

    def run(self, attempt: Attempt, limit: float = 0) -> Result:
        key = repr((attempt, self.trials.parameters))
        if key not in self.tried:
            self.tried[key] = attempt, (result := self.trials.run(attempt, limit))
            self._spent += result.spent or limit
        return self.tried[key][1]

    def optional(self, attempt: Attempt, limit: float) -> Result:
        if self.seconds_left <= 0:
            self.was_cut_short = True
            return Result(untried="there was no time left")
        weight = self.scales.weight(attempt.sizes)
        if not weight or weight.largest > MAX_ELEMENTS:
            return Result(untried="the reference does not take those sizes, or they are too large")
        return self.run(attempt, limit)

    def farthest(self, start: Attempt, route: Sequence[Sizes], seconds: float) -> int | None:
        """Return the index of the last sizes on the route that should take no longer."""
        scales, result = self.scales, self.run(start)
        own, known = scales.weight(start.sizes), max(result.seconds, 1e-3)
        if own and result.finding and result.finding.kind != "values":
            known = max(known, own.work * _SECONDS_FOR_WORK)
        for index, sizes in reversed(list(enumerate(route))):
            if known * max(sizes[name] / size for name, size in start.sizes.items()) > seconds:
                continue  # and spare the weighing
            weight = scales.weight(sizes)
            fits = weight and weight.largest <= MAX_ELEMENTS and scales.is_alike(sizes)
            if fits and known * scales.growth(start.sizes, sizes) <= seconds:
                return index
        return None

    def climb(self, start: Attempt, route: Sequence[Sizes], seconds: float) -> Iterator[Tried]:
        """Try ever larger sizes on the route. Each one's time tells how far the next can go."""
        while (index := self.farthest(start, route, seconds)) is not None:
            start, route = replace(start, sizes=route[index]), route[index + 1 :]
            result = self.optional(start, _PATIENCE * seconds)
            if result.untried:
                return
            yield start, result
            seconds -= result.seconds

    def first_where(
        self, attempt: Attempt, route: Sequence[Sizes], holds: Callable[[Result], bool]
    ) -> Attempt:
        """Return the attempt at the least sizes on the route, short of its own, that will do."""
        limit = 1 + _PATIENCE * self.run(attempt).seconds

        def holds_at(sizes: Sizes) -> bool:
            is_alike = self.scales.is_alike(sizes)
            return is_alike and holds(self.optional(replace(attempt, sizes=sizes), limit))

        lower = [
            s for s in route if s != attempt.sizes and all(s[n] <= attempt.sizes[n] for n in s)
        ]
        return replace(
            attempt, sizes=[*lower, attempt.sizes][_first([*lower, attempt.sizes], holds_at)]
        )

    def first_failing(self, attempt: Attempt, route: Sequence[Sizes]) -> Attempt:
        finding = self.finding(attempt)
        return self.first_where(attempt, route, lambda result: finding.is_like(result.finding))

    def finding(self, failed: Attempt) -> Finding:
        finding = self.run(failed).finding
        assert finding
        return finding

    def shrunk(self, attempt: Attempt) -> Attempt:
        """Return a small case that fails in the same way."""
        scales = self.scales
        attempt = self.first_failing(attempt, scales.path)
        for name in sorted(scales.ladders, key=attempt.sizes.__getitem__, reverse=True):
            route = [{**attempt.sizes, name: rung} for rung in scales.ladders[name]]
            attempt = self.first_failing(attempt, route)
        return attempt

    def _routes_home(self, failed: Attempt) -> Iterator[tuple[Attempt, list[Sizes]]]:
        """Yield ways towards the problem's sizes, each with a failing case to start from.

        To raise one size alone could turn `M < K` into `M = K`, and hide a bug that the problem's
        sizes meet. So others rise with it, unless the failure does not depend on them.
        """
        scales, sizes, finding = self.scales, failed.sizes, self.run(failed).finding
        together = ({n: max(size, p[n]) for n, size in sizes.items()} for p in scales.path)
        yield failed, [scales.in_order(each, sizes) for each in together]
        yield failed, [scales.in_order(sizes)]
        short = {n: scales.original[n] for n in scales.ladders if sizes[n] < scales.original[n]}
        spelt = {n: size for n, size in short.items() if self.trials.answer.spells_out(n, size)}
        for name in sorted(short, key=lambda name: name not in spelt):
            alone = replace(failed, sizes={**scales.path[0], name: sizes[name]})
            if finding and finding.is_like(self.optional(alone, 2).finding):
                yield alone, [*scales.along(alone.sizes, name)]
            yield failed, [scales.in_order(each, sizes) for each in scales.along(sizes, name)]
        # A size that is written into the code is worth trying, if need be with the others at their
        # least. That shows nothing if to lower them is enough to pass.
        for exact in filter(None, [*({name: size} for name, size in spelt.items()), spelt]):
            yield failed, [{**sizes, **exact}]
            alone = replace(failed, sizes={**scales.path[0], **{n: sizes[n] for n in exact}})
            if self.optional(alone, 2).finding:
                yield alone, [{**alone.sizes, **exact}]

    def closest(self, failed: Attempt, is_sound: Callable[[Result], bool]) -> Attempt:
        """Look for sizes that are more like the problem's, at which a failure is gone. Return a
        sound case if there is one, and else the last failure that did not go away."""
        finding = self.run(failed).finding

        def fails_otherwise(result: Result) -> bool:
            other = result.finding
            return bool(other and other.kind != "runaway" and not other.is_like(finding))

        for start, whole in self._routes_home(failed):
            route = [sizes for sizes in whole if sizes != start.sizes]
            seconds = min(4, self.seconds_left / 2) if len(route) == 1 else self.seconds_left / 5
            for closer, result in self.climb(start, route, seconds):
                if is_sound(result):
                    return self.first_where(closer, route, is_sound)
                # An answer may rely on two sizes, or have a bug behind what it relies on.
                if len(route) > 1 and fails_otherwise(result):
                    closer = self.first_where(closer, route, fails_otherwise)
                    higher = {n: max(size, failed.sizes[n]) for n, size in closer.sizes.items()}
                    if fails_otherwise(self.optional(raised := replace(closer, sizes=higher), 4)):
                        return self.closest(raised, is_sound)
        return failed
