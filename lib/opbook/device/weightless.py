"""Runs torch code at any size without allocating: large tensors have a shape and no memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_aten = torch.ops.aten
#: Up to this many elements, a tensor is real. Constructors compute with such tensors.
_MAX_REAL = 2**12
#: The meta device is slow, and a recurrent network would take minutes.
_MAX_CALLS = 4000


class NeedsValues(Exception):
    """The code cannot go on from shapes alone, or has too many steps to follow."""


def tensors_in(anything: Any) -> list[Tensor]:
    return [each for each in tree_leaves(anything) if isinstance(each, Tensor)]


_known: dict[object, tuple[list[Tensor], Any]] = {}


def _on_meta(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Tensor], Any]:
    """Return the meta tensors that stood in for the arguments, and the result."""

    def form(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.shape, tensor.stride(), tensor.dtype

    def stand_in(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    key = func, repr(tree_map_only(Tensor, form, (args, kwargs)))
    if key not in _known:
        args, kwargs = tree_map_only(Tensor, stand_in, (args, kwargs))
        if any(each.name == "device" for each in func._schema.arguments):
            kwargs["device"] = torch.device("meta")
        _known[key] = tensors_in((args, kwargs)), func(*args, **kwargs)
    return _known[key]


class Weightless(TorchDispatchMode):
    """The meta device gives each result's shape. A large result claims to be on `cuda`, so that an
    extension's host code takes it, but its kernels must not run."""

    def __init__(self) -> None:
        super().__init__()
        self._anchor = torch.zeros(1, device="cuda")
        #: Each operator that computed something, with its arguments' and its results' shapes.
        self.calls: list[tuple[str, list[torch.Size], list[torch.Size]]] = []
        #: Whether the host has asked for values, which no kernel will have computed.
        self.has_read_values = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def _is_hollow(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() == self._anchor.data_ptr()

    def _hollow(self, like: Tensor) -> Tensor:
        make: Any = torch._C._construct_storage_from_data_pointer
        size = like.untyped_storage().nbytes()
        storage = make(self._anchor.data_ptr(), self._anchor.device, size)
        empty = self._anchor.new_empty(0, dtype=like.dtype)
        return empty.set_(storage, like.storage_offset(), like.shape, like.stride())

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs, given = dict(kwargs or {}), tensors_in((args, kwargs))
        if func.namespace != "aten":  # an extension's operator, whose host code is to run
            with self:
                return func.redispatch(
                    torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs
                )
        if (
            func.is_view
            or torch.Tag.inplace_view in func.tags
            or func is _aten._unsafe_view.default
        ):
            return func(*args, **kwargs)
        goes_to_host = func is _aten._to_copy.default and kwargs.get("device") == torch.device(
            "cpu"
        )
        reads_values = goes_to_host or func is _aten._local_scalar_dense.default
        self.has_read_values |= reads_values and given[0].is_cuda
        is_real = not any(map(self._is_hollow, given))
        if reads_values and is_real:
            return func(*args, **kwargs)
        if reads_values or len(self.calls) >= _MAX_CALLS:
            self.has_read_values = True
            raise NeedsValues(func)

        try:
            stand_ins, result = _on_meta(func, args, kwargs)
        except RuntimeError as error:
            if not (isinstance(error, NotImplementedError) or "meta" in str(error).lower()):
                raise
            self.has_read_values = True  # its result's shape depends on them
            if is_real:
                return func(*args, **kwargs)
            raise NeedsValues(func) from None
        made = tensors_in(result)
        shapes = [[each.shape for each in tensors] for tensors in (given, made)]
        self.calls.append((func.overloadpacket.__name__, *shapes))  # type: ignore[arg-type]
        if is_real and all(each.numel() <= _MAX_REAL for each in made):
            try:
                return func(*args, **kwargs)
            except Exception:  # as on an index that a kernel would have computed
                self.has_read_values = True
                raise
        # What it changed in place is returned as it came.
        own = dict(zip(map(id, stand_ins), given, strict=True))
        return tree_map_only(
            Tensor, lambda t: own[id(t)] if id(t) in own else self._hollow(t), result
        )
