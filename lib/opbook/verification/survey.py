"""Asks the reference what it takes and what it does, before any case is planned."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from opbook.verification.cases import EXAMPLE, Case, Stock
from opbook.verification.description import Description, Function
from opbook.verification.examples import with_free_axes, within
from opbook.verification.modules import Model, as_input
from opbook.verification.running import Caller, Outcome, Subject
from opbook.verification.sizes import Axis, Sizes
from opbook.verification.watching import Constants

_UNEQUAL = (2, 3, 5, 7, 4, 6)
_MAX_THRESHOLDS = 24
# For a reference whose numbers are out of sight: where activations saturate, and where bytes end.
_USUAL_THRESHOLDS = (10, 15, 20, 30)
_LARGE_THRESHOLDS = (50, 100, 127, 128, 255, 256)


def _try(
    reference: Function | Model,
    description: Description,
    case: Case,
    watcher: AbstractContextManager[Any] | None = None,
) -> Outcome | None:
    subject = Subject(reference, description, Stock(description))
    try:
        return Caller(subject, case, is_reference=True, watcher=watcher or nullcontext()).call()
    except Exception:
        return None


def _variants(description: Description, sizes: Sizes) -> Iterator[Case]:
    """Yield a few cases in which every choice of every option, and each mode, comes up."""
    settings, modes = description.settings, description.modes or (None,)
    widest = max(len(modes), *map(len, settings.options.values()), 1)
    # Ties hold both ends of an index's range.
    ends = {name: "ties" for name, each in description.inputs.items() if each.is_whole}
    for turn, values in itertools.product(range(widest), [{}, ends] if ends else [{}]):
        choices = {name: turn % len(all_) for name, all_ in settings.options.items()}
        mode = modes[turn % len(modes)]
        yield Case(sizes, settings.dtypes[0], choices, values, mode=mode, seed=turn)


class _Survey:
    def __init__(self, reference: Function | Model, description: Description) -> None:
        self._reference, self._description = reference, description

    def outcomes(
        self, sizes: Sizes, watcher: AbstractContextManager[Any] | None = None
    ) -> list[tuple[Case, Outcome | None]]:
        """Try each variant, in the first dtype that the reference takes."""
        description = self._description
        found = []
        for variant in _variants(description, sizes) if description.fits(sizes) else ():
            for dtype in description.settings.dtypes:
                case = replace(variant, dtype=dtype)
                if outcome := _try(self._reference, description, case, watcher):
                    break
            found.append((case, outcome))
        return found

    def _share(self, sizes: Sizes) -> float:
        outcomes = self.outcomes(sizes)
        return sum(outcome is not None for _, outcome in outcomes) / max(1, len(outcomes))

    def accepted_from(self, wish: Sizes) -> Sizes:
        """Return these sizes, or larger ones where the reference needs that, as a window does."""
        description = self._description
        best = wish = description.nearest(wish)
        share = self._share(wish)
        larger = [{name: size + more for name, size in wish.items()} for more in (4, 8, 16, 32)]
        larger.insert(1, {name: 4 * size for name, size in wish.items()})
        larger.append({**wish, **description.example_sizes})
        for sizes in map(description.nearest, larger):
            if share < 1 and (other := self._share(sizes)) > share:
                best, share = sizes, other
        for name in [name for name in wish if best[name] != wish[name]]:
            if self._share(smaller := {**best, name: wish[name]}) >= share:
                best = smaller
        return best


def _with_free_axes(reference: Function | Model, description: Description) -> Description:
    def trial(tried: Description, on_examples: bool) -> int | None:
        others = dict(zip(tried.axes, itertools.cycle(_UNEQUAL[::-1])))
        sizes = tried.nearest(others) | tried.example_sizes
        values = dict.fromkeys(tried.examples, EXAMPLE) if on_examples else {}
        forward = replace(tried, settings=replace(tried.settings, level="forward"))
        mode = tried.modes[-1] if tried.modes else None
        for dtype in tried.settings.dtypes:
            if outcome := _try(reference, forward, Case(sizes, dtype, values=values, mode=mode)):
                return sum(int((~result.isfinite()).sum()) for result in outcome.results.values())
        return None

    return with_free_axes(description, trial)


def surveyed(
    reference: Function | Model, description: Description, limits: Mapping[str, Axis]
) -> Description:
    """Complete a description with what only the reference can tell."""
    if description.examples:
        description = within(_with_free_axes(reference, description), limits)
    survey, names = _Survey(reference, description), list(description.axes)
    unequal = list(itertools.islice(itertools.cycle(_UNEQUAL), len(names)))
    orders = [[6], [7]] if len(names) == 1 else [unequal, unequal[::-1]]
    usual = tuple(survey.accepted_from(dict(zip(names, order, strict=True))) for order in orders)
    least = survey.accepted_from(dict.fromkeys(names, 2))

    outcomes = [(case, outcome) for case, outcome in survey.outcomes(usual[0]) if outcome]
    survey.outcomes(usual[0], constants := Constants())
    thresholds = {*sorted(constants.found)[:_MAX_THRESHOLDS], *_USUAL_THRESHOLDS}
    thresholds |= {*_LARGE_THRESHOLDS} if description.settings.includes("full") else set()
    state = dict(description.state)
    if isinstance(reference, Model):  # the buffers that it updates get random values too
        for case, outcome in outcomes:
            before = reference.tensors_in(reference.copy(case.dtype, description.settings.device))
            for name in [name for name in before if name in outcome.results and name not in state]:
                after = outcome.results[name]
                if after.shape == before[name].shape and not after.equal(before[name].cpu()):
                    state[name] = as_input(before[name])
    return replace(
        description,
        state=state,
        usual=usual,
        least=least,
        thresholds=tuple(sorted(thresholds)),
        written=frozenset(name for _, outcome in outcomes for name in outcome.written),
    )
