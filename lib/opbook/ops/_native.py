"""Builds an operator's `cpu.cpp` or `cuda.cu` on first use, and calls its entry points."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from opbook.ops._backend import current_backend
from opbook.sim import InstrumentedRecipe, Program, build_program, models
from opbook.toolchain import Recipe, build_library

_HEADERS = Path(__file__).parent / "include"
_SOURCES = {"cpu": "cpu.cpp", "cuda": "cuda.cu"}

# These mirror `Dtype` and `Tensor` in include/opbook/tensor.h.
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_TENSOR = struct.Struct("Pq4q4q")
_ABSENT = bytes(_TENSOR.size)


def empty_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return an output in `x`'s layout, or contiguous if it must be viewed as four axes."""
    layout = torch.preserve_format if x.dim() <= 4 else torch.contiguous_format
    return torch.empty_like(x, dtype=dtype, memory_format=layout)


def layout_of(x: Tensor) -> torch.memory_format:
    is_strided = x.dim() == 4 and not x.is_contiguous()
    is_channels_last = is_strided and x.is_contiguous(memory_format=torch.channels_last)
    return torch.channels_last if is_channels_last else torch.contiguous_format


def fitted(
    tensor: Tensor,
    like: Tensor,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Return `tensor` if it has `like`'s shape and dtype, or those given.

    Kernels trust their tensors, and `torch.ops.opbook` can be called without an operator's checks.
    """
    shape, dtype = like.shape if shape is None else tuple(shape), dtype or like.dtype
    if tensor.dtype != dtype or tensor.shape != shape:
        given = f"{tensor.dtype} of {tuple(tensor.shape)}"
        raise ValueError(f"expected {dtype} of shape {tuple(shape)}, but got {given}")
    return tensor


def partial_sums(pieces: int, total: Tensor) -> Tensor:
    """Return room for the pieces of `total`, which the kernels' `sum_partials` adds up."""
    wide = torch.promote_types(total.dtype, torch.float32)
    return total.new_empty(pieces, total.numel(), dtype=wide)


def runs_cuda(tensor: Tensor) -> bool:
    """Whether this tensor goes to `cuda.cu`, on a GPU or in the simulator."""
    return tensor.is_cuda or current_backend() == "sim"


def _usable(tensor: Tensor, device: torch.device) -> Tensor:
    # `torch.ops.opbook` can be called without the operator's own checks, and must not crash then.
    if tensor.device != device or tensor.dtype not in _DTYPE_CODES:
        raise TypeError(f"a kernel on {device} cannot take {tensor.dtype} on {tensor.device}")
    return tensor


def _describe(tensor: Tensor | None, device: torch.device, address: int | None = None) -> bytes:
    if tensor is None:
        return _ABSENT
    padding = (1,) * (4 - tensor.dim())
    code = _DTYPE_CODES[_usable(tensor, device).dtype]
    address = address or tensor.data_ptr()
    return _TENSOR.pack(address, code, *padding, *tensor.shape, *padding, *tensor.stride())


class NativeKernels:
    """The compiled side of the operator in `folder`."""

    def __init__(
        self, folder: Path, *, host_flags: Sequence[str] = (), nvcc_flags: Sequence[str] = ()
    ) -> None:
        self._folder = folder
        self._flags = {"host_flags": host_flags, "nvcc_flags": nvcc_flags}
        self._libraries: dict[str, ctypes.CDLL] = {}
        self._programs: dict[str, Program] = {}

    def recipe(self, device_type: str, capabilities: Sequence[int] | None = None) -> Recipe:
        if device_type not in _SOURCES:
            raise NotImplementedError(
                f"{self._folder.name} has kernels for cpu and cuda tensors, but got {device_type}: "
                'move the tensors, or run it under `opbook.backend("reference")`.'
            )
        source = self._folder / _SOURCES[device_type]
        return Recipe.for_source(source, [_HEADERS], capabilities, **self._flags)

    def library(self, device_type: str) -> ctypes.CDLL:
        if device_type not in self._libraries:
            self._libraries[device_type] = build_library(
                self._folder.name, self.recipe(device_type)
            )
        return self._libraries[device_type]

    def run(
        self,
        entry: str,
        device: torch.device,
        tensors: Sequence[Tensor | None],
        options: Sequence[float] = (),
    ) -> None:
        """Call `const char* entry(const Tensor* tensors, const int64_t* options, void* stream)`.

        An option that is a float goes as a double, in the same 64 bits.
        """
        packed = struct.pack("".join(["d" if type(o) is float else "q" for o in options]), *options)
        call = self._simulate if current_backend() == "sim" else self._call
        if failure := call(entry, device, tensors, packed):
            raise RuntimeError(f"{self._folder.name}: {failure}")

    def _call(
        self, entry: str, device: torch.device, tensors: Sequence[Tensor | None], options: bytes
    ) -> str | None:
        function = getattr(self.library(device.type), entry)
        function.restype = ctypes.c_char_p
        described = b"".join([_describe(tensor, device) for tensor in tensors])
        if device.type == "cuda":
            with torch.cuda.device(device):
                stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
                failure: bytes | None = function(described, options, stream)
        else:
            failure = function(described, options, None)
        return failure.decode(errors="replace") if failure else None

    def _simulate(
        self, entry: str, device: torch.device, tensors: Sequence[Tensor | None], options: bytes
    ) -> str | None:
        if device.type != "cpu":
            raise ValueError(f'the "sim" back end takes CPU tensors, but got one on {device}')
        if (model := models.chosen()) not in self._programs:
            recipe = InstrumentedRecipe.of(self._folder / _SOURCES["cuda"], [_HEADERS])
            self._programs[model] = build_program(f"{self._folder.name}_sim", recipe)
        slots = {f"tensors[{index}]": tensor for index, tensor in enumerate(tensors)}
        # The kernels read these as 64-bit words, so they must be aligned as such.
        described = (ctypes.c_int64 * (len(slots) * _TENSOR.size // 8))()
        packed = (ctypes.c_int64 * (len(options) // 8)).from_buffer_copy(options)

        def describe_copies(addresses: Mapping[str, int]) -> list[int]:
            data = b"".join(_describe(t, device, addresses.get(name)) for name, t in slots.items())
            ctypes.memmove(described, data, len(data))
            return [ctypes.addressof(described), ctypes.addressof(packed)]

        present = {name: _usable(t, device) for name, t in slots.items() if t is not None}
        return self._programs[model].call(entry, present, describe_copies)
