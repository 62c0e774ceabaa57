"""Holds the candidate's runs on one case against the reference's, and names what is wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from opbook.verification.cases import Case
from opbook.verification.running import (
    Caller,
    Job,
    Mishap,
    Outcome,
    Runs,
    Subject,
    after_the_call,
    seed_generators,
)
from opbook.verification.tensors import is_inexact
from opbook.verification.tolerance import Tolerance, Yardstick, differs

#: Up to this many elements, a case also has other calls before it and in the midst of it.
_MAX_WITH_NEIGHBOURS = 2**12
_WARM_TRIES = 8

#: The runs that must equal the first: the kind of failure if one does not, and its words.
LATER_RUNS = {
    "again": ("unrepeatable", "differs between two runs on the same inputs"),
    "interrupted": ("shared state", "changed when the candidate was called on other inputs"),
    "interrupted at another size": (
        "shared state",
        "changed when the candidate was called on other sizes",
    ),
    "reused": (
        "stale",
        "depends on an earlier call, after which the same tensors were given new values",
    ),
    "after other options": (
        "stale",
        "depends on an earlier call with the same tensors and other options",
    ),
}


@dataclass(frozen=True)
class Failure:
    job: Job
    kind: str
    #: The result or input that is at fault, such as `gradient of x`.
    subject: str
    text: str
    expected: Tensor | None = None
    got: Tensor | None = None
    wrong: Tensor | None = None
    mishap: Mishap | None = None
    #: The candidate's run that showed it.
    run: str = "plain"
    #: The reference's results, for writing out the upstream gradient.
    outcome: Outcome | None = None

    @property
    def case(self) -> Case:
        return self.job.case


class Refused(Exception):
    """The reference raised, so this case lies outside what it defines."""


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    #: Of the largest result.
    elements: int = 0


def _is_poison(tensor: Tensor) -> Tensor:
    if is_inexact(tensor):
        return tensor.isnan()
    return tensor == (True if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max)


def _likely_cause(expected: Tensor, got: Tensor, wrong: Tensor) -> str:
    if _is_poison(got)[wrong].any():
        return ". It may have been computed so, or come from memory that was never written"
    if expected.dtype == torch.float64 and torch.allclose(got[wrong], expected[wrong], 1e-6, 0):
        return ", by about the rounding of float32. A float32 tensor or constant may have crept in"
    return ""


def _other_structure(got: Outcome, expected: Outcome) -> str:
    if len(got.outputs) != len(expected.outputs):
        return f"the candidate returned {len(got.outputs)} tensors, and not {len(expected.outputs)}"
    if "output" in got.outputs.keys() ^ expected.outputs.keys():
        return "one function returned a tensor, and the other a tuple"
    return f"the candidate returned {', '.join(got.outputs)}, and not {', '.join(expected.outputs)}"


def _random_state(device: torch.device) -> list[Tensor]:
    modules = [torch] if device.type == "cpu" else [torch, torch.get_device_module(device)]
    return [module.get_rng_state() for module in modules]


@dataclass
class Judge:
    candidate: Callable[[Job], Runs | Mishap]
    reference: Subject
    #: How many elements of results have been compared so far.
    compared: int = 0
    #: How many cases had elements that rounding changes altogether.
    unstable: int = 0
    #: Of the latest case.
    cost: Cost = Cost()
    #: The inputs that the candidate has been seen to work on in place, with the output each was.
    written: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.description, self._yardstick = self.reference.description, Yardstick(self.reference)

    def __call__(self, case: Case, draws: int = 8) -> Failure | None:
        """`draws` is how many times at most rounding is simulated, to explain a difference."""
        job, expected = self._consult_the_reference(case)
        tolerance = Tolerance(self._yardstick, job, expected, draws)
        failure = self._first_failure(job, expected, tolerance)
        if failure and failure.kind == "unrepeatable" and failure.got is not None:
            # A JIT or an autotuner rounds in another way once it is warm, and then keeps to that.
            is_rounding = not tolerance.wrong(failure.subject, failure.got).any()
            warm = (self._first_failure(job, expected, tolerance) for _ in range(_WARM_TRIES))
            failure = next(filter(None, warm), None) if is_rounding else failure
        self.unstable += tolerance.met_unstable_elements
        return failure and replace(failure, outcome=expected)

    def _first_failure(self, job: Job, expected: Outcome, tolerance: Tolerance) -> Failure | None:
        runs = self.candidate(job)
        runs = {"plain": runs} if isinstance(runs, Mishap) else runs
        times = [run.seconds for run in runs.values() if isinstance(run, Outcome)]
        seconds = len(times) * min(times, default=0)  # a busy moment is not the function's doing
        elements = max((result.numel() for result in expected.results.values()), default=0)
        self.cost = Cost(expected.seconds + seconds, elements)
        return next(self._failures(job, runs, expected, tolerance), None)

    def _consult_the_reference(self, case: Case) -> tuple[Job, Outcome]:
        description, device = self.description, self.description.settings.device
        seed_generators(case.seed, device)
        before = _random_state(device)
        try:
            expected = Caller(self.reference, case, is_reference=True).call()
        except Exception as error:
            raise Refused(f"{type(error).__name__}: {error}") from error
        is_seeded = not all(map(torch.equal, _random_state(device), before))
        is_small = description.elements(case.sizes) <= _MAX_WITH_NEIGHBOURS
        has_neighbours = description.settings.includes("full") and not case.values
        neighbours = []
        if has_neighbours and (is_small or case.sizes in description.usual):
            neighbours = [other for other in case.neighbours(description) if self._accepts(other)]
        variants = []
        if neighbours and description.settings.options and case.sizes in description.usual:
            variants = [*filter(self._accepts, [case.with_next_options(description)])]
        return Job(case, neighbours, is_seeded, variants), expected

    def _accepts(self, case: Case) -> bool:
        try:
            Caller(self.reference, case, is_reference=True).call()
        except Exception:
            return False
        return True

    def _failures(
        self, job: Job, runs: Runs, expected: Outcome, tolerance: Tolerance
    ) -> Iterator[Failure]:
        """Yield what is wrong, the first runs before the later ones. Only the first counts."""
        outcomes: dict[str, Outcome] = {}
        for run, got in runs.items():
            if isinstance(got, Mishap):
                kind, when = got.kind, ""
                if run in job.disturbances():
                    kind, when = LATER_RUNS[run][0], ", when it was also called on other inputs,"
                yield Failure(job, kind, "", f"the candidate{when} {got.text}", mishap=got, run=run)
                return
            outcomes[run] = got
            self.written = got.written | {
                n: y for n, y in self.written.items() if y or n not in got.written
            }
            names = self._compared_results(got, expected)
            for kind, subject, text in self._mismatches(got, expected, names):
                yield Failure(job, kind, subject, text, run=run)
            for name in names if run != "plain" else ():
                if run == "poisoned":
                    later = [r for r in runs.values() if isinstance(r, Outcome)]
                    fault = self._wrong_values(name, expected, outcomes, later, tolerance)
                else:
                    fault = self._inconsistency(name, run, expected, outcomes, tolerance)
                if fault:
                    kind, text, *tensors = fault
                    yield Failure(job, kind, name, f"the {name} {text}", *tensors, run=run)  # type: ignore[arg-type,misc]

    @property
    def works_in_place(self) -> bool:
        return self.description.settings.inplace or bool(self.written)

    def _compared_results(self, got: Outcome, expected: Outcome) -> list[str]:
        """A reference may use its inputs as scratch, unless that is all that it does."""
        is_in_place = self.works_in_place or not any(y.device for y in expected.outputs.values())
        compared = self.description.written if is_in_place else frozenset()
        skipped = {after_the_call(name) for name in self.description.writable - compared}
        return [name for name in expected.results if name not in skipped]

    def _mismatches(
        self, got: Outcome, expected: Outcome, names: list[str]
    ) -> Iterator[tuple[str, str, str]]:
        """Look at everything but the values. Yield the kind, the subject and the words."""
        is_pure = not self.description.written
        strays = [name for name, y in got.written.items() if is_pure and y is None]
        for name in got.changed + [
            name for name in strays if got.results[after_the_call(name)].numel()
        ]:
            yield "changed input", name, f"the candidate changed {name}, or memory beside it"
        if got.outputs.keys() != expected.outputs.keys():
            yield "shape", "output", _other_structure(got, expected)
        has_gradients = any(
            t.any() for n, t in expected.results.items() if n.startswith("gradient")
        )
        for name, theirs in expected.outputs.items():
            ours = got.outputs[name]
            if (ours.device is None) != (theirs.device is None):
                came, wanted = ("None", "a tensor")[:: 1 if theirs.device else -1]
                yield "shape", name, f"the {name} is {came}, and not {wanted}"
            if ours.device != theirs.device:
                yield (
                    "device",
                    name,
                    f"the {name} has device {ours.device}, and not {theirs.device}",
                )
        for name in names:
            if name not in got.results:
                yield (
                    "no gradient",
                    name,
                    f"the candidate has no {name.removeprefix('gradient of ')}",
                )
            result, wanted_result = got.results[name], expected.results[name]
            for kind, actual, due in (
                ("shape", tuple(result.shape), tuple(wanted_result.shape)),
                ("dtype", result.dtype, wanted_result.dtype),
            ):
                if actual != due:
                    yield kind, name, f"the {name} has {kind} {actual}, and not {due}"
        # One output of several may rightly be marked as having none: the gradients will tell.
        tracked = [name for name, theirs in expected.outputs.items() if theirs.is_tracked]
        if has_gradients and tracked and not any(got.outputs[name].is_tracked for name in tracked):
            yield "no gradient", tracked[0], f"the {tracked[0]} is not connected to autograd"
        for name, y in self.written.items():
            left = got.results[after_the_call(name)]
            if is_pure and y and differs(left.flatten(), got.results[y].flatten()).any():
                yield (
                    "values",
                    after_the_call(name),
                    f"the candidate did not leave its {y} in {name}",
                )

    def _wrong_values(
        self,
        name: str,
        expected: Outcome,
        outcomes: dict[str, Outcome],
        all_runs: list[Outcome],
        tolerance: Tolerance,
    ) -> tuple[str, str, Tensor, Tensor, Tensor] | None:
        """Return the kind, the words, and what was expected, what came and where they differ."""
        wanted = expected.results[name]
        plain, poisoned = outcomes["plain"].results[name], outcomes["poisoned"].results[name]
        nonfinite = self.description.settings.nonfinite
        self.compared += wanted.numel() if nonfinite else int(wanted.isfinite().any())
        if (wrong := tolerance.wrong(name, poisoned)).any():
            # Memory that nothing wrote holds the poison in one run, and leftovers in the others.
            unwritten = wrong & _is_poison(poisoned)
            others = [run.results.get(name, poisoned) for run in all_runs]
            if any(
                o.shape == wrong.shape and (unwritten & differs(o, poisoned)).any() for o in others
            ):
                text = "comes from memory that was never written"
                return "unwritten", text, wanted, poisoned, unwritten
            cause = _likely_cause(wanted, poisoned, wrong)
            return "values", f"is wrong{cause}", wanted, poisoned, wrong
        if not plain.equal(poisoned) and (wrong := tolerance.wrong(name, plain)).any():
            return "values", "is wrong", wanted, plain, wrong
        return None

    def _inconsistency(
        self,
        name: str,
        run: str,
        expected: Outcome,
        outcomes: dict[str, Outcome],
        tolerance: Tolerance,
    ) -> tuple[str, str, Tensor, Tensor, Tensor] | None:
        first, later = outcomes["plain"].results[name], outcomes[run].results[name]
        if first.equal(later):
            return None
        # What other calls left, such as a table that has grown, may change the rounding.
        if run == "again" and self.description.settings.repeatable:
            wrong = differs(later, first)
        else:
            first, wrong = expected.results[name], tolerance.wrong(name, later)
        return (*LATER_RUNS[run], first, later, wrong) if wrong.any() else None
