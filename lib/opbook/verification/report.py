"""What `verify` returns: what was really covered, and what was not."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from opbook.verification.cases import EXAMPLE, Case
from opbook.verification.covering import Level, Pair
from opbook.verification.description import FLOATING, MODES, Description
from opbook.verification.modules import Pairing
from opbook.verification.search import FOR_TIME, Coverage
from opbook.verification.sizes import Sizes
from opbook.verification.tensors import LAYOUTS, VALUES, whole_range

_MAX_NAMED = 6


def listed(items: Iterable[object]) -> str:
    return ", ".join(str(item).removeprefix("torch.") for item in items)


def _some(items: Iterable[object]) -> str:
    items = list(items)
    more = len(items) - _MAX_NAMED
    return listed(items[:_MAX_NAMED]) + f" and {more} more" * (more > 0)


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def _sizes(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


@dataclass(frozen=True, repr=False)
class Report:
    """A pass: the number of cases, what they covered, and what they did not."""

    level: str
    cases: int
    tried: tuple[str, ...]
    not_tried: tuple[str, ...]

    __module__ = "opbook.verification"

    @classmethod
    def of(cls, description: Description, coverage: Coverage, pairing: Pairing | None) -> "Report":
        lines = list(_Writer(description, coverage, pairing).lines())
        tried, not_tried = (tuple(t for was, t in lines if was == kind) for kind in (True, False))
        return cls(description.settings.level, len(coverage.passed), tried, not_tried)

    def __repr__(self) -> str:
        lines = [f"Passed at level {self.level}.", "Tried:", *(f"  {line}" for line in self.tried)]
        return "\n".join([*lines, "Not tried:", *(f"  {line}" for line in self.not_tried)])


#: Each with whether it was tried.
_Lines = Iterator[tuple[bool, str]]


@dataclass
class _Writer:
    description: Description
    coverage: Coverage
    pairing: Pairing | None

    def __post_init__(self) -> None:
        self.settings, self.passed = self.description.settings, self.coverage.passed

    def lines(self) -> _Lines:
        yield from self._dtypes_and_sizes()
        yield from self._values_and_options()
        yield from self._gradients_and_calls()
        yield from self._modules()
        yield from self._pairs()
        yield from self._tolerance()
        yield from self._shortfalls()
        parameters = "" if self.pairing else ", and gradients of parameters that are not inputs"
        yield False, f"second derivatives{parameters}"

    def _span(self, name: str, cases: Iterable[Case]) -> set[int]:
        return {case.sizes[name] for case in cases}

    def _dtypes_and_sizes(self) -> _Lines:
        description = self.description
        tensors = [*description.inputs.values(), *description.state.values()]
        dtypes = [d for d in self.settings.dtypes if any(case.dtype == d for case in self.passed)]
        if all(each.dtype for each in tensors):
            dtypes = list(dict.fromkeys(each.dtype for each in tensors if each.dtype))
        yield True, f"{listed(dtypes)} on {self.settings.device}"
        if others := [dtype for dtype in FLOATING if dtype not in dtypes]:
            yield False, listed(others)

        for name in description.examples:
            yield True, f'{name}: the example, and the shape "{description.inputs[name].shape}"'
        spans = []
        for name, axis in description.axes.items():
            seen = sorted(self._span(name, self.passed))
            spans.append(
                f"{name} {{{listed(seen)}}}" if axis.is_set else f"{name} {seen[0]}..{seen[-1]}"
            )
        yield True, f"sizes: {listed(spans) or 'fixed'}"
        shapes = (
            i.shape_for(case.sizes) for case in self.passed for i in description.inputs.values()
        )
        if largest := max(shapes, key=math.prod, default=()):
            shape = "×".join(map(str, largest))
            yield True, f"largest tensor: {math.prod(largest):,} elements ({shape})"

    def _values_and_options(self) -> _Lines:
        seen = {"random", *(kind for case in self.passed for kind in case.values.values())}
        yield True, f"values: {listed(kind for kind in (*VALUES, EXAMPLE) if kind in seen)}"
        for name, each in self.description.inputs.items():
            if each.range or (each.dtype and each.is_whole):
                low, high = each.range or whole_range(each.dtype or FLOATING[0])
                own = f"{listed([each.dtype])}, " if each.dtype else ""
                yield True, f"{name}: {own}from {low} to {high} only"
        for name, choices in self.settings.options.items():
            met = sorted({case.choices[name] for case in self.passed})
            yield True, f"{name}: {listed(repr(choices[index]) for index in met)}"
        if not self.settings.nonfinite:
            yield False, "NaN and infinities as inputs; NaN and overflow in the reference's results"

    def _gradients_and_calls(self) -> _Lines:
        description, settings = self.description, self.settings
        yield True, "changed inputs, and output that was never written"
        if written := [name for name in description.inputs if name in description.written]:
            hint = "" if self.coverage.works_in_place else ", which inplace=True asks for"
            yield self.coverage.works_in_place, f"that {listed(written)} is changed in place{hint}"
        has_gradients = settings.includes("gradients")
        graded = [
            n for n, each in description.inputs.items() if each.has_gradient and has_gradients
        ]
        if graded:
            yield True, f"gradients of {listed(graded)}, under a random upstream gradient"
        if ungraded := [name for name in description.inputs if name not in graded]:
            yield False, f"gradients of {listed(ungraded)}"
        seen = {layout for case in self.passed for layout in case.layouts.values()}
        for was_tried in (True, False):
            if layouts := [name for name in list(LAYOUTS)[1:] if (name in seen) == was_tried]:
                yield was_tried, f"layouts: {listed(layouts)}"
        is_full, waived = settings.includes("full"), self.coverage.waived_runs
        yield is_full, "inputs that need no gradient"
        for was_asked, run, text in (
            (is_full, "interrupted", "two calls in flight"),
            (is_full, "reused", "tensors that get new values between calls"),
            (is_full and settings.repeatable, "again", "runs that repeat bit for bit"),
        ):
            because = ", which the reference itself fails" * (run in waived)
            yield was_asked and run not in waived, text + because

    def _modules(self) -> _Lines:
        if not (pairing := self.pairing):
            return
        for mode in MODES:
            yield any(case.mode == mode for case in self.passed), f"{mode} mode"
        names = pairing.reference.names
        if parameters := [own for name, own in names.items() if name.startswith("parameter")]:
            yield True, f"random parameters: {_some(parameters)}"
            graded = [names[n] for n, each in self.description.state.items() if each.has_gradient]
            yield (
                self.settings.includes("gradients"),
                f"gradients of parameters: {_some(graded) or 'none has one'}",
            )
        if buffers := [own for name, own in names.items() if name.startswith("buffer")]:
            yield True, f"updates of buffers: {_some(buffers)}"
        pairs = [(mine, names[name]) for name, mine in pairing.candidate.names.items()]
        if renamed := [f"{mine} for {own}" for mine, own in pairs if mine != own]:
            yield True, f"paired by shape and order: {_some(renamed)}"
        if pairing.unpaired:
            yield False, f"tensors with no partner, left as they are: {_some(pairing.unpaired)}"

    def _level(self, level: Level) -> str:
        factor, value = level
        kind, _, name = factor.partition(" ")
        chosen: Any = value
        if kind == "option":
            return f"{name}={self.settings.options[name][chosen]!r}"
        if kind == "frozen":
            return f"no gradient for {_some(sorted(chosen))}" if chosen else "every gradient"
        if isinstance(chosen, tuple):
            return f"long {chosen[1]}"
        return f"{name}={value}" if name else f"{listed([value])} {kind}"

    def _pair(self, pair: Pair) -> str:
        return " with ".join(sorted(map(self._level, pair)))

    def _pairs(self) -> _Lines:
        settings, missing = self.settings, self.coverage.missing
        factors = {
            "each axis long": any(a.low < a.high for a in self.description.axes.values()),
            "dtype": len(settings.dtypes) > 1,
            "option": bool(settings.options),
            "mode": len(self.description.modes) > 1,
            "layout": settings.includes("layouts"),
            "kind of values": True,
            "gradient or none": settings.includes("full"),
        }
        if len(varied := [name for name, varies in factors.items() if varies]) > 1:
            but = ", but for those below" * bool(missing or self.coverage.cuts)
            yield True, f"every pair of: {listed(varied)}{but}"
        if missing:
            yield False, f"{_count(len(missing), 'pair')}, such as {self._pair(missing[0])}"

    def _tolerance(self) -> _Lines:
        settings = self.settings
        limits = {"rtol": settings.rtol, "atol": settings.atol}
        if own := [f"{name}={limit:g}" for name, limit in limits.items() if limit is not None]:
            yield True, f"with your own tolerance: {listed(own)}"
        if settings.compare:
            name = getattr(settings.compare, "__name__", None) or repr(settings.compare)
            yield True, f"with your own comparison: {name}"
        if self.coverage.unstable:
            cases = _count(self.coverage.unstable, "case")
            yield (
                False,
                f"in {cases}, elements that the reference's own rounding can change altogether",
            )

    def _shortfalls(self) -> _Lines:
        for reason in dict.fromkeys(reason for reason, _, _ in self.coverage.cuts):
            cuts = [(planned, tried) for why, planned, tried in self.coverage.cuts if why == reason]
            planned, tried = max(cuts, key=lambda cut: self.description.elements(cut[0]))
            cases, example = _count(len(cuts), "case"), f"{_sizes(planned)} to {_sizes(tried)}"
            if reason == FOR_TIME:
                yield (
                    False,
                    f"the full size of {cases}, cut {reason} (time_budget), such as {example}",
                )
            else:
                yield False, f"the full size of {cases} {reason}, cut as from {example}"
        for reason in dict.fromkeys(reason for _, reason in self.coverage.left_out):
            left_out = [case for case, why in self.coverage.left_out if why == reason]
            lost = [
                f"{name} = {_some(sorted(sizes))}"
                for name in self.description.axes
                if (sizes := self._span(name, left_out) - self._span(name, self.passed))
            ]
            yield (
                False,
                f"{_count(len(left_out), 'case')} {reason}" + f" ({'; '.join(lost)})" * bool(lost),
            )
