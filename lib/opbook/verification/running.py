"""Calls one function on one case, forward and backward, and collects what came of it."""

import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opbook.verification.cases import UPSTREAM, Case, Stock, copy_with_storage
from opbook.verification.description import Description, Function
from opbook.verification.modules import Model
from opbook.verification.tensors import is_inexact

_PACKAGES = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent))
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


@dataclass(frozen=True)
class Output:
    #: How to reach it from what the function returned, such as `[1]['scale']`.
    path: str
    #: None where the function returned None.
    device: str | None
    is_tracked: bool = False


@dataclass
class Outcome:
    """The results of a call by name, such as `output` and `gradient of x`, on the CPU."""

    results: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    #: The inputs that it changed although it may not, or changed the memory beside.
    changed: list[str] = field(default_factory=list)
    #: The inputs that it worked on in place, each with the output that it is, if it is one.
    written: dict[str, str | None] = field(default_factory=dict)
    #: The time spent in the function itself.
    seconds: float = 0


@dataclass(frozen=True)
class Mishap:
    """A call that gave no results. `kind` is `exception`, `crash` or `hang`."""

    kind: str
    text: str
    #: The names of the exception's classes. The classes themselves may not survive pickling.
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: BaseException) -> "Mishap":
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_PACKAGES) and frame.line]
        where = f"\n  in {own[-1].name}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        classes = tuple(base.__name__ for base in type(error).__mro__)
        return cls("exception", f"raised {type(error).__name__}: {error}{where}", classes)


def after_the_call(name: str) -> str:
    """Name the result that an in-place operator leaves in an input."""
    return f"new value of {name}"


def _memory(tensor: Tensor) -> Tensor:
    """Return all of a tensor's storage, the gaps too, as integers: NaN would not equal itself."""
    word = _WORDS.get(tensor.element_size(), torch.int64)
    return torch.empty(0, dtype=word, device=tensor.device).set_(tensor.untyped_storage())


def _is_unchanged(tensor: Tensor, original: Tensor) -> bool:
    same_form = (tensor.shape, tensor.stride()) == (original.shape, original.stride())
    return same_form and torch.equal(_memory(tensor), _memory(original))


def _shares_memory(output: Tensor, tensor: Tensor) -> bool:
    return output.layout == torch.strided and _memory(output).is_set_to(_memory(tensor))


def _kept(tensor: Tensor) -> Tensor:
    return tensor.detach().to_dense().resolve_conj().to("cpu", copy=True)


def _leaves(returned: Any, path: str = "") -> Iterator[tuple[str, Tensor | None]]:
    if isinstance(returned, Tensor) or returned is None:
        yield path, returned
    elif isinstance(returned, tuple | list):
        for index, part in enumerate(returned):
            yield from _leaves(part, f"{path}[{index}]")
    elif isinstance(returned, Mapping):
        for key in sorted(returned, key=repr):
            yield from _leaves(returned[key], f"{path}[{key!r}]")
    elif is_dataclass(returned):
        for each in fields(returned):
            yield from _leaves(getattr(returned, each.name), f"{path}.{each.name}")
    else:
        raise TypeError(
            "it must return a tensor, None, or tuples, lists and dicts of them, "
            f"but gave {returned!r:.40}"
        )


def _output_name(path: str) -> str:
    return f"output {path[1:-1]}" if path[1:-1].isdigit() else f"output{path}"


class _Writable(torch.autograd.Function):
    """The same memory, but no leaf, for autograd lets nothing work on a leaf in place."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.data

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def seed_generators(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed_all(seed % 2**63)


@dataclass(frozen=True)
class Subject:
    """The candidate or the reference, with all that is needed to call it."""

    function: Function | Model
    description: Description
    stock: Stock


@dataclass
class Caller:
    """Calls a function, or one fresh copy of a module, on the tensors of a case."""

    subject: Subject
    case: Case
    #: Each floating tensor goes through this with its name, and a module is cast to `dtype`.
    prepare: Callable[[str, Tensor], Tensor] = lambda name, tensor: tensor
    dtype: torch.dtype | None = None
    #: The reference gets contiguous tensors, and may write to any of them.
    is_reference: bool = False
    #: Whether torch's random numbers start from the case's seed.
    is_seeded: bool = False
    #: Lends the upstream gradients its dtypes, so that a run in another one gets the same values.
    upstream_like: Outcome | None = None
    #: Surrounds the function's forward and its backward, and nothing of ours.
    watcher: AbstractContextManager[Any] = field(default_factory=nullcontext)

    def __post_init__(self) -> None:
        self._description, self._stock = self.subject.description, self.subject.stock
        self._device = self._description.settings.device
        self._model = self.subject.function if isinstance(self.subject.function, Model) else None
        self._function: Any = self.subject.function
        if self._model:
            self._function = self._model.copy(self.dtype or self.case.dtype, self._device)

    def _state(self) -> dict[str, Tensor]:
        return self._model.tensors_in(self._function) if self._model else {}

    def _original(self, name: str, tensor: Tensor) -> Tensor:
        if self.is_reference and (tensor.storage_offset() or not tensor.is_contiguous()):
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        return self.prepare(name, tensor) if is_inexact(tensor) else tensor

    def _load(self, case: Case) -> None:
        """Change the module's tensors in place, as an optimizer's step does."""
        if self._model:
            self._function.train(case.mode == "train")
            own = self._state()
            for name, values in self._stock.state(case).items():
                if name in own:
                    own[name].detach().copy_(self._original(name, values))
                    if name in case.frozen:
                        own[name].detach_()  # in a copy of TorchScript it is no leaf

    def _inputs(self, case: Case) -> dict[str, Tensor]:
        return {name: self._original(name, t) for name, t in self._stock.inputs(case).items()}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def call(self, before: Sequence[Case] = (), meanwhile: Sequence[Case] = ()) -> Outcome:
        """Make the call, with others `before` it or between its forward and its backward."""
        tensors: dict[str, Tensor] = {}
        for other in before:
            self._load(other)
            tensors = {name: copy_with_storage(t) for name, t in self._inputs(other).items()}
            self._step(other, tensors, self._inputs(other))
        self._load(self.case)
        originals = self._inputs(self.case)
        if not before or before[-1].sizes != self.case.sizes:
            tensors = {name: copy_with_storage(t) for name, t in originals.items()}
        elif before[-1].seed != self.case.seed:  # the same tensors, with new values
            for name, tensor in tensors.items():
                _memory(tensor).copy_(_memory(originals[name]))
                torch.autograd.graph.increment_version(tensor)
        return self._step(self.case, tensors, originals, meanwhile)

    def _step(
        self,
        case: Case,
        tensors: dict[str, Tensor],
        originals: dict[str, Tensor],
        meanwhile: Sequence[Case] = (),
    ) -> Outcome:
        description, outcome = self._description, Outcome()
        leaves = {
            n: t.requires_grad_(case.wants_gradient(description, n)) for n, t in tensors.items()
        }
        writable = frozenset(tensors) if self.is_reference else description.writable
        passed = {n: _Writable.apply(t) if n in writable else t for n, t in leaves.items()}
        versions = {name: passed[name]._version for name in writable}
        if self.is_seeded:
            seed_generators(case.seed, self._device)

        with self._timed(outcome):
            arguments = map(passed.get, description.arguments)
            returned = dict(_leaves(self._function(*arguments, **case.options(description))))
        state = self._state()
        outcome.results = {n: _kept(t) for n, t in state.items() if n.startswith("buffer")}
        for other in meanwhile:  # before the outputs are copied, in case it writes over them
            others = self._inputs(other)
            self._step(other, {n: copy_with_storage(t) for n, t in others.items()}, others)

        outputs = {_output_name(path): y for path, y in returned.items() if y is not None}
        for path, y in returned.items():
            facts = (None,) if y is None else (y.device.type, y.requires_grad)
            outcome.outputs[_output_name(path)] = Output(path, *facts)
        finals = {after_the_call(n): t for n, t in passed.items() if n in description.writable}
        outcome.results = {n: _kept(y) for n, y in (outputs | finals).items()} | outcome.results

        leaves = {name: tensor for name, tensor in leaves.items() if tensor.requires_grad}
        for name in description.state:
            if name in state and case.wants_gradient(description, name):
                leaves[name] = state[name]
        self._backward(case, outputs or finals, leaves, outcome)

        for name, tensor in passed.items():
            if name in writable:
                if tensor._version != versions[name] or not _is_unchanged(tensor, originals[name]):
                    same = (n for n, y in outputs.items() if _shares_memory(y, tensor))
                    outcome.written[name] = next(same, None)
                    tensors[name].data.copy_(originals[name])  # what is left lies beside it
                tensor = tensors[name]
            if not _is_unchanged(tensor, originals[name]):
                outcome.changed.append(name)
        return outcome

    def _backward(
        self, case: Case, outputs: dict[str, Tensor], leaves: dict[str, Tensor], outcome: Outcome
    ) -> None:
        tracked, originals = [], []
        for index, (name, output) in enumerate(outputs.items()):
            if output.requires_grad and leaves:
                like = self.upstream_like.results[name] if self.upstream_like else output
                gradient = self._original(
                    UPSTREAM, self._stock.tensor(case.upstream_recipe(like, index))
                )
                tracked.append(output)
                originals.append(gradient.to(output.device, output.dtype))
        upstream = [copy_with_storage(gradient) for gradient in originals]
        # A parameter that the candidate keeps frozen has no gradient, which counts as zeros.
        live = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        found = {}
        if tracked and live:
            with self._timed(outcome):
                gradients = torch.autograd.grad(
                    tracked, [*live.values()], upstream, materialize_grads=True
                )
            found = dict(zip(live, gradients, strict=True))
        for name, leaf in leaves.items():
            gradient = found[name] if name in found else torch.zeros_like(leaf)
            outcome.results[f"gradient of {name}"] = _kept(gradient)
        if not all(map(_is_unchanged, upstream, originals)):
            outcome.changed.append(UPSTREAM)

    @contextmanager
    def _timed(self, outcome: Outcome) -> Iterator[None]:
        started = time.perf_counter()
        with self.watcher:
            yield
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        outcome.seconds += time.perf_counter() - started


@contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """Make `torch.empty` and its kin, in C++ too, fill memory with NaN or the largest integer."""
    settings: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(mode or "warn")
    settings.fill_uninitialized_memory = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[dD]eterministic")
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        settings.fill_uninitialized_memory = fills


@dataclass(frozen=True)
class Job:
    """A case, with what the reference has shown of it."""

    case: Case
    #: Other cases that the reference accepts, to be called before this one and in the midst of it.
    neighbours: Sequence[Case] = ()
    #: Whether the reference drew random numbers, which the candidate is then to draw too.
    is_seeded: bool = False
    #: This case with other options, if the reference accepts that.
    variants: Sequence[Case] = ()

    def disturbances(self) -> dict[str, dict[str, Sequence[Case]]]:
        """Return the runs that have other calls `before` or `meanwhile`, by name."""
        runs = {
            "interrupted": {"meanwhile": self.neighbours[-1:]},
            "interrupted at another size": {"meanwhile": self.neighbours[:-1]},
            "reused": {"before": self.neighbours},
            "after other options": {"before": self.variants},
        }
        return {name: others for name, others in runs.items() if any(others.values())}


Runs = dict[str, Outcome | Mishap]


@dataclass(frozen=True)
class Candidate:
    """The function under test, and the runs that each case gives it."""

    subject: Subject
    #: Surrounds every run. An exercise's check uses it to see what the answer calls.
    watch: Callable[[], AbstractContextManager[Any]] = nullcontext

    def __call__(self, job: Job) -> Runs | Mishap:
        runs: Runs = {}
        try:
            with self.watch():
                for name, outcome in self._runs(job):
                    runs[name] = outcome
                    if isinstance(outcome, Mishap):
                        break
        except Exception as error:
            return Mishap.of(error)
        # Where other calls caused a mishap, the runs before it can still be judged.
        return outcome if isinstance(outcome, Mishap) and name not in job.disturbances() else runs

    def _runs(self, job: Job) -> Iterator[tuple[str, Outcome | Mishap]]:
        def run(**others: Sequence[Case]) -> Outcome | Mishap:
            try:
                return Caller(self.subject, job.case, is_seeded=job.is_seeded).call(**others)
            except (Exception, SystemExit) as error:
                return Mishap.of(error)

        yield "plain", run()
        with _poisoned_allocations():
            poisoned = run()
        yield "poisoned", poisoned
        if self.subject.description.settings.includes("full"):
            yield "again", run()
        for name, others in job.disturbances().items():
            yield name, run(**others)
