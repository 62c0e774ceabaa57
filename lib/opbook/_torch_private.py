"""Every private name of torch's that opbook uses, so that a new release breaks one file.

The exception is `device/`, whose whole job is to stand in for torch's own `cuda` device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo as disable_dynamo
from torch.autograd import forward_ad, profiler
from torch.nn.modules.batchnorm import _BatchNorm as BatchNormBase
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["BatchNormBase", "TorchDispatchMode", "disable_dynamo", "pytree"]

_C: Any = torch._C
_Result = TypeVar("_Result")

TensorBase: type = _C.TensorBase
current_backward_pass: Callable[[], int] = _C._current_graph_task_id
is_tracing: Callable[[], bool] = vars(torch.jit)["is_tracing"]

_KEY = _C.DispatchKey
PLAIN_TENSORS = {Tensor, torch.nn.Parameter}
_NO_TRANSFORM = _C.DispatchKeySet(_KEY.BackendSelect).add(_KEY.ADInplaceOrView).raw_repr()
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_plain_call(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would take these straight to autograd and on to a kernel.

    It would not under a compiler, a mode, a transform, a tracer, autocast or the profiler. Nor
    would it for a subclass, or a tensor whose values are not in its memory.
    """
    if torch.compiler.is_compiling():
        return False
    try:
        for tensor in tensors:
            if tensor is not None and (
                type(tensor) not in PLAIN_TENSORS or tensor.is_neg() or not tensor.data_ptr()
            ):
                return False
    except RuntimeError:  # it has no memory at all
        return False
    return (
        _C._dispatch_tls_local_include_set().raw_repr() == _NO_TRANSFORM
        and forward_ad._current_level < 0
        and not _C._is_any_autocast_enabled()
        and not profiler._is_profiler_enabled
        and not _C._is_torch_function_mode_enabled()
    )


def is_below_autograd() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_KEY.AutogradFunctionality))


def below_autograd(operator: Any, keys: Any, *arguments: Any) -> Any:
    """Go on with a call from its autograd kernel."""
    with _C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & _C._after_autograd_keyset, *arguments)


def schema_of(operator: Any) -> Any:
    return operator._schema


def decompositions() -> Mapping[Any, Callable[..., Any]]:
    from torch._decomp import decomposition_table

    return decomposition_table


def untraced(check: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `check` unseen by `torch.jit.trace`, under which sizes are tensors and not ints."""
    if not is_tracing():
        return check(*arguments)
    state = _C._get_tracing_state()
    _C._set_tracing_state(None)
    try:
        return check(*arguments)
    finally:
        _C._set_tracing_state(state)


def has_hooks(layer: torch.nn.Module) -> bool:
    """Whether a call of the layer would run any, its own or global ones."""
    everywhere = torch.nn.modules.module
    return any(getattr(layer, name) or getattr(everywhere, f"_global{name}") for name in _HOOKS)
