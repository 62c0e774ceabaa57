"""Calls one function on one case, forward and backward, and collects what came of it."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opbook.verification.cases import UPSTREAM, Case
from opbook.verification.description import Description
from opbook.verification.tensors import make_tensor

Function = Callable[..., Any]
_PACKAGES = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent))


@dataclass
class Outcome:
    """The results of a call by name, such as `output` and `gradient of x`, on the CPU."""

    results: dict[str, Tensor] = field(default_factory=dict)
    #: The device of each output, and whether autograd is tracking it.
    outputs: dict[str, tuple[str, bool]] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)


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


def _bytes_behind(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class _Witness:
    """Remembers a tensor's shape and all of its storage, the gaps too."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._form = tensor, (tensor.shape, tensor.stride())
        self._before = _bytes_behind(tensor).clone()

    def saw_a_change(self) -> bool:
        same_form = (self._tensor.shape, self._tensor.stride()) == self._form
        return not (same_form and torch.equal(_bytes_behind(self._tensor), self._before))


def _named_outputs(returned: object) -> dict[str, Tensor]:
    if isinstance(returned, Tensor):
        return {"output": returned}
    parts: Any = returned if isinstance(returned, tuple | list) and returned else [returned]
    for part in parts:
        if not isinstance(part, Tensor):
            raise TypeError(f"it must return a tensor or a tuple of them, but gave {part!r:.40}")
    return {f"output {index}": tensor for index, tensor in enumerate(parts)}


@torch.inference_mode(False)
@torch.enable_grad()
def call(
    function: Function,
    description: Description,
    case: Case,
    prepare: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    upstream_like: Outcome | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Outcome:
    """Run `function` on fresh tensors, each of which goes through `prepare`.

    `meanwhile` runs between forward and backward. `upstream_like` lends the upstream gradients its
    dtypes, so that a run in another precision gets the same values.
    """
    wanted = case.wants_gradients(description)
    tensors = zip(description.names, case.make_inputs(description), wanted, strict=True)
    inputs = {name: prepare(tensor).requires_grad_(wants) for name, tensor, wants in tensors}
    witnesses = [(name, _Witness(tensor)) for name, tensor in inputs.items()]
    outputs = _named_outputs(function(*inputs.values(), **case.options(description)))
    meanwhile()  # before the outputs are copied, in case it writes over them

    outcome, tracked, upstream = Outcome(), [], []
    for index, (name, output) in enumerate(outputs.items()):
        outcome.results[name] = output.detach().to_dense().to("cpu", copy=True)
        outcome.outputs[name] = (output.device.type, output.requires_grad)
        if output.requires_grad and any(wanted):
            like = upstream_like.results[name] if upstream_like else output
            gradient = make_tensor(**case.upstream_recipe(like, index), device=output.device)
            tracked.append(output)
            upstream.append(prepare(gradient).to(output.dtype))
            witnesses.append((UPSTREAM, _Witness(upstream[-1])))
    leaves = {name: tensor for name, tensor in inputs.items() if tensor.requires_grad}
    if tracked:
        found = torch.autograd.grad(tracked, [*leaves.values()], upstream, materialize_grads=True)
    else:
        found = tuple(map(torch.zeros_like, leaves.values()))
    for name, gradient in zip(leaves, found, strict=True):
        outcome.results[f"gradient of {name}"] = gradient.detach().to_dense().to("cpu", copy=True)
    outcome.changed = [name for name, witness in witnesses if witness.saw_a_change()]
    return outcome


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
class Candidate:
    """The function under test, and the runs that each case gives it."""

    function: Function
    description: Description
    #: Surrounds every run. An exercise's check uses it to see what the answer calls.
    watch: Callable[[], AbstractContextManager[Any]] = nullcontext

    def __call__(self, case: Case) -> dict[str, Outcome] | Mishap:
        try:
            with self.watch():
                return self._runs(case)
        except (Exception, SystemExit) as error:
            return Mishap.of(error)

    def _runs(self, case: Case) -> dict[str, Outcome]:
        function, description = self.function, self.description
        runs = {"plain": call(function, description, case)}
        with _poisoned_allocations():
            runs["poisoned"] = call(function, description, case)
        if description.includes("full"):
            runs["again"] = call(function, description, case)
            other = replace(case, seed=case.seed + 1)
            runs["interrupted"] = call(
                function, description, case, meanwhile=lambda: call(function, description, other)
            )
        return runs
