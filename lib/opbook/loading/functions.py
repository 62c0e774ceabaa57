"""Compiled functions and kernels. Arguments are checked against the parameters on every call."""

import functools
import operator
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, count
from typing import Any

import torch
from torch import Tensor

from opbook.loading.arguments import Call, Number, Parameter, Pointer, Stream
from opbook.loading.libraries import Libraries
from opbook.loading.signatures import Definition
from opbook.sim import KernelFault

_CPU = torch.device("cpu")


class _Export:
    """`head` is `struct`'s format for the words before the arguments."""

    def __init__(self, libraries: Libraries, definition: Definition, head: str) -> None:
        self._libraries, self._definition = libraries, definition
        self._entry = f"opbook_call_{definition.name}"
        self._result_code, *codes = re.findall("...", libraries.describe(definition.name))
        self._parameters = [
            Parameter.of(code, f"{definition.name}: `{text}`")
            for code, text in zip(codes, definition.parameters, strict=False)
        ]
        self._layout = struct.Struct("=" + head + "".join(p.format for p in self._parameters))
        self._converters = [parameter.convert for parameter in self._parameters]
        # Where each parameter's values start.
        places = list(accumulate((p.count for p in self._parameters), initial=len(head)))
        found = list(zip(count(), definition.names, places, self._parameters))
        self._pointers = [(*where, p) for *where, p in found if isinstance(p, Pointer)]
        self._streams = [place for _, _, place, p in found if isinstance(p, Stream)]

    def __repr__(self) -> str:
        return f"{self._definition.name}({', '.join(self._definition.parameters)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Enough for another process on this machine, such as `verify`'s worker.
        return type(self), (self._libraries, self._definition)

    def _run(
        self, values: list[Any], arguments: Sequence[Any], returns: bool = False
    ) -> tuple[str, Call]:
        """Add the arguments to `values`, and make the call. Return its message too."""
        if len(arguments) != len(self._converters):
            wanted = len(self._converters)
            raise TypeError(f"{self} takes {wanted} arguments, but got {len(arguments)}")
        for convert, value in zip(self._converters, arguments):  # noqa: B905, for speed
            values += convert(value)
        tensors, device, written = {}, _CPU, []
        for index, name, place, parameter in self._pointers:
            if (tensor := arguments[index]) is not None:
                if tensor.device != device:
                    device = self._other_device(tensor, name, parameter, tensors)
                tensors[name] = tensor, place
                if parameter.is_written:
                    written.append(tensor)
        if device is not _CPU:
            for place in self._streams:
                values[place] = torch.cuda.current_stream(device).cuda_stream
        if written:  # autograd cannot see a write through a pointer, and would use a stale tensor
            torch.autograd.graph.increment_version(written)
        call = Call(self._layout, values, tensors, returns)
        return self._libraries.run(self._entry, call, device), call

    def _other_device(
        self,
        tensor: Tensor,
        name: str,
        parameter: Pointer,
        before: Mapping[str, tuple[Tensor, int]],
    ) -> torch.device:
        if tensor.device.type not in self._libraries.device_types:
            wanted = " or ".join(map(str.upper, self._libraries.device_types))
            raise ValueError(
                f"{parameter.where} takes a {wanted} tensor, but got one on {tensor.device}"
            )
        if other := next(iter(before), None):
            raise ValueError(
                f"{self._definition.name}: the tensors must share a device, but `{other}` is on "
                f"{before[other][0].device} and `{name}` is on {tensor.device}"
            )
        return tensor.device


class Function(_Export):
    """A C++ function, or a host function in a CUDA source."""

    def __init__(self, libraries: Libraries, definition: Definition) -> None:
        super().__init__(libraries, definition, head="Q")
        self._result = None if self._result_code == "vv0" else Parameter.of(self._result_code, "")
        self.takes_a_stream = bool(self._streams)

    def __call__(self, *arguments: object) -> Any:
        result = self._result
        if result and (not isinstance(result, Number) or result.is_narrow):
            raise TypeError(f"{self} must return void or a number, and take no `...`")
        failure, call = self._run([0], arguments, result is not None)
        if failure:
            raise RuntimeError(f"{self._definition.name}: {failure}")
        return result and struct.unpack_from("=" + result.format, call.words)[0]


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

    def __init__(self, libraries: Libraries, definition: Definition) -> None:
        super().__init__(libraries, definition, head="Q" * 8)
        self._streams.append(7)  # after the launch's shape

    def __call__(self, *_: object) -> None:
        raise launch_usage(self._definition.name)

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        return functools.partial(self._launch, launch_shape(self._definition.name, shape))

    def _launch(self, numbers: tuple[int, ...], *arguments: object) -> None:
        if failure := self._run([*numbers, 0], arguments)[0]:
            raise KernelFault.of("launch", f"`{self._definition.name}` was refused: {failure}.")
