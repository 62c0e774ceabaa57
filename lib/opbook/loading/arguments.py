"""Checks Python values against C++ parameter types, and converts them."""

import ctypes
import numbers
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

# Keyed by the kind and size that `exports.h` writes.
_SCALARS: dict[str, tuple[torch.dtype, Any]] = {
    "b1": (torch.bool, ctypes.c_bool),
    "f4": (torch.float32, ctypes.c_float),
    "f8": (torch.float64, ctypes.c_double),
    "h2": (torch.float16, ctypes.c_int16),
    "g2": (torch.bfloat16, ctypes.c_int16),
    "i1": (torch.int8, ctypes.c_int8),
    "i2": (torch.int16, ctypes.c_int16),
    "i4": (torch.int32, ctypes.c_int32),
    "i8": (torch.int64, ctypes.c_int64),
    "u1": (torch.uint8, ctypes.c_uint8),
    "u2": (torch.uint16, ctypes.c_uint16),
    "u4": (torch.uint32, ctypes.c_uint32),
    "u8": (torch.uint64, ctypes.c_uint64),
}
_NARROW = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class CType:
    """A number, or a pointer to numbers."""

    dtype: torch.dtype
    scalar: Any
    is_pointer: bool
    is_written: bool

    @classmethod
    def from_code(cls, code: str) -> "CType | None":
        """Read three characters from `exports.h`. None stands for a type that cannot be passed."""
        if code[1:] not in _SCALARS:
            return None
        dtype, scalar = _SCALARS[code[1:]]
        return cls(dtype, scalar, is_pointer=code[0] != "v", is_written=code[0] == "w")

    @property
    def is_plain_number(self) -> bool:
        return not self.is_pointer and self.dtype not in _NARROW

    def convert(self, value: object, where: str, device_types: Sequence[str]) -> Any:
        """Return `value` as a ctypes object. `where` names the parameter in errors."""
        if self.is_pointer:
            is_null = value is None
            return ctypes.c_void_p(None if is_null else self._address(value, where, device_types))
        if self.dtype.is_floating_point:
            if not isinstance(value, numbers.Real):
                raise TypeError(f"{where} takes a number, but got {type(value).__name__}")
            if self.dtype in _NARROW:
                narrow = torch.tensor(float(value), dtype=self.dtype, device="cpu")
                return self.scalar(narrow.view(torch.int16).item())
            return self.scalar(float(value))
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{where} takes an integer, but got {type(value).__name__}")
        converted = self.scalar(operator.index(value))
        if converted.value != value:
            raise OverflowError(f"{where} cannot hold {value}")
        return converted

    def _address(self, value: object, where: str, device_types: Sequence[str]) -> int:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{where} takes a {self.dtype} tensor, but got {type(value).__name__}")
        if value.dtype != self.dtype:
            raise TypeError(f"{where} takes a {self.dtype} tensor, but got {value.dtype}")
        if value.device.type not in device_types:
            wanted = " or ".join(map(str.upper, device_types))
            raise ValueError(f"{where} takes a {wanted} tensor, but got one on {value.device}")
        if value.layout != torch.strided or value.is_nested or value.is_neg():
            raise ValueError(f"{where} takes a dense tensor whose memory holds its values")
        return value.data_ptr()


@dataclass(frozen=True)
class Call:
    """The arguments of `opbook_call_<name>` in exports.h."""

    #: The result or the launch's shape, and then each argument, as ctypes objects.
    slots: Sequence[Any]
    #: By its parameter's name: each tensor, and the slot that points at it.
    tensors: Mapping[str, tuple[torch.Tensor, ctypes.c_void_p]]

    def outline(self) -> object:
        """Return what two calls share if they differ only in their tensors' values."""
        scalars = [bytes(s) for s in self.slots[1:] if not isinstance(s, ctypes.c_void_p)]
        return scalars, [tensor.shape for tensor, _ in self.tensors.values()]

    def table(self) -> Any:
        return (ctypes.c_void_p * len(self.slots))(*map(ctypes.addressof, self.slots))
