"""Holds the candidate's runs on one case against the reference's, and names what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opbook.verification.cases import Case
from opbook.verification.description import Description
from opbook.verification.running import Function, Mishap, Outcome, call
from opbook.verification.tolerance import Tolerance


@dataclass(frozen=True)
class Failure:
    case: Case
    kind: str
    #: The result or input that is at fault, such as `gradient of x`.
    subject: str
    text: str
    expected: Tensor | None = None
    got: Tensor | None = None
    wrong: Tensor | None = None
    mishap: Mishap | None = None
    #: The reference's results, for writing out the upstream gradient.
    outcome: Outcome | None = None


class Refused(Exception):
    """The reference raised, so this case lies outside what it defines."""


def _mismatch(case: Case, got: Outcome, expected: Outcome) -> Failure | None:
    """Look at everything but the values."""
    if got.changed:
        name = got.changed[0]
        return Failure(
            case, "changed input", name, f"the candidate changed {name}, or memory beside it"
        )
    if got.outputs.keys() != expected.outputs.keys():
        text = f"the candidate returned {len(got.outputs)} tensors, and not {len(expected.outputs)}"
        if len(got.outputs) == len(expected.outputs):
            text = "one function returned a tensor, and the other a tuple"
        return Failure(case, "shape", "output", text)
    has_gradients = any(t.any() for n, t in expected.results.items() if n not in expected.outputs)
    for name, (device, is_tracked) in expected.outputs.items():
        ours, theirs = got.results[name], expected.results[name]
        for kind, actual, wanted in (
            ("shape", tuple(ours.shape), tuple(theirs.shape)),
            ("dtype", ours.dtype, theirs.dtype),
            ("device", got.outputs[name][0], device),
        ):
            if actual != wanted:
                return Failure(
                    case, kind, name, f"the {name} has {kind} {actual}, and not {wanted}"
                )
        if has_gradients and is_tracked and not got.outputs[name][1]:
            return Failure(case, "no gradient", name, f"the {name} is not connected to autograd")
    return None


def _differs(a: Tensor, b: Tensor) -> Tensor:
    return (a != b) & ~(a.isnan() & b.isnan())


def _is_poison(tensor: Tensor) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.isnan()
    return tensor == (True if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max)


def _likely_cause(expected: Tensor, got: Tensor, wrong: Tensor) -> str:
    if _is_poison(got)[wrong].any():
        return ". It may have been computed so, or come from memory that was never written"
    if expected.dtype == torch.float64 and torch.allclose(got[wrong], expected[wrong], 1e-6, 0):
        return ", by about the rounding of float32. A float32 tensor or constant may have crept in"
    return ""


@dataclass
class Judge:
    candidate: Callable[[Case], dict[str, Outcome] | Mishap]
    reference: Function
    description: Description
    #: How many elements of results have been compared so far.
    compared: int = 0

    def __call__(self, case: Case) -> Failure | None:
        try:
            expected = call(self.reference, self.description, case, prepare=Tensor.contiguous)
        except Exception as error:
            raise Refused(f"{type(error).__name__}: {error}") from error
        runs = self.candidate(case)
        if isinstance(runs, Mishap):
            failure: Failure | None = Failure(
                case, runs.kind, "", f"the candidate {runs.text}", mishap=runs
            )
        else:
            mismatches = (_mismatch(case, run, expected) for run in runs.values())
            failure = next(filter(None, mismatches), None) or self._compare(case, runs, expected)
        return failure and replace(failure, outcome=expected)

    def _compare(self, case: Case, runs: dict[str, Outcome], expected: Outcome) -> Failure | None:
        tolerance = Tolerance(self.reference, self.description, case, expected)
        for name, wanted in expected.results.items():
            self.compared += (
                wanted.numel() if self.description.nonfinite else int(wanted.isfinite().sum())
            )
            got = {run: outcome.results[name] for run, outcome in runs.items()}
            if fault := self._fault(name, wanted, got, tolerance):
                kind, text, reference, actual, wrong = fault
                return Failure(case, kind, name, f"the {name} {text}", reference, actual, wrong)
        return None

    def _fault(
        self, name: str, wanted: Tensor, got: dict[str, Tensor], tolerance: Tolerance
    ) -> tuple[str, str, Tensor, Tensor, Tensor] | None:
        """Return the kind, the words, and what was expected, what came and where they differ."""
        plain, poisoned = got["plain"], got["poisoned"]
        wrong = tolerance.wrong(name, poisoned)
        unwritten = wrong & _is_poison(poisoned)
        # Memory that nothing wrote holds the poison in one run, and leftovers in the others.
        if any((unwritten & _differs(run, poisoned)).any() for run in got.values()):
            return (
                "unwritten",
                "comes from memory that was never written",
                wanted,
                poisoned,
                unwritten,
            )
        if wrong.any():
            return (
                "values",
                f"is wrong{_likely_cause(wanted, poisoned, wrong)}",
                wanted,
                poisoned,
                wrong,
            )
        for run, kind, text in (
            ("plain", "values", "is wrong"),
            ("again", "unrepeatable", "differs between two runs on the same inputs"),
            (
                "interrupted",
                "shared state",
                "changed when the candidate was called on other inputs",
            ),
        ):
            if run not in got:
                continue
            if run != "plain" and self.description.repeatable:
                if (wrong := _differs(got[run], plain)).any():
                    return kind, text, plain, got[run], wrong
            elif (
                _differs(got[run], poisoned).any()
                and (wrong := tolerance.wrong(name, got[run])).any()
            ):
                return kind, text, wanted, got[run], wrong
        return None
