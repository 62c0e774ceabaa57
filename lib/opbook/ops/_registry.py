"""Registers operators with PyTorch, at import and without building anything.

An operator's body builds its kernels when it first runs, which may be inside `torch.compile`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from opbook.ops._backend import backend, current_backend

_LIBRARY = torch.library.Library("opbook", "FRAGMENT")
_USE_REFERENCE = 'Run it under `opbook.backend("reference")`, which has them.'

Function = Callable[..., Any]


def define(
    schema: str,
    *,
    run: Function,
    fake: Function,
    batched: Function,
    autograd: tuple[Function, Function] | None = None,
) -> Function:
    """Define `torch.ops.opbook.<name>`, and return it.

    Args:
        schema: Ends with `str backend`. As an argument, it keeps backward on forward's back end.
        run: The body. It gets every argument but the back end, which is the current one while it
            runs.
        fake: Gets the same, and returns unwritten outputs with the strides that `run` gives.
        batched: The rule for `torch.vmap`.
        autograd: A `setup_context` and a `backward`. Leave it out for a backward operator: its
            derivative then raises, where torch would warn and carry on without it.
    """
    name = schema.partition("(")[0]
    qualified, title = f"opbook::{name}", name.removesuffix("_backward")

    def body(*arguments: Any) -> Any:
        if arguments[-1] not in ("native", "sim"):
            raise ValueError(f"backend must be 'native' or 'sim', but got {arguments[-1]!r}")
        if arguments[-1] == current_backend():  # the usual case, and the quicker
            return run(*arguments[:-1])
        with backend(arguments[-1]):
            return run(*arguments[:-1])

    def no_second_derivative(*_: Any) -> None:
        raise NotImplementedError(f"{title} has no second derivatives. {_USE_REFERENCE}")

    setup_context, backward = autograd or (None, no_second_derivative)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, body, "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, lambda *args: fake(*args[:-1]), lib=_LIBRARY)
    torch.library.register_vmap(qualified, batched, lib=_LIBRARY)
    torch.library.register_autograd(qualified, backward, setup_context=setup_context, lib=_LIBRARY)
    operator: Function = getattr(torch.ops.opbook, name).default
    _refuse_forward_mode(operator, title)
    return operator


def _refuse_forward_mode(operator: Any, title: str) -> None:
    """Raise on a dual tensor, whose tangent a registered operator would silently take for zero.

    The check sits in the dispatcher because nested transforms show one level at a time there. In
    the Python wrapper it would see only the innermost.
    """
    for key in ("AutogradCPU", "AutogradCUDA"):
        formula = torch.library.get_kernel(operator, key)

        def checked(keys: Any, *arguments: Any, formula: Any = formula) -> Any:
            tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
            if any(unpack_dual(tensor).tangent is not None for tensor in tensors):
                message = f"{title} has no forward-mode derivatives. {_USE_REFERENCE}"
                raise NotImplementedError(message)
            if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
                return formula.call_boxed(keys, *arguments)
            # The formula would do just this, after one more trip through the dispatcher.
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        _LIBRARY.impl(operator, checked, key, with_keyset=True)


def batch_first(size: int, dims: tuple[int | None, ...], *tensors: Tensor | None) -> list[Any]:
    """Give each tensor a leading vmap axis, and the first one's rank so that they broadcast."""
    moved = [
        None if t is None else t.expand(size, *t.shape) if dim is None else t.movedim(dim, 0)
        for t, dim in zip(tensors, dims, strict=False)
    ]
    rank = next(t.dim() for t in moved if t is not None)
    return [None if t is None else t[(slice(None), *[None] * (rank - t.dim()))] for t in moved]
