"""Argument checks that the operators share. Each names the argument, what came and what should."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from opbook._torch_private import PLAIN_TENSORS, is_tracing, untraced

FLOATING = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# Byte offsets must fit in 63 bits, in temporaries of 8 bytes an element too.
_MAX_ELEMENTS = 2**60 - 1
_MAX_REMEMBERED = 1024

_Result = TypeVar("_Result")


def is_integer(value: object) -> bool:
    return isinstance(value, int | numbers.Integral) and not isinstance(value, bool)


def widened(tensor: Tensor) -> Tensor:
    """Return the tensor in the dtype that operators compute in."""
    if tensor.dtype in FLOATING[:2]:
        return tensor
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def autocast(tensor: Tensor) -> Tensor:
    """Return the tensor as autocast hands it to torch's own convolutions."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        return tensor  # for the operator's checks to refuse
    kind = tensor.device.type
    if kind == "meta" or tensor.dtype == torch.float64 or not torch.is_autocast_enabled(kind):
        return tensor
    return tensor.to(torch.get_autocast_dtype(kind))


def remembered(check: Callable[..., _Result]) -> Callable[..., _Result]:
    """For a check that takes longer than a small kernel, and reads no values or strides."""
    results: dict[tuple[object, ...], _Result] = {}

    def recall(*arguments: Any) -> _Result:
        if torch.compiler.is_compiling() or is_tracing():
            return untraced(check, *arguments)
        facts: list[object] = []
        for value in arguments:
            if (kind := type(value)) is int or kind is str or value is None:
                facts.append(value)
            elif kind in PLAIN_TENSORS and not value.is_nested:
                facts += value.shape, value.dtype, value.device, value.layout
            elif kind in (tuple, list) and set(map(type, value)) == {int}:  # since 1.0 == 1
                facts.append(tuple(value))
            else:
                return check(*arguments)
        if (result := results.get(key := tuple(facts))) is None:
            if len(results) >= _MAX_REMEMBERED:
                results.clear()
            result = results[key] = check(*arguments)
        return result

    return recall


def result_shape(*shape: int) -> None:
    if not torch.compiler.is_compiling() and math.prod(max(n, 1) for n in shape) > _MAX_ELEMENTS:
        raise ValueError(f"the result must have fewer than 2**60 elements, but would be {shape}")


def floating_tensor(
    name: str,
    tensor: object,
    min_rank: int = 0,
    ranks: Sequence[int] = (),
    shape: Sequence[int] | None = None,
) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(tensor).__name__}")
    if tensor.dtype not in FLOATING:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, but got {tensor.dtype}"
        )
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "a nested one" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} must be a dense tensor, but got {kind}")
    if (rank := tensor.dim()) < min_rank:
        raise ValueError(
            f"{name} must have at least {min_rank} dimensions, but got shape {tuple(tensor.shape)}"
        )
    if ranks and rank not in ranks:
        wanted = " or ".join(map(str, ranks)) + " dimension" + "s" * (max(ranks) > 1)
        raise ValueError(f"{name} must have {wanted}, but got shape {tuple(tensor.shape)}")
    if shape is not None and tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, but got {tuple(tensor.shape)}")
    # While tracing, the comparison would become a limit on a dynamic size.
    if not torch.compiler.is_compiling() and tensor.numel() > _MAX_ELEMENTS:
        raise ValueError(
            f"{name} must have fewer than 2**60 elements, but got shape {tuple(tensor.shape)}"
        )


def on_one_device(first_name: str, first: Tensor, name: str, tensor: Tensor) -> None:
    if tensor.device != first.device:
        raise ValueError(
            f"{name} must be on {first_name}'s device, {first.device}, but is on {tensor.device}"
        )


def are_alike(first: Tensor, *others: Tensor | None) -> bool:
    return all(t is None or (t.dtype == first.dtype and t.device == first.device) for t in others)


def alike(**tensors: Tensor) -> list[Tensor]:
    """Return the tensors, which must share a device and a dtype. Autocast widens them to match."""
    (first_name, first), *others = tensors.items()
    dtype = first.dtype
    for name, tensor in others:
        on_one_device(first_name, first, name, tensor)
        if tensor.dtype != first.dtype:
            kind = first.device.type
            if kind == "meta" or not torch.is_autocast_enabled(kind):
                raise TypeError(
                    f"{name} must have {first_name}'s dtype, {first.dtype}, but got {tensor.dtype}"
                )
            dtype = torch.promote_types(dtype, tensor.dtype)
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors.values()]


def broadcasts_to(name: str, tensor: Tensor, target_name: str, target: Tensor) -> None:
    aligned = zip(reversed(tensor.shape), reversed(target.shape), strict=False)
    if tensor.dim() > target.dim() or any(size != 1 and size != full for size, full in aligned):
        raise ValueError(
            f"{name} must broadcast to {target_name}'s shape, {tuple(target.shape)}, "
            f"but got shape {tuple(tensor.shape)}"
        )
