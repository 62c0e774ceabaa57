"""Compiled functions and kernels. Arguments are checked against the parameters on every call."""

import functools
import operator
import re
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate, count
from typing import Any

import torch

from opbook.loading.arguments import Call, Layout, Number, Parameter, Pointer, Stream
from opbook.loading.libraries import Libraries
from opbook.loading.signatures import Definition
from opbook.sim import KernelFault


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
        self._converters = [parameter.convert for parameter in self._parameters]
        places = accumulate((p.count for p in self._parameters), initial=len(head))
        found = list(zip(count(), definition.names, places, self._parameters))
        pointers = [(at, name, place) for at, name, place, p in found if isinstance(p, Pointer)]
        pack = struct.Struct("=" + head + "".join(p.format for p in self._parameters)).pack
        self._layout = Layout(pack, pointers, returns=self._result_code != "vv0")
        self._tensors = [at for at, _, _ in pointers]
        self._written = [at for at, _, _, p in found if isinstance(p, Pointer) and p.is_written]
        self._streams = [place for _, _, place, p in found if isinstance(p, Stream)]

    def __repr__(self) -> str:
        return f"{self._definition.name}({', '.join(self._definition.parameters)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Enough for another process on this machine, such as `verify`'s worker.
        return type(self), (self._libraries, self._definition)

    def _run(self, values: list[Any], arguments: Sequence[Any]) -> tuple[str, Call]:
        """Add the arguments to `values`, and make the call. Return its message too."""
        if len(arguments) != len(self._converters):
            wanted = len(self._converters)
            raise TypeError(f"{self} takes {wanted} arguments, but got {len(arguments)}")
        for convert, value in zip(self._converters, arguments):  # noqa: B905, for speed
            values += convert(value)
        call, gpu = Call(self._layout, values, arguments), None
        for at in self._tensors:
            if (tensor := arguments[at]) is not None and not tensor.is_cpu:
                gpu = self._gpu_of(call)
                for place in self._streams:
                    values[place] = torch.cuda.current_stream(gpu).cuda_stream
                break
        if self._written:  # autograd cannot see a write through a pointer
            written = [arguments[at] for at in self._written if arguments[at] is not None]
            torch.autograd.graph.increment_version(written)
        return self._libraries.run(self._entry, call, gpu), call

    def _gpu_of(self, call: Call) -> torch.device:
        devices = {tensor.device: name for name, (tensor, _) in call.tensors.items()}
        for device, name in devices.items():
            if device.type not in self._libraries.device_types:
                where = self._parameters[self._definition.names.index(name)].where
                wanted = " or ".join(map(str.upper, self._libraries.device_types))
                raise ValueError(f"{where} takes a {wanted} tensor, but got one on {device}")
        if len(devices) > 1:
            listed = " and ".join(f"`{name}` is on {device}" for device, name in devices.items())
            raise ValueError(
                f"{self._definition.name}: the tensors must share a device, but {listed}"
            )
        return next(iter(devices))


class Function(_Export):
    """A C++ function, or a host function in a CUDA source."""

    def __init__(self, libraries: Libraries, definition: Definition) -> None:
        super().__init__(libraries, definition, head="Q")
        self._result = None if self._result_code == "vv0" else Parameter.of(self._result_code, "")

    def __call__(self, *arguments: object) -> Any:
        result = self._result
        if result and (not isinstance(result, Number) or result.is_narrow):
            raise TypeError(f"{self} must return void or a number, and take no `...`")
        failure, call = self._run([0], arguments)
        if failure:
            raise RuntimeError(f"{self._definition.name}: {failure}")
        return result and struct.unpack_from("=" + result.format, call.words)[0]


class Entry(_Export):
    """A function of one of the library's operators. It returns nothing, and may end in a stream."""

    def __init__(self, libraries: Libraries, definition: Definition) -> None:
        super().__init__(libraries, definition, head="Q")
        self._written = []  # it writes only to tensors that autograd has not seen yet
        self._current_stream = (None,) * len(self._streams)

    def call(self, arguments: tuple[object, ...]) -> None:
        if failure := self._run([0], arguments + self._current_stream)[0]:
            raise RuntimeError(f"{self._definition.name}: {failure}")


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
