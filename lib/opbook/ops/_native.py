"""Builds an operator's `cpu.cpp` or `cuda.cu` on first use, and calls its entry points."""

import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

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


def _describe(tensor: Tensor | None, device: torch.device) -> bytes:
    if tensor is None:
        return _ABSENT
    # `torch.ops.opbook` can be called without the operator's own checks, and must not crash then.
    if tensor.device != device or tensor.dtype not in _DTYPE_CODES:
        raise TypeError(f"a kernel on {device} cannot take {tensor.dtype} on {tensor.device}")
    padding = (1,) * (4 - tensor.dim())
    code = _DTYPE_CODES[tensor.dtype]
    return _TENSOR.pack(
        tensor.data_ptr(), code, *padding, *tensor.shape, *padding, *tensor.stride()
    )


class NativeKernels:
    """The compiled side of the operator in `folder`."""

    def __init__(
        self, folder: Path, *, host_flags: Sequence[str] = (), nvcc_flags: Sequence[str] = ()
    ) -> None:
        self._folder = folder
        self._flags = {"host_flags": host_flags, "nvcc_flags": nvcc_flags}
        self._libraries: dict[str, ctypes.CDLL] = {}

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
        options: Sequence[int] = (),
    ) -> None:
        """Call `const char* entry(const Tensor* tensors, const int64_t* options, void* stream)`."""
        function = getattr(self.library(device.type), entry)
        function.restype = ctypes.c_char_p
        described = b"".join([_describe(tensor, device) for tensor in tensors])
        packed = struct.pack(f"{len(options)}q", *options)
        if device.type == "cuda":
            with torch.cuda.device(device):
                stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
                failure = function(described, packed, stream)
        else:
            failure = function(described, packed, None)
        if failure is not None:
            raise RuntimeError(f"{self._folder.name}: {failure.decode(errors='replace')}")
