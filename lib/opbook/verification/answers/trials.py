"""One case for one answer, by `verify`'s judge, in a process of its own."""

import re
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn

from opbook.device.weightless import tensors_in
from opbook.sim.audits import Meddling, audited
from opbook.verification.answers.building import Answer
from opbook.verification.answers.findings import Finding, Result, in_fork
from opbook.verification.answers.modules import (
    CUDA,
    Called,
    Constructed,
    Matching,
    constructed,
    on_device,
    seeded,
)
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.verdicts import NotChecked
from opbook.verification.cases import Case, Stock, copy_with_storage
from opbook.verification.description import MODES, Description, Settings, input_names
from opbook.verification.errors import differences
from opbook.verification.examples import described
from opbook.verification.judging import Failure, Judge, Refused
from opbook.verification.modules import as_input, stored
from opbook.verification.running import Caller, Job, Mishap, Outcome, Runs, Subject
from opbook.verification.sizes import Sizes
from opbook.verification.survey import surveyed

#: Cases share their parameters if their seeds differ by this.
_SAME_PARAMETERS = 4
#: Above this, a difference gets fewer of the slow experiments that could excuse it.
_MAX_FOR_ALL_DRAWS = 2**16
_SMALL_ERROR = (
    "That is more than rounding, but may be an approximation, such as tanh for GELU. "
    "`--rtol` and `--atol` can allow it."
)
_NO_BACKWARD = re.compile(
    r"NotImplementedError|not (yet )?(implemented|supported)|no autograd formula|must implement",
    re.IGNORECASE,
)


class Parameters(Enum):
    """Which of them get new random values."""

    ALL = auto()
    #: Only those that the two constructors do not draw alike, such as ones and zeros.
    CONSTANT = auto()
    NONE = auto()


class Calls(Enum):
    ONE = auto()
    #: A call comes first, after which the same tensors get new values.
    AFTER_OTHER_INPUTS = auto()
    AFTER_OTHER_PARAMETERS = auto()
    #: Another call comes before the outputs are read.
    INTERRUPTED = auto()


@dataclass(frozen=True)
class Attempt:
    """By default it is like the problem, but for its sizes."""

    sizes: Sizes
    values: str | None = None
    layout: str | None = None
    mode: str = "train"
    calls: Calls = Calls.ONE
    has_gradients: bool = False
    compares_buffers: bool = False
    meddling: Meddling = Meddling.NONE
    parameters: Parameters | None = None
    seed: int = 0


class _ProblemsStock(Stock):
    """Unless a case asks for a kind of values, they come from `get_inputs`."""

    def __init__(self, description: Description, names: dict[str, Any]) -> None:
        super().__init__(description)
        self._names = names
        self._drawn: dict[int, list[Tensor]] = {}

    def inputs(self, case: Case) -> dict[str, Tensor]:
        if case.seed not in self._drawn:
            self._drawn[case.seed] = tensors_in(_draw(self._names, case.seed))
        tensors = dict(zip(self._description.inputs, self._drawn[case.seed], strict=True))
        for name, recipe in case.input_recipes(self._description).items():
            if name in case.values:
                tensors[name] = self.tensor(recipe)
            elif name in case.layouts:
                tensors[name] = copy_with_storage(self.tensor(recipe)).copy_(tensors[name])
        return tensors


def _draw(names: dict[str, Any], seed: int) -> list[Any]:
    with seeded(seed + 1), torch.no_grad():  # with 0, they would repeat the parameters
        return on_device(names["get_inputs"]())


def _graph(outputs: Any) -> Iterator[Any]:
    waiting, seen = [output.grad_fn for output in tensors_in(outputs)], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


def _follows_an_overflow(failure: Failure) -> bool:
    """On the CPU the reference may work in float64, and recover where a GPU's would not."""
    if failure.expected is None or failure.got is None:
        return False
    return not (failure.expected.isfinite().all() or failure.got[failure.wrong].isfinite().any())


def _finding(failure: Failure) -> Finding:
    text, details = failure.text.replace("the candidate", "it"), differences(failure)
    if failure.expected is not None and failure.got is not None and failure.got.is_floating_point():
        known = failure.expected.isfinite()
        got, expected = failure.got[known].double(), failure.expected[known].double()
        if got.numel() and got.isfinite().all():
            error, size = (got - expected).abs().max(), expected.abs().max()
            amount = f"by up to {error:.2g}, where the largest right value is {size:.2g}"
            text = text.replace("is wrong", f"is wrong {amount}")
            details += [_SMALL_ERROR] * bool(error < size / 500)
    return Finding(failure.kind, text, details, failure.subject)


@dataclass
class Trials:
    problem: Problem
    answer: Answer
    original: Sizes
    rtol: float | None = None
    atol: float | None = None
    parameters: Parameters = Parameters.ALL
    #: From the first case. In a smaller one, more tensors have the same shape.
    matchings: dict[tuple[str, ...], Matching] = field(default_factory=dict)

    def run(self, attempt: Attempt, limit: float = 0) -> Result:
        """`limit` is the CPU seconds that the answer may take, if not 0."""
        result = in_fork(lambda: _Trial(self, attempt, limit).result(), self.answer)
        if result.matching:
            self.matchings.setdefault(*result.matching)
        return result


class _Trial:
    def __init__(self, trials: Trials, attempt: Attempt, limit: float) -> None:
        self._trials, self._attempt, self._limit = trials, attempt, limit
        self._names = trials.problem.at(attempt.sizes)
        self._class = trials.answer.model_class(attempt.sizes, trials.original)
        self._result = Result()

    def result(self) -> Result:
        started, result = time.process_time(), self._result
        try:
            self._inputs = _draw(self._names, self._attempt.seed)
            reference = constructed(self._names["Model"], self._names)
        except Exception as error:
            return replace(result, untried=f"the problem {Mishap.of(error).text}")
        try:
            answer = constructed(self._class, self._names)
        except (Exception, SystemExit) as error:
            return replace(result, finding=Finding.raised("its constructor", Mishap.of(error)))
        try:
            self._judge(*self._subjects(answer, reference))
        except Refused as refusal:
            result.untried = f"the reference raised {refusal}"
        result.seconds = time.process_time() - started
        return result

    def _subjects(self, answer: nn.Module, reference: nn.Module) -> tuple[Subject, Subject]:
        attempt, trials, theirs = self._attempt, self._trials, stored(reference)
        key = (*theirs, *stored(answer))
        matching = trials.matchings.get(key) or Matching.of(answer, reference)
        self._result.matching = key, matching

        titles = {
            f"{'parameter' if isinstance(each, nn.Parameter) else 'buffer'} {name}": name
            for name, each in theirs.items()
            if isinstance(each, nn.Parameter)
            or (attempt.compares_buffers and name in matching.partners and each.is_floating_point())
        }
        policy = attempt.parameters or trials.parameters
        kept = {Parameters.ALL: (), Parameters.CONSTANT: matching.drawn_alike}.get(policy, theirs)
        # A parameter that the answer has nothing for must not pass on its default.
        kept = {*kept, *(theirs.keys() - matching.partners.keys() if matching.derived else ())}
        state = {
            title: as_input(theirs[name])
            for title, name in titles.items()
            if title.startswith("parameter") and name not in kept
        }
        description = self._description(reference, state)
        shapes = {title: theirs[name].shape for title, name in titles.items()}

        def model(model_class: Any, names: dict[str, str], **rest: Any) -> Constructed:
            def make() -> nn.Module:
                module = constructed(model_class, self._names)
                return Called(module, self._inputs, attempt.has_gradients)

            return Constructed(nn.Module(), names, make=make, shapes=shapes, **rest)

        paired = {t: matching.partners[n] for t, n in titles.items() if n in matching.partners}
        turned = frozenset(title for title, name in titles.items() if name in matching.transposed)
        stock = _ProblemsStock(description, self._names)
        return (
            Subject(model(self._class, paired, transposed=turned), description, stock),
            Subject(model(self._names["Model"], titles, is_reference=True), description, stock),
        )

    def _description(self, reference: nn.Module, state: dict[str, Any]) -> Description:
        tensors, trials = tensors_in(self._inputs), self._trials
        dtype = next((each.dtype for each in tensors if each.is_floating_point()), torch.float32)
        names = [f"x{index}" for index in range(len(tensors))]
        places = [at for at, each in enumerate(self._inputs) if isinstance(each, Tensor)]
        if len(places) == len(tensors):
            names = [input_names([reference], len(self._inputs))[at] for at in places]
        inputs = {
            name: replace(described(each), dtype=None if each.dtype == dtype else each.dtype)
            for name, each in zip(names, tensors, strict=True)
        }
        settings = Settings(
            "gradients" if self._attempt.has_gradients else "forward",
            {},
            (dtype,),
            CUDA,
            MODES,
            nonfinite=False,
            repeatable=False,
            inplace=False,
            rtol=trials.rtol,
            atol=trials.atol,
            compare=None,
            seed=0,
        )
        return Description(
            settings, tuple(names), inputs, {}, modes=MODES, state=state, usual=({},)
        )

    def _case(self, description: Description) -> Case:
        attempt, inputs = self._attempt, description.inputs
        real = [name for name, each in inputs.items() if not each.is_whole]
        # The product of two inputs that are far from 0 would be too coarse to judge.
        takers = real[:1] if attempt.values in ("far_above", "far_below") else real
        return Case(
            {},
            description.settings.dtypes[0],
            values=dict.fromkeys(takers, attempt.values) if attempt.values else {},
            layouts=dict.fromkeys(inputs, attempt.layout) if attempt.layout else {},
            mode=attempt.mode,
            seed=attempt.seed,
        )

    def _surveyed(self, ours: Subject, theirs: Subject) -> tuple[Subject, Subject]:
        """Learn the reference's thresholds, and the buffers and inputs that it writes to."""
        description = surveyed(theirs.function, theirs.description, {})
        stock = _ProblemsStock(description, self._names)
        return Subject(ours.function, description, stock), Subject(
            theirs.function, description, stock
        )

    def _judge(self, ours: Subject, theirs: Subject) -> None:
        attempt, result = self._attempt, self._result
        if attempt.values == "thresholds" or attempt.compares_buffers:
            ours, theirs = self._surveyed(ours, theirs)
        case = self._case(theirs.description)
        if attempt.has_gradients:
            graded = self._with_backward(ours, case)
            if not graded:
                result.untried = "it has no backward"
                return
            leaves = {*theirs.description.inputs, *theirs.description.state}
            case, result.graded = replace(case, frozen=frozenset(leaves - {*graded})), graded

        is_small = theirs.description.elements({}) <= _MAX_FOR_ALL_DRAWS
        judge = Judge(lambda job: self._runs(ours, job), theirs)
        failure = judge(case, 8 if is_small else 2)
        if failure and failure.kind == "changed input":  # the reference may do that too
            ours, theirs = self._surveyed(ours, theirs)
            judge = Judge(lambda job: self._runs(ours, job), theirs)
            failure = judge(case) if theirs.description.written else failure
        if failure and failure.job.is_seeded and failure.kind == "values":
            first, second = (Caller(ours, case).call().results for _ in range(2))
            if not all(map(torch.equal, first.values(), second.values())):
                raise NotChecked("It draws other random numbers than the reference does.")
        if failure and failure.mishap:
            who = "its backward" if attempt.has_gradients else "it"
            result.finding = Finding.raised(who, failure.mishap)
        elif failure and attempt.values and _follows_an_overflow(failure):
            result.untried = "the reference overflows"
        elif failure:
            result.finding = _finding(failure)
        elif not judge.compared:
            result.untried = "the reference's results are all empty or not finite"

    def _runs(self, ours: Subject, job: Job) -> Runs | Mishap:
        """One run is enough: the simulator fills new memory with NaN, and never varies."""
        case, calls = job.case, self._attempt.calls
        step = 1 if calls == Calls.AFTER_OTHER_PARAMETERS else _SAME_PARAMETERS
        others = [replace(case, seed=case.seed + step)] * (calls != Calls.ONE)
        before, meanwhile = ([], others) if calls == Calls.INTERRUPTED else (others, [])
        outcome: Outcome | Mishap
        signal.setitimer(signal.ITIMER_PROF, self._limit)
        with audited(self._attempt.meddling) as audit:
            try:
                outcome = Caller(ours, case, is_seeded=job.is_seeded).call(before, meanwhile)
            except (Exception, SystemExit) as error:
                outcome = Mishap.of(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._result.note(audit)
        return (
            outcome
            if isinstance(outcome, Mishap)
            else dict.fromkeys(("plain", "poisoned"), outcome)
        )

    def _with_backward(self, ours: Subject, case: Case) -> list[str]:
        """Return the tensors whose gradients the answer claims to compute by code of its own."""
        model = ours.function
        assert isinstance(model, Constructed)
        module = model.copy(case.dtype, CUDA)
        inputs = {
            name: each.clone().requires_grad_(each.is_floating_point())
            for name, each in ours.stock.inputs(case).items()
        }
        try:
            outputs = module(*inputs.values())
        except Exception:
            return []
        nodes = list(_graph(outputs))
        own = torch.autograd.function.BackwardCFunction
        if not any(isinstance(node, own) or "CppNode" in node.name() for node in nodes):
            return []
        reached = {id(node.variable) for node in nodes if hasattr(node, "variable")}
        leaves = {n: t for n, t in (inputs | model.tensors_in(module)).items() if id(t) in reached}
        tracked = [output for output in tensors_in(outputs) if output.requires_grad]
        try:
            upstream = [*map(torch.ones_like, tracked)]
            found = torch.autograd.grad(tracked, [*leaves.values()], upstream, allow_unused=True)
        except Exception as error:  # the judge will meet any other error again
            return [] if _NO_BACKWARD.search(repr(error)) else list(leaves)
        return list(leaves) if any(gradient is not None for gradient in found) else []
