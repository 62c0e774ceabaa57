"""Goes through the plan's cases, stops at the first that fails, and notes what was covered."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from opbook.verification.budget import Budget
from opbook.verification.cases import Case
from opbook.verification.covering import Pair
from opbook.verification.description import MAX_ELEMENTS
from opbook.verification.judging import LATER_RUNS, Failure, Judge, Refused
from opbook.verification.plan import Plan, Planned
from opbook.verification.running import Candidate
from opbook.verification.sizes import Sizes
from opbook.verification.tolerance import differs

FOR_TIME = "to save time and memory"


@dataclass
class Coverage:
    passed: list[Case] = field(default_factory=list)
    #: Cases with the reason, in words that follow "3 cases".
    left_out: list[tuple[Case, str]] = field(default_factory=list)
    #: For each case that was tried smaller than planned: why, as planned, and as tried.
    cuts: list[tuple[str, Sizes, Sizes]] = field(default_factory=list)
    #: The pairs of the covering array that have met in no case that passed.
    missing: list[Pair] = field(default_factory=list)
    #: The candidate's later runs that the reference itself would fail.
    waived_runs: set[str] = field(default_factory=set)
    #: How many cases had elements that rounding changes altogether.
    unstable: int = 0
    works_in_place: bool = False


class Search:
    def __init__(self, judge: Judge, budget: Budget) -> None:
        self.coverage = Coverage()
        self._judge, self._budget, self._description = judge, budget, judge.description
        self._plan = Plan(self._description)
        self._covered: set[Pair] = set()
        self._first_refusal: BaseException | None = None

    def run(self) -> Failure | None:
        """Return the first failure. Raise `ValueError` if a pass would prove too little."""
        if failure := self._go_through(self._plan.cases()):
            return failure
        self._demand_enough()
        if failure := self._go_through(self._plan.second_tries(self._covered)):
            return failure
        coverage = self.coverage
        coverage.missing = [p for p in self._plan.covering.pairs() if p not in self._covered]
        coverage.unstable, coverage.works_in_place = (
            self._judge.unstable,
            self._judge.works_in_place,
        )
        return None

    def _demand_enough(self) -> None:
        passed = self.coverage.passed
        dtypes = {case.dtype for case in passed}  # one that never works is simply reported
        lost = sum(not passed or case.dtype in dtypes for case, _ in self.coverage.left_out)
        if lost > len(passed) or not passed:
            raise ValueError(
                f"Only {len(passed)} of {len(passed) + lost} cases could be tried, which proves "
                "too little. Describe inputs and sizes that the reference accepts. It said: "
                f"{self._first_refusal or 'nothing, but the inputs are too large'}"
            ) from self._first_refusal
        if not self._judge.compared:
            raise ValueError(
                "Nothing was compared: the reference's results are all empty or not finite"
            )

    def _go_through(self, cases: list[Planned]) -> Failure | None:
        self._budget.expect(cases)
        return next(filter(None, map(self._try, cases)), None)

    def _try(self, planned: Planned) -> Failure | None:
        coverage, target, started = self.coverage, planned.case.sizes, time.perf_counter()
        if not self._description.allows(target):
            return None
        reached, why = None, f"with over {MAX_ELEMENTS:,} elements"
        for step in self._budget.steps(planned):
            for sizes in self._fallbacks(step):
                try:
                    if failure := self._judged(replace(planned.case, sizes=sizes)):
                        return failure
                except Refused as refusal:
                    why = self._reason_for(refusal)
                else:
                    reached, why = sizes, FOR_TIME if sizes == step else why
                    break
            if reached != step:
                break
        if planned.weight:
            self._budget.spend(time.perf_counter() - started)

        if reached is None:
            coverage.left_out.append((planned.case, why))
            return None
        if reached != target:
            coverage.cuts.append((why, target, reached))
        if planned.row:
            self._covered |= self._plan.covering.covered_by(planned.row)
        return None

    def _fallbacks(self, sizes: Sizes) -> Iterator[Sizes]:
        """A reference may have a limit, or need a multiple. Long axes then try powers of two."""
        yield sizes
        axes = self._description.axes
        while long := [n for n, size in sizes.items() if size > 64 and not axes[n].is_set]:
            sizes = {**sizes, **{n: 2 ** (sizes[n] - 1).bit_length() // 2 for n in long}}
            if self._description.fits(sizes):
                yield sizes

    def _reason_for(self, refusal: Refused) -> str:
        if refusal.__cause__ is None:
            return str(refusal)
        self._first_refusal = self._first_refusal or refusal.__cause__
        return f"on which the reference raised, first {self._first_refusal!r:.70}"

    def _judged(self, case: Case) -> Failure | None:
        failure = self._judge(case)
        self._budget.record(case.sizes, self._judge.cost)
        if failure and not self._is_the_references_too(failure):
            return failure
        if failure and failure.run not in LATER_RUNS:
            raise Refused("that the reference itself would fail in the same way")
        if failure:
            self.coverage.waived_runs.add(failure.run)
        self.coverage.passed.append(case)
        return None

    def _is_the_references_too(self, failure: Failure) -> bool:
        """Nothing is asked of the candidate that the reference would not do in its place."""
        case = failure.case
        is_plain = failure.run not in LATER_RUNS and not case.layouts
        if failure.kind in ("crash", "hang") or (is_plain and failure.kind != "changed input"):
            return False
        reference = self._judge.reference
        with suppress(Refused):
            own = Judge(Candidate(reference), reference)(case)
            if own and (own.kind, own.subject, own.run) == (
                failure.kind,
                failure.subject,
                failure.run,
            ):
                if own.mishap and failure.mishap:
                    return own.mishap.classes == failure.mishap.classes
                if own.got is None or failure.got is None or failure.run in LATER_RUNS:
                    return True
                return not differs(own.got, failure.got).any()
        return False
