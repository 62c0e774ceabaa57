"""From a problem and an answer to a verdict: first on inputs like the problem's, then on others."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from opbook.device.weightless import Weightless
from opbook.sim.audits import Meddling
from opbook.verification.answers.building import Answer
from opbook.verification.answers.coverage import coverage, described
from opbook.verification.answers.findings import Finding, Result
from opbook.verification.answers.modules import constructed
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.rehearsal import rehearse
from opbook.verification.answers.scales import Scales
from opbook.verification.answers.searching import Search
from opbook.verification.answers.trials import Attempt, Calls, Parameters, Trials
from opbook.verification.answers.verdicts import Judgment, NotChecked, Verdict
from opbook.verification.sizes import Sizes

#: The work of the first case, and of those with other values and layouts.
_FIRST_WORK, _SMALL_WORK = 2**18, 2**14
_MOST_ELEMENTS = 2**26
#: Seconds for larger sizes, for other inputs, and for a failure: to excuse it, and to shrink it.
_TO_GROW, _FOR_OTHERS, _TO_CURE, _TO_SHRINK = 9, 7, 12, 3

_VALUES = ("random", "negative", "ties", "zeros", "thresholds", "large", "tiny", "far_above")
_LAYOUTS = ("transposed", "strided", "channels_last", "offset")
_OTHER_COMPILER = re.compile(
    r"(?m)^\s*(?:import|from) (triton|cupy|numba|pycuda|tilelang|cutlass)\b"
)


class _Decided(Exception):
    def __init__(self, judgment: Judgment) -> None:
        self.judgment = judgment


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "." * (text[-1] not in ".?:")


class Examination:
    def __init__(
        self,
        problem: Problem,
        answer: Answer,
        pinned: Sizes,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self._problem, self._answer = problem, answer
        self._scales = scales = Scales(problem, pinned)
        self._trials = Trials(problem, answer, scales.original, rtol, atol)
        self._search = Search(self._trials, scales)
        #: The plain case that the answer is known to pass, once it has.
        self._base = Attempt(scales.largest_within(_FIRST_WORK))
        self._rehearsal = Result(untried="it was not reached")
        self._frailty: Judgment | None = None

    def judgment(self) -> Judgment:
        try:
            self._load()
            self._first_case()
            self._own_kernel()
            self._other_calls()
            self._larger_sizes()
            self._other_inputs()
            judgment = self._frailty or Judgment(Verdict.RIGHT, "No case failed.")
        except _Decided as decided:
            judgment = decided.judgment
        except NotChecked as error:
            return error.judgment()
        results = [result for _, result in self._search.tried.values()]
        warnings = {(w["kind"], w["line"]): w for result in results for w in result.warnings}
        judgment.faults += warnings.values()
        if judgment.verdict in (Verdict.RIGHT, Verdict.FRAGILE):
            judgment.covered, judgment.not_covered = coverage(self._search, self._rehearsal)
        return judgment

    def _load(self) -> None:
        sizes, weight = self._base.sizes, self._scales.weight(self._base.sizes)
        if weight and weight.largest > _MOST_ELEMENTS:
            raise NotChecked(
                f"The problem does not shrink below a tensor of {weight.largest:,} elements. Only "
                "numbers at the top of its file, or in its two functions, are taken for sizes."
            )
        with Weightless():
            inherited = self._problem.at(self._scales.original)
        names = self._problem.at(sizes)
        self._answer.load(names | {n: v for n, v in inherited.items() if n in sizes})
        if (
            not self._answer.build_seconds
        ):  # its constructor may build, which each fork would repeat
            with suppress(Exception):
                constructed(self._answer.model_class(sizes, self._scales.original), names)

    # Verdicts

    def _judged(self, verdict: Verdict, attempt: Attempt, when: str = "") -> Judgment:
        finding = self._search.run(attempt).finding
        assert finding
        is_shrunk = verdict == Verdict.WRONG or not when
        text = f"{when}, {finding.text}" if when else finding.text
        size = (
            f"{'Smallest case found' if is_shrunk else 'Case'}: {self._scales.text(attempt.sizes)}"
        )
        kernels = sorted({kernel.name for kernel in self._search.run(attempt).kernels.values()})
        launched = [f"Kernels: {', '.join(kernels)}"] * bool(kernels and not finding.faults)
        details = [size, *launched, *finding.details]
        return Judgment(verdict, _sentence(text), details, dict(attempt.sizes), [*finding.faults])

    def _wrong(self, attempt: Attempt, when: str = "") -> NoReturn:
        search = self._search
        finding = search.run(attempt).finding
        assert finding
        search.allow(_TO_SHRINK)
        judgment = self._judged(Verdict.WRONG, search.shrunk(attempt, finding), when)
        if finding.kind == "values" and attempt == self._base and self._has_parameters():
            if search.run(replace(attempt, parameters=Parameters.NONE)).passed:
                judgment.details.append("It passes only with the parameters' initial values.")
        raise _Decided(judgment)

    def _has_parameters(self) -> bool:
        return any(self._trials.matchings)

    def _fragile(self, attempt: Attempt) -> None:
        finding = self._search.run(attempt).finding
        if finding and not finding.is_refusal and not self._frailty:
            when = described(attempt) or "at other sizes"
            self._frailty = self._judged(Verdict.FRAGILE, attempt, when)

    def _is_sound(self, result: Result) -> bool:
        """An answer may leave other sizes to torch, and such a case says nothing of its kernels."""
        return result.passed and bool(result.kernels or not self._rehearsal.kernels)

    def _settled(self, attempt: Attempt) -> Attempt:
        """It fails on inputs like the problem's. Return a case that is more alike and passes, for
        an answer may rely on the problem's sizes. If there is none, decide."""
        search, result = self._search, self._search.run(attempt)
        left = search.seconds_left
        search.allow(_TO_CURE if attempt == self._base else max(left, _TO_CURE / 2))
        if cured := search.cured(attempt, self._is_sound):
            self._fragile(attempt)
            return cured
        finding, rehearsal = result.finding, self._rehearsal
        if not finding:
            raise NotChecked(
                "It launches its kernels only at sizes that are too large to simulate."
            )
        if needed := self._assumed_sizes(finding):
            raise NotChecked(
                f"It fails at smaller sizes, and may rely on {needed}, which is too large to try. "
                f"`--size` forces a size.\nAt {self._scales.text(attempt.sizes)}: {finding.text}"
            )
        if finding.is_refusal and rehearsal.passed and attempt == self._base:
            raise NotChecked(
                "It refuses smaller sizes, and takes the problem's own. `--size` forces a size.\n"
                f"At {self._scales.text(attempt.sizes)}: {finding.text}"
            )
        self._wrong(attempt)

    def _assumed_sizes(self, finding: Finding) -> str:
        """Name the sizes that its code spells out, and that no case could be given."""
        if finding.kind in ("race", "barrier", "mask", "unsynchronized", "changed input"):
            return ""
        tried = [each.sizes for each, result in self._search.tried.values() if not result.untried]
        threads = {kernel.threads for kernel in self._rehearsal.kernels.values()}
        return ", ".join(
            f"{name}={size}"
            for name, size in self._scales.original.items()
            if all(sizes[name] != size for sizes in tried)
            if size > 32 and size not in threads and self._answer.has_number(size)
        )

    # Inputs like the problem's

    def _first_case(self) -> None:
        search, base = self._search, self._base
        result = search.run(base)
        if result.untried:
            raise NotChecked(_sentence(f"at {self._scales.text(base.sizes)}, {result.untried}"))
        self._rehearsal = rehearse(self._problem, self._answer, self._scales.original)
        late = self._rehearsal.finding
        if result.finding and late and late.kind == result.finding.kind:
            self._wrong(base)
        if late:
            text, sizes = f"at the problem's own sizes, {late.text}", self._scales.original
            details = [f"Case: {self._scales.text(sizes)}", *late.details]
            raise _Decided(Judgment(Verdict.WRONG, _sentence(text), details, sizes, late.faults))
        if result.finding and result.matching and (derived := result.matching[1].derived):
            if search.run(replace(base, parameters=Parameters.CONSTANT)).passed:
                when = f"with other parameters, which its {derived[0]} does not follow"
                self._frailty = self._judged(Verdict.FRAGILE, base, when)
                self._trials.parameters = Parameters.CONSTANT
        if not self._is_sound(search.run(base)):
            self._base = self._settled(base)

    def _own_kernel(self) -> None:
        launches = self._search.run(self._base).kernels
        if not launches and (other := _OTHER_COMPILER.search(self._answer.text)):
            raise NotChecked(f"It uses {other[1]}, which the simulated GPU lacks.")
        reason = ""
        if not launches or (self._rehearsal.passed and not self._rehearsal.kernels):
            reason = (
                "It launches no kernel of its own"
                + ", at the problem's sizes" * bool(launches)
                + "."
            )
        elif self._search.run(replace(self._base, meddling=Meddling.SPOIL)).passed:
            names = ", ".join(sorted({f"`{kernel.name}`" for kernel in launches.values()}))
            reason = f"Its result does not depend on what {names} wrote."
        if reason:
            raise _Decided(Judgment(Verdict.NO_KERNEL, reason))

    def _other_calls(self) -> None:
        search, base = self._search, self._base
        stale = replace(base, calls=Calls.AFTER_OTHER_INPUTS)
        if search.run(stale).finding:
            self._wrong(stale, described(stale))
        if search.run(graded := replace(base, has_gradients=True)).finding:
            self._settled(graded)

    def _larger_sizes(self) -> None:
        """Each size grows alone, as far as time allows, and then all grow together."""
        search, scales, base = self._search, self._scales, self._base
        search.allow(_TO_GROW)
        least = replace(base, sizes=scales.path[0])
        if not self._is_sound(search.optional(least, 2)):
            self._fragile(least) if search.seconds_left > 0 else None
            least = base
        names = sorted(scales.ladders, key=scales.original.__getitem__)
        together = [{n: max(size, p[n]) for n, size in base.sizes.items()} for p in scales.path]
        routes = [(least, scales.along(least.sizes, name)) for name in names]
        routes.append((base, [sizes for sizes in together if sizes != base.sizes]))
        for done, (start, route) in enumerate(routes):
            share = search.seconds_left / (len(routes) - done)
            for attempt, result in search.climb(replace(start, seed=0), route, share):
                if finding := result.finding:
                    if finding.kind != "runaway":  # which at this size may be a long, sound loop
                        fails = lambda other: finding.is_like(other.finding)  # noqa: B023, E731
                        self._settled(search.first_where(attempt, route, fails))
                    break

        results = [result for _, result in search.tried.values() if result.passed]
        reached = {kernel.name for result in results for kernel in result.kernels.values()}
        if missed := {kernel.name for kernel in self._rehearsal.kernels.values()} - reached:
            raise NotChecked(
                f"At the problem's own sizes it launches `{min(missed)}`, which no smaller case "
                "reached. `--size` forces a size."
            )

    # Other inputs

    def _odd_sizes(self, start: Attempt) -> Iterator[Attempt]:
        names, sizes = self._scales.ladders, start.sizes
        yield replace(
            start, sizes={**sizes, **{n: sizes[n] + 1 + 2 * i for i, n in enumerate(names)}}
        )
        least = self._scales.path[0]
        for change, name in itertools.product(("more", 1, 33, 1025), names):
            others = sizes if change in ("more", 1) else least
            yield replace(
                start, sizes={**others, name: sizes[name] + 1 if change == "more" else int(change)}
            )

    def _other_inputs(self) -> None:
        search = self._search
        search.allow(_FOR_OTHERS)
        small = replace(self._base, sizes=self._scales.largest_within(_SMALL_WORK))
        if not self._is_sound(search.optional(small, 2)):
            small = self._base
        # An answer that overwrites its input may do so only where the problem's values never go.
        signed = replace(small, values=_VALUES[0])
        if (finding := search.run(signed).finding) and finding.kind == "changed input":
            self._wrong(signed, described(signed))

        kinds = [
            *(replace(small, values=kind) for kind in _VALUES),
            *(replace(small, layout=layout) for layout in _LAYOUTS),
            replace(small, mode="eval", compares_buffers=True),
            replace(small, calls=Calls.INTERRUPTED),
        ]
        if self._has_parameters():
            kinds += [replace(small, compares_buffers=True)]
            kinds += [replace(small, calls=Calls.AFTER_OTHER_PARAMETERS)]
        sized = list(self._odd_sizes(small))
        if search.run(replace(self._base, has_gradients=True)).graded:
            sized = [replace(each, has_gradients=True) for each in sized]
            kinds.insert(1, replace(signed, has_gradients=True))
        # They take turns, so that neither goes without if time runs out.
        turns = itertools.chain(*itertools.zip_longest(kinds, sized))
        for attempt in filter(None, turns):
            if not self._frailty and search.optional(attempt, 3).finding:
                self._fragile(attempt)
