"""Registers operators with PyTorch, at import and without building anything.

An operator's body builds its kernels when it first runs, which may be inside `torch.compile`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from opbook._torch_private import below_autograd, is_below_autograd, is_plain_call, schema_of
from opbook.ops._backend import backend, current_backend

_LIBRARY = torch.library.Library("opbook", "FRAGMENT")
_USE_REFERENCE = 'Run it under `opbook.backend("reference")`, which has them.'

Function = Callable[..., Any]
Operator = Callable[..., Tensor]


def define(
    schema: str,
    *,
    run: Function,
    fake: Function,
    batched: Function,
    autograd: tuple[Function, Function] | None = None,
) -> Function:
    """Define `torch.ops.opbook.<name>`, and return a function that calls it.

    Args:
        schema: Ends with `str backend`. As an argument, it keeps backward on forward's back end.
        run: The body. It gets every argument but the back end, which is the current one while it
            runs.
        fake: Gets the same, and returns unwritten outputs with the strides that `run` gives.
        batched: The rule for `torch.vmap`, such as `into_first_axis`. It gets the operator first.
        autograd: A `setup_context` and a `backward`. Leave it out for a backward operator: its
            derivative then raises, where torch would warn and carry on without it.
    """
    name = schema.partition("(")[0]
    qualified, title = f"opbook::{name}", name.removesuffix("_backward")

    def body(*arguments: Any) -> Any:
        if (chosen := arguments[-1]) not in ("native", "sim"):
            raise ValueError(f"backend must be 'native' or 'sim', but got {chosen!r}")
        if chosen == current_backend():  # the usual case, and the quicker
            return run(*arguments[:-1])
        with backend(chosen):
            return run(*arguments[:-1])

    def no_second_derivative(*_: Any) -> None:
        raise NotImplementedError(f"{title} has no second derivatives. {_USE_REFERENCE}")

    setup_context, backward = autograd or (None, no_second_derivative)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, body, "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, lambda *args: fake(*args[:-1]), lib=_LIBRARY)
    operator: Function = getattr(torch.ops.opbook, name).default
    torch.library.register_vmap(qualified, lambda *args: batched(operator, *args), lib=_LIBRARY)
    kinds = [str(argument.type) for argument in schema_of(operator).arguments]
    single = [at for at, kind in enumerate(kinds) if kind in ("Tensor", "Optional[Tensor]")]
    listed = [at for at, kind in enumerate(kinds) if kind == "List[Tensor]"]
    recorded = _recorded(operator, body, title, listed, setup_context, backward)

    def tensors_in(arguments: Sequence[Any]) -> list[Tensor | None]:
        tensors = [arguments[at] for at in single]
        for at in listed:
            tensors += arguments[at]
        return tensors

    def autograd_kernel(keys: Any, *arguments: Any) -> Any:
        # `torch.library.register_autograd` would silently take a tangent for zero. The check sits
        # in the dispatcher because nested transforms show one level at a time there.
        tensors = tensors_in(arguments)
        if any(t is not None and unpack_dual(t).tangent is not None for t in tensors):
            raise NotImplementedError(f"{title} has no forward-mode derivatives. {_USE_REFERENCE}")
        if needs_gradient(tensors):
            return recorded(keys, arguments)
        return below_autograd(operator, keys, *arguments)

    def call(*arguments: Any) -> Any:
        # The dispatcher takes longer to reach a Python kernel than a small kernel takes to run.
        if not is_plain_call(tensors := tensors_in(arguments)):
            return operator(*arguments)
        if needs_gradient(tensors) and not is_below_autograd():
            return recorded(None, arguments)
        return body(*arguments)

    _LIBRARY.impl(name, autograd_kernel, "Autograd", with_keyset=True)
    return call


def wanted(*tensors: Tensor | None) -> list[bool]:
    """Say which need a gradient."""
    return [tensor is not None and tensor.requires_grad for tensor in tensors]


def only_runs(*tensors: Tensor | None) -> bool:
    """Whether a call would do nothing with these but run its body."""
    return is_plain_call(tensors) and not needs_gradient(tensors)


def needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def _recorded(
    operator: Any,
    body: Function,
    title: str,
    listed: Sequence[int],
    setup_context: Function | None,
    differentiate: Function,
) -> Function:
    """Return a call that autograd records. It takes the dispatcher's keys, or None."""
    # Autograd does not look inside a list. So a list's tensors also go after the other arguments.
    schema = schema_of(operator)
    count, returns_list = len(schema.arguments), str(schema.returns[0].type) == "List[Tensor]"

    def forward(ctx: Any, keys: Any, *spread: Any) -> Any:
        arguments = spread[:count]
        output = body(*arguments) if keys is None else below_autograd(operator, keys, *arguments)
        if setup_context:
            setup_context(ctx, arguments, output)
        return tuple(output) if returns_list else output

    def backward(ctx: Any, *upstream: Tensor) -> tuple[Any, ...]:
        gradients = list(differentiate(ctx, *upstream))
        for at in listed:
            gradients += gradients[at]
            gradients[at] = None
        return None, *gradients

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"opbook_{title}", (torch.autograd.Function,), methods)
    return lambda keys, arguments: function.apply(
        keys, *arguments, *[tensor for at in listed for tensor in arguments[at]]
    )


def with_a_batch(operator: Operator, x: Tensor, rank: int, *others: Any) -> Tensor:
    """Call an operator whose `x` has this rank with its batch axis, which may be left out."""
    return operator(x, *others) if x.dim() == rank else operator(x[None], *others)[0]


def _leading(size: int, dims: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """Give each tensor a leading vmap axis."""
    return [
        a
        if not isinstance(a, Tensor)
        else a.expand(size, *a.shape)
        if dim is None
        else a.movedim(dim, 0)
        for a, dim in zip(arguments, dims, strict=False)
    ]


def batch_first(size: int, dims: tuple[int | None, ...], *tensors: Tensor | None) -> list[Any]:
    """Give each tensor a leading vmap axis, and the first one's rank so that they broadcast."""
    moved = _leading(size, dims, tensors)
    rank = next(t.dim() for t in moved if t is not None)
    return [None if t is None else t[(slice(None), *[None] * (rank - t.dim()))] for t in moved]


def into_first_axis(operator: Function, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
    """A vmap rule for an operator whose tensors all start with one batch axis."""
    moved = _leading(info.batch_size, dims, arguments)
    results = operator(*(a.flatten(0, 1) if isinstance(a, Tensor) else a for a in moved))
    if isinstance(results, Tensor):
        return results.unflatten(0, moved[0].shape[:2]), 0
    return tuple(t.unflatten(0, moved[0].shape[:2]) for t in results), (0,) * len(results)


def one_by_one(operator: Function, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
    """A vmap rule for any operator: a call for each sample. It suits those that have weights."""
    size = info.batch_size

    def sample(index: int, argument: Any, dim: Any) -> Any:
        if isinstance(argument, list | tuple) and isinstance(dim, list | tuple):
            return [sample(index, *pair) for pair in zip(argument, dim, strict=True)]
        if dim is None:
            return argument
        # An empty batch gets one sample of zeros, to learn the results' shapes.
        return argument.select(dim, index) if size else argument.sum(dim)

    results = [operator(*sample(index, arguments, dims)) for index in range(max(size, 1))]
    if isinstance(results[0], Tensor):
        return torch.stack(results)[:size], 0
    stacked = tuple(torch.stack(parts)[:size] for parts in zip(*results, strict=True))
    kind = type(results[0])
    return kind(stacked), kind([0] * len(stacked))
