"""Writes a failure out as a few lines of Python."""

import itertools
import sys
import textwrap
from collections.abc import Iterator

from torch import Tensor

from opbook.verification.cases import EXAMPLE, Case, Recipe
from opbook.verification.description import Function
from opbook.verification.judging import Failure
from opbook.verification.modules import Model
from opbook.verification.running import Subject, after_the_call
from opbook.verification.tensors import make_tensor

_PLAIN = {"values": "random", "layout": "contiguous", "range": None, "decimals": None}
_MAX_REMEMBERED = 64
_numbers = itertools.count(1)
_failed: dict[int, tuple[Function, Function]] = {}


def failed_pair(number: int) -> tuple[Function, Function]:
    """Return the candidate and reference of a failure. The lines that reproduce one call this.

    A function that a notebook has defined again since then is taken as it is now.
    """
    if number not in _failed:
        raise LookupError(
            f"this process does not know failure {number}: run the check again, or call "
            "`reproduce` with the candidate and the reference"
        )

    def latest(function: Function) -> Function:
        if getattr(function, "__module__", None) != "__main__":
            return function
        return getattr(sys.modules["__main__"], getattr(function, "__qualname__", ""), function)

    candidate, reference = _failed[number]
    return latest(candidate), latest(reference)


def ready_to_paste(code: str, candidate: Subject, reference: Subject) -> str:
    """Put the lines in a function, so that they replace none of a notebook's own names."""
    number = next(_numbers)
    ours, theirs = (
        s.function.module if isinstance(s.function, Model) else s.function
        for s in (candidate, reference)
    )
    _failed[number] = ours, theirs
    _failed.pop(number - _MAX_REMEMBERED, None)
    lines = ["import opbook, torch", "def reproduce(candidate, reference):"]
    lines += [textwrap.indent(code, "    "), ""]
    return "\n".join([*lines, f"reproduce(*opbook.verification.failed_pair({number}))"])


class _Script:
    """The body of `run(function)`, which returns the result that is at fault."""

    def __init__(self, failure: Failure, reference: Subject) -> None:
        self._failure, self._case = failure, failure.case
        self._description, self._stock = reference.description, reference.stock
        self._model = reference.function if isinstance(reference.function, Model) else None
        device = self._description.settings.device
        self._device = "" if device.type == "cpu" else f", device={str(device)!r}"
        # What a changed input shows may lie just past the tensor.
        self._needs_room = failure.kind == "changed input"

    def _literal(self, tensor: Tensor) -> str:
        return f"torch.tensor({tensor.tolist()}, dtype={tensor.dtype}{self._device})"

    def _tensor(self, recipe: Recipe) -> str:
        tensor = make_tensor(**recipe)
        is_short = 0 < tensor.numel() <= 12 and recipe.get("decimals") and tensor.isfinite().all()
        if is_short and not self._needs_room and recipe["layout"] == "contiguous":
            values = tensor.double().round(decimals=6) if tensor.is_floating_point() else tensor
            if values.to(tensor.dtype).equal(tensor):
                return f"torch.tensor({values.tolist()}, dtype={tensor.dtype}{self._device})"
        named = {k: v for k, v in recipe.items() if v != _PLAIN.get(k, -1)}
        shape, dtype = named.pop("shape"), named.pop("dtype")
        keywords = ", ".join(f"{name}={value!r}" for name, value in named.items())
        return f"opbook.verification.make_tensor({shape}, {dtype}, {keywords}{self._device})"

    def _inputs(self, case: Case) -> dict[str, str]:
        return {
            name: self._literal(self._stock.inputs(case)[name])
            if recipe["values"] == EXAMPLE
            else self._tensor(recipe)
            for name, recipe in case.input_recipes(self._description).items()
        }

    def _leaves(self, case: Case) -> dict[str, str]:
        return {
            name: text + ".requires_grad_()" * case.wants_gradient(self._description, name)
            for name, text in self._inputs(case).items()
        }

    def _call(self, case: Case, tensors: dict[str, str]) -> str:
        arguments = [tensors.get(name, "None") for name in self._description.arguments]
        options = [f"{name}={value!r}" for name, value in case.options(self._description).items()]
        return f"function({', '.join([*arguments, *options])})"

    def _own(self, name: str) -> str:
        assert self._model is not None
        return f"own[{self._model.names[name]!r}]"

    def _load(self, case: Case) -> Iterator[str]:
        for name, recipe in case.state_recipes(self._description).items():
            yield f"{self._own(name)}.detach().copy_({self._tensor(recipe)})"
            if name in case.frozen:
                yield f"{self._own(name)}.detach_()"

    def _module(self, renamed: dict[str, str]) -> Iterator[str]:
        case = self._case
        yield "import copy"
        cast = f"to(dtype={case.dtype}{self._device})"
        yield f"function = copy.deepcopy(function).{cast}.{case.mode}()"
        yield "own = function.state_dict(keep_vars=True)"
        if renamed:
            yield f"own = {{{renamed!r}.get(name, name): tensor for name, tensor in own.items()}}"

    def lines(self, renamed: dict[str, str]) -> Iterator[str]:
        failure, case, description = self._failure, self._case, self._description
        if self._model:
            yield from self._module(renamed)
        # Autograd lets nothing work on a leaf in place.
        passed = {n: f"{n}_" if n in description.writable else n for n in description.inputs}
        copies = [f"{copy} = {name}.clone()" for name, copy in passed.items() if copy != name]
        others = failure.job.disturbances().get(failure.run, {})
        earlier = others.get("before", ())
        for other in earlier:
            yield from self._load(other)
            yield from (f"{name} = {text}" for name, text in self._leaves(other).items())
            yield from (*copies, self._call(other, passed))
        yield from self._load(case)
        if not earlier or earlier[-1].sizes != case.sizes:
            yield from (f"{name} = {text}" for name, text in self._leaves(case).items())
        elif earlier[-1].seed != case.seed:
            yield from (f"{n}.detach().copy_({text})" for n, text in self._inputs(case).items())
        yield from copies
        if failure.job.is_seeded:
            yield f"torch.manual_seed({case.seed})"

        tracked = self._tracked() if self._needs_backward() else {}
        if tracked:
            yield f"upstream = [{', '.join(tracked.values())}]"
        witnesses = ", ".join([*passed.values(), *["*upstream"] * bool(tracked)])
        snapshot = f"[t.untyped_storage().tolist() for t in [{witnesses}]]"
        if failure.kind == "changed input":
            yield f"before = {snapshot}"
        yield f"returned = {self._call(case, passed)}"
        for other in others.get("meanwhile", ()):
            yield self._call(other, self._leaves(other))

        result = self._result(passed)
        if tracked:
            leaves = self._wanted()
            leaves = [name if name in description.inputs else self._own(name) for name in leaves]
            lists = f"[{', '.join(tracked)}], [{', '.join(leaves)}]"
            result = f"torch.autograd.grad({lists}, upstream, materialize_grads=True)"
        if failure.kind == "changed input":
            yield from [result] * bool(tracked)
            result = f"before == {snapshot}"
        yield f"return {result}"

    def _wanted(self) -> list[str]:
        names = [*self._description.inputs, *self._description.state]
        wanted = [name for name in names if self._case.wants_gradient(self._description, name)]
        return [name for name in wanted if f"gradient of {name}" == self._failure.subject] or wanted

    def _needs_backward(self) -> bool:
        subject = self._failure.subject
        is_about_backward = subject.startswith(("gradient", "the upstream")) or not subject
        is_wanted = is_about_backward or self._failure.kind in ("changed input", "no gradient")
        return is_wanted and bool(self._wanted())

    def _tracked(self) -> dict[str, str]:
        """Return each output that autograd follows, with its upstream gradient."""
        outcome = self._failure.outcome
        assert outcome is not None
        outputs = {name: f"returned{y.path}" for name, y in outcome.outputs.items() if y.device}
        followed = [name for name, y in outcome.outputs.items() if y.is_tracked]
        if not outputs:
            written = [n for n in self._description.inputs if n in self._description.writable]
            outputs = {after_the_call(name): f"{name}_" for name in written}
            followed = [after_the_call(name) for name in written if name in self._wanted()]
        return {
            text: self._tensor(self._case.upstream_recipe(outcome.results[name], index))
            for index, (name, text) in enumerate(outputs.items())
            if name in followed
        }

    def _result(self, passed: dict[str, str]) -> str:
        subject, outcome = self._failure.subject, self._failure.outcome
        if self._model and subject.startswith("buffer"):
            return f"function.state_dict()[{self._model.names[subject]!r}]"
        if outcome and subject in outcome.outputs and self._failure.kind != "shape":
            return f"returned{outcome.outputs[subject].path}"
        is_pure = not self._description.written
        finals = {after_the_call(name): copy for name, copy in passed.items()}
        if subject in finals and is_pure:
            return f"{finals[subject]} if function is candidate else returned"
        return finals.get(subject, "returned")


def reproduction(failure: Failure, candidate: Subject, reference: Subject) -> str:
    """Return lines that fail as the case did, once `candidate` and `reference` are defined."""
    renamed = {}
    if isinstance(candidate.function, Model) and isinstance(reference.function, Model):
        theirs = reference.function.names
        renamed = {
            own: theirs[n] for n, own in candidate.function.names.items() if own != theirs[n]
        }
    body = "\n".join(_Script(failure, reference).lines(renamed))
    lines = ["def run(function):", textwrap.indent(body, "    ")]
    close = "torch.testing.assert_close(run(candidate), "
    if failure.kind == "changed input":
        lines.append(f'assert run(candidate), "the candidate changed {failure.subject}"')
    elif failure.kind == "unrepeatable":
        lines += ["for _ in range(10):", f"    {close}run(candidate), rtol=0, atol=0)"]
    elif failure.kind == "unwritten":
        lines += [
            'torch.set_deterministic_debug_mode("warn")  # torch.empty now gives NaN',
            "try:",
            f"    {close}run(reference){_limits(failure)})",
            "finally:",
            '    torch.set_deterministic_debug_mode("default")',
        ]
    else:
        lines.append(f"{close}run(reference){_limits(failure)})")
    return "\n".join(lines)


def _limits(failure: Failure) -> str:
    """Tolerances under which the same elements fail, where `assert_close`'s own might pass them."""
    got, expected = failure.got, failure.expected
    if got is None or expected is None or not (got.is_floating_point() or got.is_complex()):
        return ""
    error = (got - expected)[failure.wrong].abs().max().item()
    is_plain_to_see = error >= 1e-2 and error >= 0.05 * expected[failure.wrong].abs().max().item()
    limits = f", rtol=0, atol={error / 2:.0e}" if error > 0 and not is_plain_to_see else ""
    return limits + ", equal_nan=True" * bool(expected.isnan().any())
