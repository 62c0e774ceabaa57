"""An exercise's check: `verify` in another process, with an eye on what the answer calls."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from opbook._output import one_allowance
from opbook.course.cells import history, is_grading
from opbook.course.exercises import NOT_ATTEMPTED, forgotten_stub
from opbook.course.progress import record_verdict
from opbook.verification import Input, VerificationError, verify
from opbook.verification.description import LEVELS
from opbook.verification.isolation import Isolated
from opbook.verification.running import Mishap

_PACKAGE = Path(__file__).parents[1]
_LIBRARY = tuple(str(_PACKAGE / name) + os.sep for name in ("ops", "nn", "compat"))

#: Takes the answer, and raises an `AssertionError` that says how it misses the exercise's point.
Rule = Callable[[Callable[..., Any]], object]

#: A learner is waiting, so large cases get fewer seconds than `verify` gives them.
_TIME_BUDGET = 2
#: That task promises such keys, but the check in the first release's copies does not say so.
_KEYS_IN_THE_HUNDREDS: list[str | Input] = ["H W", Input("H W", range=(-300, 300))]

_ADVICE = {
    "crash": "Look at every index: can it be negative, or reach the size?",
    "hang": "Look at your loops: does each one move towards its end, for the sizes above too?",
    "unwritten": "Look for a branch that writes nothing, a loop that stops early, or a stray +=.",
    "changed input": "Look for a write to an input, or an index that runs past a tensor's end.",
    "stale": "Look for a value that is kept from one call to the next.",
    "no gradient": "Look for detach(), no_grad, or a kernel outside an autograd.Function.",
}


class Delegated(Exception):
    """The answer handed its work to something that the exercise is about."""


def _mark(function: Any) -> object:
    """What a profiler sees of a call to `function`: its code, or a built-in's name."""
    return getattr(function, "__code__", None) or getattr(function, "__name__", None)


@contextmanager
def _refusing_calls(marks: frozenset[object]) -> Iterator[None]:
    called: list[str] = []

    def on_event(frame: FrameType, event: str, builtin: Any) -> None:
        code = frame.f_code
        if event == "call" and (code in marks or code.co_filename.startswith(_LIBRARY)):
            called.append(code.co_name)
        elif event == "c_call" and getattr(builtin, "__name__", "") in marks:
            called.append(builtin.__name__)

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(before)
    if called:
        raise Delegated(f"it calls `{called[0]}`, which does the exercise for you")


class _Watch:
    """Holds functions and not their code, so that it means the same after pickling."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self._functions = [f.func if isinstance(f, partial) else f for f in functions]

    def __call__(self) -> Any:
        return _refusing_calls(frozenset(filter(None, map(_mark, self._functions))))


def _refusal(name: str, answer: object, error: VerificationError) -> AssertionError | str:
    """Return what to raise, or what to say of an answer that still has its stub."""
    mishap = error._failure.mishap
    if mishap and Delegated.__name__ in mishap.classes:
        reason = mishap.text.partition(": ")[2].partition("\n")[0]
        return AssertionError(f"{name}: not your own yet: {reason}.")
    if mishap and ("NotImplementedError" in mishap.classes or NOT_ATTEMPTED in mishap.text):
        for source in history.sources_of(answer):
            if stub := forgotten_stub(name, source, mishap.text):
                return AssertionError(
                    f"{name}: the stub's line `{stub}` is still in your answer, and stops it. "
                    "Delete that line, and run the cell again."
                )
        return f"{name}: {NOT_ATTEMPTED}{' in backward' * ('in backward,' in mishap.text)}"
    if mishap and "NameError" in mishap.classes:
        error.add_note("\nHas the answer's cell been run, with the names that it came with?")
    if mishap and "NoneType" in mishap.text:
        error.add_note("\nSomething is None. Does your function end with a `return`?")
    if error.kind in _ADVICE:
        error.add_note(f"\n{_ADVICE[error.kind]}")
    return error


def _hold(answer: Callable[..., Any], rules: Sequence[Rule], index: int) -> Mishap | None:
    try:
        rules[index](answer)
    except AssertionError as error:
        return Mishap("rule", str(error))
    except Exception as error:
        return Mishap.of(error)
    return None


def _broken_rule(
    name: str, answer: Callable[..., Any], rules: Sequence[Rule], timeout: float
) -> AssertionError | None:
    with closing(Isolated(partial(_hold, answer, rules), timeout)) as worker:
        mishap = next(filter(None, map(worker, range(len(rules)))), None)
    if mishap is None:
        return None
    why = mishap.text if mishap.kind == "rule" else f"it {mishap.text}"
    return AssertionError(f"{name}: the values are right, but {why}")


def _ladder(credit: Mapping[str, float], settings: Mapping[str, Any]) -> dict[str, float]:
    ladder = {level: credit[level] for level in LEVELS if level in credit}
    points = list(ladder.values())
    if not ladder or ladder != credit or points != sorted(set(points)) or points[0] <= 0:
        raise ValueError(
            f"credit must give positive, rising points to levels of {', '.join(LEVELS)}, "
            f"but got {credit!r}"
        )
    if "level" in settings:
        raise ValueError("credit names the levels, so leave out `level`")
    return ladder


@one_allowance()
def check(
    name: str,
    answer: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Sequence[str | Input],
    *,
    without: Sequence[Callable[..., Any]] = (),
    rules: Sequence[Rule] = (),
    timeout: float = 10,
    credit: Mapping[str, float] | None = None,
    **settings: Any,
) -> float | None:
    """Say whether the exercise is passed or not attempted, or raise with what is wrong.

    The answer may not call the library's operators, `reference`, or anything in `without`. Once its
    values are right, each of `rules` is called with it, and may assert how it went about the work.
    Other arguments are `opbook.verify`'s. Under nbgrader, "not attempted" raises too, and earns
    nothing.

    With `credit`, such as `{"forward": 1, "full": 3}`, it returns the points of the highest level
    that the answer passes, and prints what stopped it. nbgrader takes a cell's last value as its
    mark.
    """
    settings |= {"isolate": True, "timeout": timeout, "_watch": _Watch([reference, *without])}
    settings.setdefault("time_budget", _TIME_BUDGET)
    if name == "04-soft-select" and all(isinstance(each, str) for each in inputs):
        inputs = _KEYS_IN_THE_HUNDREDS
    ladder = {settings.pop("level", "full"): 0.0} if credit is None else _ladder(credit, settings)
    record_verdict(name, is_passed=False)
    if why := history.why_outdated(answer):
        raise AssertionError(f"{name}: not checked. {why}")

    @cache
    def refusal_at(level: str) -> AssertionError | str | None:
        try:
            verify(answer, reference, inputs, level=level, **settings)
        except VerificationError as error:
            return _refusal(name, answer, error)
        return None

    earned = 0.0
    refusal: AssertionError | str | None = None
    for level, points in ladder.items():
        # The highest level includes the others, so a right answer is verified only once.
        if refusal := refusal_at([*ladder][-1]) and refusal_at(level):
            break
        # An answer that misses the point earns nothing, so the rules come before the first points.
        if not earned and (refusal := _broken_rule(name, answer, rules, timeout)):
            break
        earned = points

    if refusal is None:
        record_verdict(name, is_passed=True)
        print(f"{name}: passed")
    elif earned:
        print(f"{name}: {earned:g} of {max(ladder.values()):g} points. At level {level}:")
        print(refusal, *getattr(refusal, "__notes__", []))
    elif isinstance(refusal, AssertionError):
        raise refusal
    elif is_grading():
        raise AssertionError(refusal)
    else:
        print(refusal)
    return None if credit is None else earned
