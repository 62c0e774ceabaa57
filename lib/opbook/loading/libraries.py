"""The builds of one source, and which of them a call goes to. All of them can be pickled."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from opbook.loading.arguments import Call
from opbook.loading.native import Native
from opbook.loading.sources import Built, Contents, Source, build_with_exports
from opbook.sim import Program
from opbook.toolchain import Recipe, build_library


@dataclass(frozen=True)
class Simulated:
    program: Program

    @property
    def library(self) -> ctypes.CDLL:
        return self.program.library

    def run(self, entry: str, call: Call) -> str:
        table = call.table()

        def point_at_copies(addresses: Mapping[str, int]) -> list[int]:
            for name, (_, slot) in call.tensors.items():
                slot.value = addresses[name]
            return [ctypes.addressof(table)]

        tensors = {name: tensor for name, (tensor, _) in call.tensors.items()}
        return self.program.call(entry, tensors, point_at_copies)


@dataclass
class Libraries:
    on_cpu: Native | Simulated
    #: For CUDA. nvcc builds it when the first CUDA tensor comes.
    source: Source | None = None
    contents: Contents | None = None
    #: The model that is simulated.
    gpu: str | None = None
    _on_gpu: Native | None = field(default=None, init=False)

    @property
    def device_types(self) -> tuple[str, ...]:
        return ("cpu", "cuda") if self.source else ("cpu",)

    def build_for_gpu(
        self, build: Callable[[str, Recipe], Built], capabilities: Sequence[int] | None = None
    ) -> Built:
        """Hand nvcc's recipe to `build`. It is for this machine's GPUs, unless others are given."""
        assert self.source and self.contents
        plan = functools.partial(
            Recipe.for_source,
            capabilities=capabilities,
            nvcc_flags=["--extended-lambda", "--expt-relaxed-constexpr"],
        )
        with self.source.recipe(plan) as recipe:
            return build_with_exports(recipe, self.contents, build)

    def run(self, entry: str, call: Call, device: torch.device) -> str:
        """Return the entry's message, which is empty if all went well."""
        if device.type == "cpu":
            return self.on_cpu.run(entry, call)
        if self._on_gpu is None:
            self._on_gpu = Native(self.build_for_gpu(build_library)._name)
        with torch.cuda.device(device):
            return self._on_gpu.run(entry, call)
