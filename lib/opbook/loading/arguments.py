"""Checks Python values against C++ parameter types, and packs them as `exports.h` reads them."""

import ctypes
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

# By the kind and size that `exports.h` writes: the dtype, and `struct`'s letter for its bits.
_SCALARS: dict[str, tuple[torch.dtype, str]] = {
    "b1": (torch.bool, "?"),
    "f4": (torch.float32, "f"),
    "f8": (torch.float64, "d"),
    "h2": (torch.float16, "h"),
    "g2": (torch.bfloat16, "h"),
    "i1": (torch.int8, "b"),
    "i2": (torch.int16, "h"),
    "i4": (torch.int32, "i"),
    "i8": (torch.int64, "q"),
    "u1": (torch.uint8, "B"),
    "u2": (torch.uint16, "H"),
    "u4": (torch.uint32, "I"),
    "u8": (torch.uint64, "Q"),
}
_NARROW = (torch.float16, torch.bfloat16)
_STRIDED = torch.strided


class Parameter:
    """One that cannot be passed. Its subclasses can."""

    #: For `struct`, in whole words of 64 bits.
    format = "Q"
    #: How many values that is.
    count = 1

    def __init__(self, code: str, where: str) -> None:
        """`code` is three characters from `exports.h`, and `where` names the parameter."""
        self.where = where

    @staticmethod
    def of(code: str, where: str) -> "Parameter":
        kinds = {"v": Number, "r": Pointer, "w": Pointer, "s": View}
        kind = kinds[code[0]] if code[0] in kinds and code[1:] in _SCALARS else Parameter
        return (Stream if code == "ws0" else Integers if code[0] == "n" else kind)(code, where)

    def convert(self, value: Any) -> Sequence[Any]:
        raise TypeError(f"{self.where} cannot be passed; use numbers and pointers to numbers")


class Stream(Parameter):
    def convert(self, value: Any) -> Sequence[Any]:
        if value is not None:
            raise TypeError(
                f"{self.where} takes None, for torch's current stream, but got {value!r}"
            )
        return (0,)


class Number(Parameter):
    def __init__(self, code: str, where: str) -> None:
        super().__init__(code, where)
        self.dtype, letter = _SCALARS[code[1:]]
        self.format, self.is_narrow = f"{letter}{8 - int(code[2])}x", self.dtype in _NARROW
        self._as_it_is = {torch.bool: bool, torch.float64: float}.get(self.dtype)
        self._range = range(2)
        if not self.dtype.is_floating_point and self.dtype != torch.bool:
            self._range = range(torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max + 1)

    def convert(self, value: Any) -> Sequence[Any]:
        if type(value) is self._as_it_is:
            return (value,)
        if self.dtype.is_floating_point:
            if not isinstance(value, float | numbers.Real):
                raise TypeError(f"{self.where} takes a number, but got {type(value).__name__}")
            if self.is_narrow:
                narrow = torch.tensor(float(value), dtype=self.dtype, device="cpu")
                return (narrow.view(torch.int16).item(),)
            value = float(value)
            # `struct` refuses a float that is too large, where C makes it infinite.
            return (ctypes.c_float(value).value if self.dtype == torch.float32 else value,)
        if not isinstance(value, int | numbers.Integral):
            raise TypeError(f"{self.where} takes an integer, but got {type(value).__name__}")
        if (whole := int(operator.index(value))) not in self._range:
            raise OverflowError(f"{self.where} cannot hold {value}")
        return (whole,)


class Integers(Parameter):
    """A struct of 64-bit integers."""

    def __init__(self, code: str, where: str) -> None:
        super().__init__(code, where)
        self.format, self.count = f"{code[2]}q", int(code[2])

    def convert(self, value: Sequence[int]) -> Sequence[Any]:
        if len(value) != self.count:
            raise TypeError(f"{self.where} takes {self.count} integers, but got {value!r}")
        return value


class Pointer(Parameter):
    def __init__(self, code: str, where: str) -> None:
        super().__init__(code, where)
        self.dtype, self.is_written = _SCALARS[code[1:]][0], code[0] == "w"

    def convert(self, value: Any) -> Sequence[Any]:
        if value is None:
            return (0,)
        if not isinstance(value, Tensor) or value.dtype is not self.dtype:
            self._refuse(value)
        if value.layout is not _STRIDED or value.is_nested or value.is_neg():
            raise ValueError(f"{self.where} takes a dense tensor whose memory holds its values")
        return (0 if value.is_meta else value.data_ptr(),)

    def _refuse(self, value: object) -> NoReturn:
        got = value.dtype if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(f"{self.where} takes a {self.dtype} tensor, but got {got}")


class View(Pointer):
    """A pointer with four sizes and four strides. A tensor with fewer gets leading axes of 1."""

    format, count = "Q8q", 9

    def convert(self, value: Tensor | None) -> Sequence[Any]:
        if value is None:
            return (0,) * 9
        if value.dtype is not self.dtype:
            self._refuse(value)
        if (rank := len(strides := value.stride())) == 4:  # the usual case, and the quicker
            n, c, h, w = value.shape
            return (value.data_ptr(), n, c, h, w) + strides  # noqa: RUF005, for speed
        if rank == 1:
            return value.data_ptr(), 1, 1, 1, value.numel(), 1, 1, 1, strides[0]
        if rank > 4:
            raise ValueError(f"{self.where} takes up to 4 dimensions, but got {rank}")
        ones = (1,) * (4 - rank)
        return (value.data_ptr(), *ones, *value.shape, *ones, *strides)


class Layout(NamedTuple):
    pack: Callable[..., bytes]
    #: For each parameter that takes a tensor: its number, its name, and its place among the values.
    pointers: Sequence[tuple[int, str, int]]
    returns: bool


class Call:
    """The argument of `opbook_call_<name>` in exports.h."""

    __slots__ = ("_arguments", "_layout", "_values", "words")

    def __init__(self, layout: Layout, values: list[Any], arguments: Sequence[Any]) -> None:
        self._layout, self._values, self._arguments = layout, values, arguments

    @property
    def tensors(self) -> dict[str, tuple[Tensor, int]]:
        """By its parameter's name: each tensor, and its address's place among the values."""
        found = [(name, self._arguments[at], place) for at, name, place in self._layout.pointers]
        return {name: (tensor, place) for name, tensor, place in found if tensor is not None}

    def outline(self) -> object:
        """Return what two calls share if they differ only in their tensors' values."""
        addresses = {place for _, place in self.tensors.values()}
        scalars = [repr(value) for at, value in enumerate(self._values) if at not in addresses]
        return scalars, [tensor.shape for tensor, _ in self.tensors.values()]

    def packed(self) -> Any:
        """Return the words. The function may write its result to them."""
        self.words: Any = self._layout.pack(*self._values)
        if self._layout.returns:
            self.words = ctypes.create_string_buffer(self.words)
        return self.words

    def on_copies(self, addresses: Mapping[str, int]) -> list[int]:
        """Return the address of words that point at the simulator's copies of the tensors."""
        for name, (_, place) in self.tensors.items():
            self._values[place] = addresses[name]
        self.words = ctypes.create_string_buffer(self._layout.pack(*self._values))
        return [ctypes.addressof(self.words)]
