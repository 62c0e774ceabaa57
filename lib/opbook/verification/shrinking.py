"""Makes a failing case small, and finds what the cases that fail have in common.

Both come from one kind of experiment: change one thing, and see whether it still fails.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from opbook.verification.cases import EXAMPLE, UPSTREAM, Case, Stock
from opbook.verification.judging import Failure, Judge, Refused
from opbook.verification.tensors import LAYOUTS, VALUES

_SECONDS = 60
_SECONDS_AFTER_A_LOST_WORKER = 10  # then every failing try is slow, and a person is waiting
_DRAWS = 8  # a small case can pass by luck, so it gets several sets of values
_PROBED_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 32, 33)


class _OutOfTime(Exception):
    pass


def _without(features: Mapping[str, str], name: str) -> dict[str, str]:
    return {other: kind for other, kind in features.items() if other != name}


def _quoted(name: str) -> str:
    return name if name == UPSTREAM else f"`{name}`"


class Shrinker:
    def __init__(self, judge: Judge, failure: Failure) -> None:
        self.failure = failure
        self.conditions: list[str] = []
        self._judge, self._description = judge, judge.description
        is_lost = failure.kind in ("crash", "hang")
        self._deadline = time.monotonic() + (_SECONDS_AFTER_A_LOST_WORKER if is_lost else _SECONDS)
        self._known: dict[str, Failure | None] = {}

    def run(self) -> None:
        with suppress(_OutOfTime):
            before = None
            while before != self._case:
                before = self._case
                self._simplify_features()
                self._shrink_sizes()
            self._tell_zeros_from_ties()
            self.conditions.extend(self._conditions())
            self._adopt(replace(self._case, decimals=1))

    @property
    def _case(self) -> Case:
        return self.failure.case

    def _fails(self, case: Case) -> Failure | None:
        """Return a failure like the present one on `case`, if some draw of values gives one."""
        key = repr(replace(case, seed=0))
        if key not in self._known:
            self._known[key] = next(self._failures(case), None)
        return self._known[key]

    def _failures(self, case: Case) -> Iterator[Failure]:
        is_small = max(case.sizes.values(), default=0) < 8
        for draw in range(_DRAWS if is_small else 2) if self._description.fits(case.sizes) else ():
            if time.monotonic() > self._deadline:
                raise _OutOfTime
            with suppress(Refused):
                failure = self._judge(replace(case, seed=case.seed + draw), draws=2)
                if failure and _family(failure) == _family(self.failure):
                    yield failure

    def _adopt(self, case: Case) -> bool:
        failure = self._fails(case)
        self.failure = failure or self.failure
        return failure is not None

    def _simplify_features(self) -> None:
        for name in self._case.layouts:
            self._adopt(replace(self._case, layouts=_without(self._case.layouts, name)))
        for name in self._case.values:
            self._adopt(replace(self._case, values=_without(self._case.values, name)))
        for name in sorted(self._case.frozen):
            self._adopt(replace(self._case, frozen=self._case.frozen - {name}))
        for name in [name for name, choice in self._case.choices.items() if choice]:
            self._adopt(replace(self._case, choices={**self._case.choices, name: 0}))
        if self._case.dtype != (first := self._description.settings.dtypes[0]):
            self._adopt(replace(self._case, dtype=first))

    def _tell_zeros_from_ties(self) -> None:
        """Ties are drawn from a few values, and zero is one of them."""
        for name, tensor in Stock(self._description).inputs(self._case).items():
            is_tied = self._case.values.get(name) == "ties"
            if is_tied and len(set(tensor.flatten().tolist())) == tensor.numel():
                self._adopt(replace(self._case, values={**self._case.values, name: "zeros"}))

    def _shrink_sizes(self) -> None:
        for name in self._case.sizes:
            size, axis = self._case.sizes[name], self._description.axes[name]
            smaller = [n for n in (axis.allowed if axis.is_set else range(6)) if 0 < n < size]
            if any(self._adopt(self._case.resized(**{name: n})) for n in smaller) or axis.is_set:
                continue
            passing = max(5, self._description.axes[name].low - 1)
            # Most limits are powers of two, and a search that knows it needs few large tries.
            powers = [2**power + 1 for power in range(3, size.bit_length())]
            for guess in [guess for guess in powers if passing < guess < size]:
                if self._adopt(self._case.resized(**{name: guess})):
                    break
                passing = guess
            guess = self._case.sizes[name] - 1
            while guess > passing:
                if not self._adopt(self._case.resized(**{name: guess})):
                    passing = guess
                guess = (passing + self._case.sizes[name]) // 2

    def _conditions(self) -> Iterator[str]:
        case, settings, modes = self._case, self._description.settings, self._description.modes
        for name, layout in case.layouts.items():
            # An offset tensor is contiguous, and some layouts are plain on a tensor this small.
            others = [other for other in LAYOUTS if other not in ("contiguous", "offset")]
            failing = [
                o for o in others if self._fails(replace(case, layouts={**case.layouts, name: o}))
            ]
            families = {other.partition("_")[0] for other in failing}
            broadly = layout != "offset" and len(families) > 1
            yield f"{_quoted(name)} {'is not contiguous' if broadly else LAYOUTS[layout]}"
        for name, kind in case.values.items():
            yield f"{_quoted(name)} {'is the example' if kind == EXAMPLE else VALUES[kind]}"
        for name in sorted(case.frozen):
            yield f"{_quoted(name)} needs no gradient"
        dtypes = [d for d in settings.dtypes if self._fails(replace(case, dtype=d))]
        if 0 < len(dtypes) < len(settings.dtypes):
            yield f"the dtype is {' or '.join(str(d).removeprefix('torch.') for d in dtypes)}"
        for name, choices in settings.options.items():
            tried = (replace(case, choices={**case.choices, name: i}) for i in range(len(choices)))
            chosen = [
                repr(c) for c, other in zip(choices, tried, strict=True) if self._fails(other)
            ]
            if 0 < len(chosen) < len(choices):
                yield f"`{name}` is {' or '.join(chosen)}"
        if any(not self._fails(replace(case, mode=mode)) for mode in modes):
            yield f"the module is in {case.mode} mode"
        if total := self._total_condition():
            yield total
            return
        explained: set[str] = set()
        for pair in itertools.combinations(case.sizes, 2):
            if explained.isdisjoint(pair) and (relation := self._relation(*pair)):
                explained.update(pair)
                yield relation
        for name in case.sizes:
            if name not in explained:
                yield from self._size_condition(name)

    def _total_condition(self) -> str | None:
        """Say so if it is the number of elements that matters, and not how axes share them."""
        case, elements = self._case, self._description.elements(self._case.sizes)
        long = sorted(
            (name for name, size in case.sizes.items() if size > 8), key=case.sizes.__getitem__
        )
        if len(long) < 2 or elements < 1000:
            return None
        halved = {long[-1]: case.sizes[long[-1]] // 2 + 1}
        shares = [
            case.resized(**halved, **{long[0]: 2 * case.sizes[long[0]]}),
            case.resized(**halved),
        ]
        if [bool(self._fails(other)) for other in shares] != [True, False]:
            return None
        return f"an input has about {elements:,} elements or more"

    def _relation(self, first: str, second: str) -> str | None:
        """Say how two sizes compare, if equal ones pass and unequal ones go on failing."""
        a, b = self._case.sizes[first], self._case.sizes[second]

        def outcomes(*pairs: tuple[int, int]) -> set[bool | None]:
            cases = (self._case.resized(**{first: m, second: n}) for m, n in pairs)
            return {
                bool(self._fails(c)) if self._description.fits(c.sizes) else None for c in cases
            }

        most = max(a, b)
        if a == b or most > 8 or outcomes((most, most), (most + 1, most + 1)) != {False}:
            return None
        if outcomes((a + 1, b + 1), (a + 2, b + 2)) != {True}:
            return None
        if outcomes((b + 1, a + 1)) == {True}:
            return f"{first} differs from {second}"
        return f"{first} is {'greater' if a > b else 'less'} than {second}"

    def _size_condition(self, name: str) -> Iterator[str]:
        """Yield the first simple rule that tells this axis's failing sizes from the rest."""
        case, size = self._case, self._case.sizes[name]
        probes = [
            case.resized(**{name: n}) for n in sorted({*_PROBED_SIZES, size - 1, size, size + 1})
        ]
        fails = {
            probe.sizes[name]: bool(self._fails(probe))
            for probe in probes
            if self._description.fits(probe.sizes) and (probe.sizes[name] or not size)
        }
        # A size of 1 hides most bugs, which is not worth saying.
        if all(failed for n, failed in fails.items() if (n, size) != (1, 2)):
            return
        rules: dict[str, Callable[[int], bool]] = {
            f"{name} is at least {size}": size.__le__,
            f"{name} is {size}": size.__eq__,
        }
        for width in (2, 4, 8, 16, 32):
            rules[f"{name} is not a multiple of {width}"] = lambda n, w=width: n % w != 0  # type: ignore[misc]
            rules[f"{name} is a multiple of {width}"] = lambda n, w=width: n % w == 0  # type: ignore[misc]
        for text, rule in rules.items():
            if all(rule(n) == failed for n, failed in fails.items()):
                yield text
                return


def _family(failure: Failure) -> tuple[object, ...]:
    """What must stay the same while a case shrinks, or it would slide to another bug."""
    kind = "values" if failure.kind == "unwritten" else failure.kind
    return kind, failure.subject, failure.mishap and failure.mishap.classes
