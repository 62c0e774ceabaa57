"""Rules for an exercise's check, on answers in PyTorch. They watch the answer run.

Each takes the shapes of the answer's inputs, and tries it on float32 values from 0 to 1. Every
function, method and operator of torch goes through its dispatcher, so no spelling escapes them.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from opbook._torch_private import (
    TorchDispatchMode,
    current_backward_pass,
    is_in_forward_mode,
    pytree,
)
from opbook.course.checks import Rule

Answer = Callable[..., Any]
Shape = Sequence[int]

_NO_BACKWARD_PASS = -1
_GROWTH = 4  # of every axis, from a rule's first try to its second


@dataclass(frozen=True)
class _Operation:
    #: Such as `softmax`, for `aten::_softmax`.
    name: str
    #: The tensors whose values it reads. A view, or a new tensor like another, reads none.
    reads: list[Tensor]
    largest_output: int
    backward_pass: int
    is_in_forward_mode: bool


def _tensors_in(anything: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(anything) if isinstance(leaf, Tensor)]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or each worker would take seconds to import the compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.strip("_")
        is_blind = func.is_view or name.startswith("new_") or name.endswith("_like")
        self.operations.append(
            _Operation(
                name,
                reads=[] if is_blind else _tensors_in((args, kwargs)),
                largest_output=max((t.numel() for t in _tensors_in(result)), default=0),
                backward_pass=current_backward_pass(),
                is_in_forward_mode=is_in_forward_mode(),
            )
        )
        return result


def _examples(shapes: Sequence[Shape], scale: int = 1) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.rand([scale * n for n in shape], generator=generator) for shape in shapes]


def _operations(answer: Answer, inputs: Sequence[Tensor]) -> list[_Operation]:
    with _Recorder() as recorder:
        answer(*inputs)
    operations: list[_Operation] = recorder.operations
    return operations


def _there_and_back(answer: Answer, shapes: Sequence[Shape]) -> tuple[list[_Operation], int]:
    """Return the operations of forward and backward, and the number of that backward pass."""
    own_pass: list[int] = []

    def run(*inputs: Tensor) -> None:
        output = answer(*inputs)
        output.register_hook(lambda _: own_pass.append(current_backward_pass()))
        torch.autograd.grad(output, inputs, torch.ones_like(output))

    return _operations(run, [x.requires_grad_() for x in _examples(shapes)]), own_pass[0]


def never_calls(names: Sequence[str], *shapes: Shape) -> Rule:
    """Neither forward nor backward may use an operator whose name holds one of `names`."""

    def rule(answer: Answer) -> None:
        for operation in _there_and_back(answer, shapes)[0]:
            assert not any(name in operation.name for name in names), (
                f"it calls torch's `{operation.name}`, which does the exercise for you."
            )

    return rule


def calls_one_of(names: Sequence[str], *shapes: Shape) -> Rule:
    """Forward must use one of these operators."""

    def rule(answer: Answer) -> None:
        used = {operation.name for operation in _operations(answer, _examples(shapes))}
        assert used & set(names), f"it does not use `{names[0]}`, as the task asks."

    return rule


def no_autograd(*shapes: Shape, in_backward: bool = False) -> Rule:
    """The answer may not have autograd work out a derivative, in either of its modes.

    With `in_backward` the answer's own backward is run too, as for a `torch.autograd.Function`.
    """

    def rule(answer: Answer) -> None:
        if in_backward:
            operations, own_pass = _there_and_back(answer, shapes)
        else:
            operations, own_pass = _operations(answer, _examples(shapes)), _NO_BACKWARD_PASS
        assert not any(
            step.is_in_forward_mode or step.backward_pass not in (_NO_BACKWARD_PASS, own_pass)
            for step in operations
        ), "autograd works out the gradient. Write its formula yourself."

    return rule


@contextmanager
def _lines_run_in(module: str) -> Iterator[list[int]]:
    lines: list[int] = []

    def on_event(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            lines.append(frame.f_lineno)
        return on_event if frame.f_globals.get("__name__") == module else None

    before = sys.gettrace()
    sys.settrace(on_event)
    try:
        yield lines
    finally:
        sys.settrace(before)


def no_loop(*shapes: Shape) -> Rule:
    """Larger inputs may take no more lines of Python, and no more operators."""

    def steps(answer: Answer, scale: int) -> int:
        with _lines_run_in(answer.__module__) as lines:
            operations = _operations(answer, _examples(shapes, scale))
        return len(lines) + len(operations)

    def rule(answer: Answer) -> None:
        small, large = steps(answer, 1), steps(answer, _GROWTH)
        assert large <= small, (
            f"it loops: Python takes {small:,} steps, and {large:,} with sides that are {_GROWTH} "
            "times as long. Let torch work on whole tensors."
        )

    return rule


def linear_memory(*shapes: Shape) -> Rule:
    """The largest tensor that the answer makes may grow only as its first input does."""

    def largest_share(answer: Answer, scale: int) -> float:
        inputs = _examples(shapes, scale)
        sizes = [operation.largest_output for operation in _operations(answer, inputs)]
        return max(sizes, default=0) / inputs[0].numel()

    def rule(answer: Answer) -> None:
        small, large = largest_share(answer, 1), largest_share(answer, _GROWTH)
        assert large <= 2 * small, (
            f"it makes a tensor {large:,.0f} times the size of its input, and that number grows "
            "with the input. Let each cell build on its neighbours' results."
        )

    return rule


def reads_values(function: Answer, x: Tensor) -> bool:
    """Whether `function(x)` hands the values of `x`, or of a view of it, to any operator."""
    read = [tensor for operation in _operations(function, [x]) for tensor in operation.reads]
    return any(tensor.untyped_storage() is x.untyped_storage() for tensor in read)


def calls_of(function: Answer, answer: Answer, *arguments: object) -> int:
    """Count the calls of a Python function that `answer(*arguments)` makes, by whatever route."""
    calls = 0

    def on_event(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls
        calls += event == "call" and frame.f_code is function.__code__

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        answer(*arguments)
    finally:
        sys.setprofile(before)
    return calls
