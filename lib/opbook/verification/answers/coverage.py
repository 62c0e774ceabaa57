"""Puts into words what an answer's cases covered, and what they did not."""

from collections.abc import Iterator

from opbook.sim.audits import Meddling
from opbook.verification.answers.findings import Result
from opbook.verification.answers.searching import Search
from opbook.verification.answers.trials import Attempt, Calls
from opbook.verification.report import listed
from opbook.verification.tensors import LAYOUTS, VALUES

_CALLS = {
    Calls.AFTER_OTHER_INPUTS: "after an earlier call on other values",
    Calls.AFTER_OTHER_PARAMETERS: "after an earlier call with other parameters",
    Calls.INTERRUPTED: "if another call comes before its output is read",
}


def described(attempt: Attempt) -> str:
    """Say how a case is unlike the problem's, apart from its sizes."""
    if attempt.values == "random":
        return "if an input is random, with both signs"
    if attempt.values:
        return f"if an input {VALUES[attempt.values]}"
    if attempt.layout:
        return f"if an input {LAYOUTS[attempt.layout]}"
    if attempt.compares_buffers:
        return f"in {attempt.mode} mode"
    return _CALLS.get(attempt.calls, "")


def _lines(search: Search, rehearsal: Result) -> Iterator[tuple[bool, str]]:
    scales, trials = search.scales, search.trials
    tried = [(a, result) for a, result in search.tried.values() if a.meddling == Meddling.NONE]
    passed = [attempt for attempt, result in tried if result.passed]
    kernels = {kernel.name for _, result in tried for kernel in result.kernels.values()}
    yield True, f"{len(passed)} cases of {listed(sorted(kernels))}, with every access checked"

    spans = {name: [attempt.sizes[name] for attempt in passed] for name in scales.ladders}
    if spans:
        yield True, f"sizes: {listed(f'{n} {min(s)}..{max(s)}' for n, s in spans.items())}"
        own = {name: scales.original[name] for name in spans}
        short = listed(f"{n}={size}" for n, size in own.items() if max(spans[n]) < size)
        yield False, "the problem's sizes all at once" + f", and {short}" * bool(short)
    because = f", because {rehearsal.untried}" * bool(rehearsal.untried)
    yield rehearsal.passed, f"its launches and shapes at the problem's own sizes{because}"

    values = dict.fromkeys(a.values.replace("random", "signed") for a in passed if a.values)
    yield True, "values: " + listed(["the problem's", *values])
    if layouts := dict.fromkeys(attempt.layout for attempt in passed if attempt.layout):
        yield True, f"layouts: {listed(layouts)}"
    yield True, "changed inputs, cached results, and streams that nobody waits for"
    for matching in [*trials.matchings.values()][:1]:
        if matching.partners:
            yield True, "random parameters, the same on both sides"
            yield any(attempt.mode == "eval" for attempt in passed), "eval mode"
        if matching.drawn_apart:
            yield (
                False,
                (
                    f"its initial {listed(matching.drawn_apart)}: one seed does not give it the "
                    "reference's, so a test that copies no parameters would fail it"
                ),
            )
    graded = next((result.graded for _, result in tried if result.graded), None)
    yield bool(graded), f"gradients of {listed(graded)}" if graded else "backward, for it has none"

    refusals: dict[str, str] = {}
    for attempt, result in tried:
        if result.finding and result.finding.is_refusal:
            when = described(attempt) or f"at {scales.text(attempt.sizes)}"
            refusals.setdefault(result.finding.text, when)
    for text, when in refusals.items():
        yield False, f"what it refuses: {when}, {text}"
    if search.was_cut_short:
        yield False, "some other sizes, values and layouts, for lack of time"
    limits = {"rtol": trials.rtol, "atol": trials.atol}
    if given := [f"{name}={limit:g}" for name, limit in limits.items() if limit is not None]:
        yield True, f"with your own tolerance: {listed(given)}"


def coverage(search: Search, rehearsal: Result) -> tuple[list[str], list[str]]:
    lines = list(_lines(search, rehearsal))
    return [text for was, text in lines if was], [text for was, text in lines if not was]
