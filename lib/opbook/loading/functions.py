"""Compiled functions and kernels. Arguments are checked against the parameters on every call."""

import ctypes
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opbook.loading.arguments import Call, CType
from opbook.loading.libraries import Libraries
from opbook.loading.signatures import Definition
from opbook.sim import KernelFault

_VOID, _STREAM = "vv0", "ws0"


def _current_stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0


class _Export:
    def __init__(self, libraries: Libraries, definition: Definition) -> None:
        self._libraries, self._definition = libraries, definition
        describe = libraries.on_cpu.library[f"opbook_describe_{definition.name}"]
        describe.restype = ctypes.c_char_p
        self._result_code, *self._codes = re.findall("...", describe().decode())
        self._types = [CType.from_code(code) for code in self._codes]

    def __repr__(self) -> str:
        return f"{self._definition.name}({', '.join(self._definition.parameters)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Enough for another process on this machine, such as `verify`'s worker.
        return type(self), (self._libraries, self._definition)

    def _run(self, first_slot: Callable[[torch.device], Any], arguments: Sequence[object]) -> str:
        definition = self._definition
        if len(arguments) != len(self._types):
            raise TypeError(f"{self} takes {len(self._types)} arguments, but got {len(arguments)}")
        slots, tensors, written = [], {}, []
        stream = ctypes.c_void_p()
        for value, code, ctype, text, name in zip(
            arguments,
            self._codes,
            self._types,
            definition.parameters,
            definition.names,
            strict=True,
        ):
            where = f"{definition.name}: `{text}`"
            if code == _STREAM:
                if value is not None:
                    raise TypeError(
                        f"{where} takes None, for torch's current stream, but got {value!r}"
                    )
                slots.append(stream)
                continue
            if ctype is None:
                raise TypeError(f"{where} cannot be passed; use numbers and pointers to numbers")
            slots.append(ctype.convert(value, where, self._libraries.device_types))
            if isinstance(value, Tensor):
                tensors[name] = value, slots[-1]
                written += [value] * ctype.is_written
        devices = {tensor.device: name for name, (tensor, _) in tensors.items()}
        if len(devices) > 1:
            listed = " and ".join(f"`{name}` is on {device}" for device, name in devices.items())
            raise ValueError(f"{definition.name}: the tensors must share a device, but {listed}")
        device = next(iter(devices), torch.device("cpu"))
        if _STREAM in self._codes:
            stream.value = _current_stream(device)
        # Autograd cannot see a write through a pointer, and would use a stale saved tensor.
        torch.autograd.graph.increment_version(written)
        call = Call([first_slot(device), *slots], tensors)
        return self._libraries.run(f"opbook_call_{definition.name}", call, device)


class Function(_Export):
    """A C++ function, or a host function in a CUDA source."""

    def __call__(self, *arguments: object) -> Any:
        returns = CType.from_code(self._result_code)
        if self._result_code != _VOID and (returns is None or not returns.is_plain_number):
            raise TypeError(f"{self} must return void or a number, and take no `...`")
        result = returns.scalar() if returns else ctypes.c_int()
        if failure := self._run(lambda _: result, arguments):
            raise RuntimeError(f"{self._definition.name}: {failure}")
        return result.value if returns else None


def _extent(what: str, value: Any, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        hint = " (// divides integers)" * isinstance(value, float)
        raise TypeError(f"{what} must be given in integers, but got {value!r}{hint}") from None
    if not 0 <= number <= most:  # what fits is for the GPU, or the simulator, to accept or refuse
        raise KernelFault.of("launch", f"{what} cannot be {number}.")
    return number


def _dim3(what: str, value: Any) -> list[int]:
    parts = list(value) if isinstance(value, tuple | list) else [value]
    if not 1 <= len(parts) <= 3:
        raise TypeError(f"{what} has one, two or three sizes, but got {value!r}")
    return [_extent(what, part, 2**32 - 1) for part in parts] + [1] * (3 - len(parts))


def launch_usage(name: str) -> TypeError:
    return TypeError(
        f"{name} is a kernel: launch it as {name}[grid, block](...), or with "
        "[grid, block, shared_bytes]"
    )


def launch_shape(name: str, shape: tuple[Any, ...]) -> tuple[int, ...]:
    """Return three sizes for the grid, three for the block, and the shared bytes."""
    if not isinstance(shape, tuple) or len(shape) not in (2, 3):
        raise launch_usage(name)
    grid, block, shared_bytes = (*shape, 0)[:3]
    numbers = [*_dim3("the grid", grid), *_dim3("the block", block)]
    return (*numbers, _extent("shared_bytes", shared_bytes, 2**31 - 1))


class Kernel(_Export):
    """A `__global__` function: `kernel[grid, block, shared_bytes](...)`, the last optional."""

    def __call__(self, *_: object) -> None:
        raise launch_usage(self._definition.name)

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        return functools.partial(self._launch, launch_shape(self._definition.name, shape))

    def _launch(self, numbers: tuple[int, ...], *arguments: object) -> None:
        def shape_on(device: torch.device) -> Any:
            return (ctypes.c_uint64 * 8)(*numbers, _current_stream(device))

        if failure := self._run(shape_on, arguments):
            raise KernelFault.of("launch", f"`{self._definition.name}` was refused: {failure}.")
