"""From a problem and an answer to a verdict: first on inputs like the problem's, then on others."""

import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import NoReturn

from opbook.device.weightless import Weightless
from opbook.sim.audits import Meddling
from opbook.verification.answers.building import Answer
from opbook.verification.answers.coverage import coverage, described
from opbook.verification.answers.findings import Result
from opbook.verification.answers.modules import constructed
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.rehearsal import rehearse
from opbook.verification.answers.scales import Scales
from opbook.verification.answers.searching import Search
from opbook.verification.answers.trials import Attempt, Calls, Parameters, Trials
from opbook.verification.answers.verdicts import Judgment, NotChecked, Verdict
from opbook.verification.report import listed
from opbook.verification.sizes import Sizes

#: The work of the first case, and of those with other values and layouts.
_FIRST_WORK, _SMALL_WORK = 2**18, 2**14
_MAX_ELEMENTS = 2**26
#: CPU seconds for larger sizes, for other inputs, and to excuse a failure and to shrink it.
_TO_GROW, _FOR_OTHERS, _TO_CURE, _TO_SHRINK = 9, 8, 12, 3
#: Each of the first two ends by this time, unless that would leave it less than `_LEAST`.
_GROWN_BY, _DONE_BY, _LEAST = 16, 24, 3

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
            with self._allowing(_TO_GROW, _GROWN_BY):
                self._larger_sizes()
            with self._allowing(_FOR_OTHERS, _DONE_BY):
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

    def _allowing(self, seconds: float, latest: float) -> AbstractContextManager[None]:
        left = latest - self._search.seconds_spent
        return self._search.allowing(max(_LEAST, min(seconds, left)))

    def _load(self) -> None:
        sizes, weight = self._base.sizes, self._scales.weight(self._base.sizes)
        if weight and weight.largest > _MAX_ELEMENTS:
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
        if verdict == Verdict.WRONG:
            with self._search.allowing(_TO_SHRINK):
                attempt = self._search.shrunk(attempt)
        finding, kernels = self._search.finding(attempt), self._search.run(attempt).kernels
        title = "Smallest case found" if verdict == Verdict.WRONG else "Case"
        details = [f"{title}: {self._scales.text(attempt.sizes)}"]
        if kernels and not finding.faults:
            details.append(f"Kernels: {listed(sorted({each.name for each in kernels.values()}))}")
        reason = _sentence(f"{when}, {finding.text}" if when else finding.text)
        details += finding.details
        return Judgment(verdict, reason, details, dict(attempt.sizes), [*finding.faults])

    def _wrong(self, attempt: Attempt) -> NoReturn:
        judgment = self._judged(Verdict.WRONG, attempt, described(attempt))
        is_plain = attempt == Attempt(attempt.sizes)
        is_in_values = is_plain and self._search.finding(attempt).kind == "values"
        as_constructed = replace(attempt, parameters=Parameters.NONE)
        if is_in_values and self._has_parameters() and self._search.run(as_constructed).passed:
            judgment.details.insert(0, "It passes only with the parameters' initial values.")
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
        search = self._search
        with search.allowing(_TO_CURE):
            closest = search.closest(attempt, self._is_sound)
        if self._is_sound(search.run(closest)):
            self._fragile(attempt)
            return closest
        attempt = closest
        finding, rehearsal = search.run(attempt).finding, self._rehearsal
        if not finding:
            raise NotChecked(
                "It launches its kernels only at sizes that are too large to simulate."
            )
        if needed := self._assumed_sizes(attempt):
            raise NotChecked(
                f"It fails at smaller sizes, and may rely on {needed}, which is too large to try. "
                f"`--size` forces a size.\nAt {self._scales.text(attempt.sizes)}: {finding.text}"
            )
        if finding.is_in_host_code and rehearsal.passed and not attempt.has_gradients:
            raise NotChecked(
                "It refuses smaller sizes, and takes the problem's own. `--size` forces a size.\n"
                f"At {self._scales.text(attempt.sizes)}: {finding.text}"
            )
        self._wrong(attempt)

    def _assumed_sizes(self, failed: Attempt) -> str:
        """Name the sizes that its code spells out, and that no case could be given."""
        kind = self._search.finding(failed).kind
        if kind in ("race", "barrier", "mask", "unsynchronized", "changed input"):
            return ""
        cases = self._search.tried.values()
        tried = [each.sizes for each, result in cases if not result.untried]
        sound = [each.sizes for each, result in cases if self._is_sound(result)]
        threads = {kernel.threads for kernel in self._rehearsal.kernels.values()}
        return ", ".join(
            f"{name}={size}"
            for name, size in self._scales.original.items()
            if all(sizes[name] != size for sizes in tried)
            if all(sizes[name] != failed.sizes[name] for sizes in sound)  # else it can do without
            if size > 32 and size not in threads and self._answer.spells_out(name, size)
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
        derived = result.matching[1].derived if result.finding and result.matching else ()
        if derived and search.run(replace(base, parameters=Parameters.CONSTANT)).passed:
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
        if not launches and self._search.run(replace(self._base, mode="eval")).kernels:
            reason = "It launches its kernels only in eval mode, and the problem is in train mode."
        if reason:
            raise _Decided(Judgment(Verdict.NO_KERNEL, reason))

    def _other_calls(self) -> None:
        search, base = self._search, self._base
        stale = replace(base, calls=Calls.AFTER_OTHER_INPUTS)
        if search.run(stale).finding:
            self._wrong(stale)
        if search.run(graded := replace(base, has_gradients=True)).finding:
            self._settled(graded)

    def _larger_sizes(self) -> None:
        """Each size grows alone, as far as time allows, and then all grow together."""
        search, scales, base = self._search, self._scales, self._base
        least = replace(base, sizes=scales.path[0])
        if (result := search.optional(least, 2)).finding:
            self._fragile(least)
        least = least if self._is_sound(result) else base
        names = sorted(scales.ladders, key=scales.original.__getitem__)
        together = [{n: max(size, p[n]) for n, size in base.sizes.items()} for p in scales.path]
        routes = [(least, scales.along(least.sizes, name)) for name in names]
        routes.append((base, [sizes for sizes in together if sizes != base.sizes]))
        for done, (start, route) in enumerate(routes):
            share = search.seconds_left / (len(routes) - done)
            for attempt, result in search.climb(start, route, share):
                if finding := result.finding:
                    is_moot = finding.is_in_host_code and self._rehearsal.passed
                    if not is_moot and finding.kind != "runaway":  # here a long loop may be sound
                        self._settled(search.first_failing(attempt, route))
                    break

        results = [result for _, result in search.tried.values() if result.passed]
        reached = {kernel.name for result in results for kernel in result.kernels.values()}
        if missed := {kernel.name for kernel in self._rehearsal.kernels.values()} - reached:
            raise NotChecked(
                f"At the problem's own sizes it launches `{min(missed)}`, which no smaller case "
                "reached. `--size` forces a size."
            )

    # Other inputs

    def _odd_sizes(self, sizes: Sizes) -> Iterator[Sizes]:
        names, least = self._scales.ladders, self._scales.path[0]
        yield {**sizes, **{name: sizes[name] + 1 + 2 * at for at, name in enumerate(names)}}
        yield from ({**sizes, name: sizes[name] + 1} for name in names)
        yield from ({**sizes, name: 1} for name in names)
        # One past a warp, and one past the largest block.
        yield from ({**least, name: size} for size in (33, 1025) for name in names)

    def _other_inputs(self) -> None:
        search = self._search
        small = replace(self._base, sizes=self._scales.largest_within(_SMALL_WORK))
        if not self._is_sound(search.optional(small, 2)):
            small = self._base
        # An answer that overwrites its input may do so only where the problem's values never go.
        signed = replace(small, values=_VALUES[0])
        if (finding := search.run(signed).finding) and finding.kind == "changed input":
            self._wrong(signed)

        kinds = [
            *(replace(small, values=kind) for kind in _VALUES),
            *(replace(small, layout=layout) for layout in _LAYOUTS),
            replace(small, mode="eval", compares_buffers=True),
            replace(small, calls=Calls.INTERRUPTED),
        ]
        if self._has_parameters():
            kinds += [replace(small, compares_buffers=True)]
            kinds += [replace(small, calls=Calls.AFTER_OTHER_PARAMETERS)]
        sized = [replace(small, sizes=sizes) for sizes in self._odd_sizes(small.sizes)]
        if search.run(replace(self._base, has_gradients=True)).graded:
            sized = [replace(each, has_gradients=True) for each in sized]
            kinds.insert(1, replace(signed, has_gradients=True))
        # They take turns, so that neither goes without if time runs out.
        turns = itertools.chain(*itertools.zip_longest(kinds, sized))
        for attempt in filter(None, turns):
            if not self._frailty and search.optional(attempt, 3).finding:
                self._fragile(attempt)
