"""Builds an operator's `cpu.cpp` or `cuda.cu` on first use, and calls its functions.

It is the route that a lesson's cell takes: `loading` checks each argument against its parameter.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from opbook.loading.functions import Entry
from opbook.loading.libraries import Libraries
from opbook.loading.native import Native
from opbook.loading.signatures import Definition, parameters_in
from opbook.loading.sources import Contents, Source, build_with_exports
from opbook.ops._backend import current_backend
from opbook.sim import models
from opbook.toolchain import Recipe, build_library

HEADERS = Path(__file__).parent / "include"
# For each dtype, what T is on the CPU and in CUDA.
TYPES = {
    torch.float32: ("float", "float"),
    torch.float64: ("double", "double"),
    torch.float16: ("opbook::Half", "__half"),
    torch.bfloat16: ("opbook::BFloat16", "__nv_bfloat16"),
}


def _short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Kernels:
    """The compiled side of the operator in `folder`.

    Both of its sources have a `template <class T> void entry(...)` for each of `entries`. In CUDA
    each also takes a stream, which is torch's current one.
    """

    def __init__(
        self,
        folder: Path,
        entries: Sequence[str],
        *,
        host_flags: Sequence[str] = (),
        nvcc_flags: Sequence[str] = (),
    ) -> None:
        self._folder, self._entries = folder, entries
        self._host_flags, self._nvcc_flags = host_flags, nvcc_flags
        self._libraries: dict[object, Libraries] = {}
        self._functions: dict[object, Entry] = {}

    def _source(self, file_name: str, dtypes: Sequence[torch.dtype]) -> tuple[Source, Contents]:
        is_cuda = file_name.endswith(".cu")
        exports = [
            f"OPBOOK_EXPORT({entry}_{_short(dtype)}, call, {entry}<{TYPES[dtype][is_cuda]}>)"
            for entry in self._entries
            for dtype in dtypes
        ]
        title = f"{self._folder.name}_cuda_{_short(dtypes[0])}" if is_cuda else self._folder.name
        lines = ["#include <opbook/exports.h>", *exports]
        source = Source.read(self._folder / file_name, [HEADERS], Path(file_name).suffix)
        return source, Contents([], [], prints=False, instance=lines, title=title)

    def cuda(self, dtypes: Sequence[torch.dtype], gpu: str | None = None) -> Libraries:
        """Return the builds of `cuda.cu` for these dtypes. None is made before it is asked for."""
        return Libraries(None, *self._source("cuda.cu", dtypes), gpu, self._nvcc_flags)

    def _cpu(self) -> Libraries:
        source, contents = self._source("cpu.cpp", list(TYPES))
        with source.recipe(partial(Recipe.for_source, host_flags=self._host_flags)) as recipe:
            return Libraries(Native(build_with_exports(recipe, contents, build_library)._name))

    def _load(self, entry: str, dtype: torch.dtype, device_type: str, gpu: str | None) -> Entry:
        if gpu and device_type != "cpu":
            raise ValueError(f'the "sim" back end takes CPU tensors, but got one on {device_type}')
        if device_type not in ("cpu", "cuda"):
            raise NotImplementedError(
                f"{self._folder.name} has kernels for cpu and cuda tensors, but got {device_type}: "
                'move the tensors, or run it under `opbook.backend("reference")`.'
            )
        if dtype not in TYPES:
            raise TypeError(f"{self._folder.name} has no kernel for {dtype}")
        # nvcc takes long over each dtype, so CUDA is built for one at a time.
        is_cuda = bool(gpu) or device_type == "cuda"
        if (key := is_cuda and (dtype, gpu)) not in self._libraries:
            self._libraries[key] = self.cuda([dtype], gpu) if is_cuda else self._cpu()
        self._libraries[key].built_for(device_type)
        files = [self._folder / ("cuda.cu" if is_cuda else "cpu.cpp"), *self._folder.glob("*.h")]
        text = "".join(file.read_text(encoding="utf-8") for file in files)
        group = re.findall(rf"template <class T>\nvoid {entry}(\([^{{]*\)) {{", text)[0]
        definition = Definition(f"{entry}_{_short(dtype)}", parameters_in(group))
        return Entry(self._libraries[key], definition)

    def run(self, entry: str, *arguments: Any, dtype: torch.dtype | None = None) -> None:
        """Call `entry<T>` on the current back end. By default T is the first tensor's dtype."""
        first = arguments[0]
        gpu = models.chosen() if current_backend() == "sim" else None
        key = entry, dtype or first.dtype, "cpu" if first.is_cpu else first.device.type, gpu
        if not (function := self._functions.get(key)):
            function = self._functions[key] = self._load(*key)
        function.call(arguments)
