"""The builds of one source, and which of them a call goes to. All of them can be pickled."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from opbook.loading.arguments import Call
from opbook.loading.native import Native
from opbook.loading.sources import Built, Contents, Source, build_with_exports
from opbook.sim import InstrumentedRecipe, Program, build_program
from opbook.toolchain import Recipe, build_library

CELL_FLAGS = ("--extended-lambda", "--expt-relaxed-constexpr")


@dataclass(frozen=True)
class Simulated:
    program: Program

    @property
    def library(self) -> ctypes.CDLL:
        return self.program.library

    def run(self, entry: str, call: Call) -> str:
        tensors = {name: tensor for name, (tensor, _) in call.tensors.items()}
        return self.program.call(entry, tensors, call.on_copies)


@dataclass
class Libraries:
    #: If None, `source` is built for the simulator when the first CPU tensor comes.
    on_cpu: Native | Simulated | None
    #: For CUDA. nvcc builds it when the first CUDA tensor comes.
    source: Source | None = None
    contents: Contents | None = None
    #: The model that is simulated.
    gpu: str | None = None
    nvcc_flags: Sequence[str] = CELL_FLAGS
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
            Recipe.for_source, capabilities=capabilities, nvcc_flags=self.nvcc_flags
        )
        with self.source.recipe(plan) as recipe:
            return build_with_exports(recipe, self.contents, build)

    def built_for(self, device_type: str) -> Native | Simulated:
        if device_type == "cuda":
            self._on_gpu = self._on_gpu or Native(self.build_for_gpu(build_library)._name)
            return self._on_gpu
        if self.on_cpu is None:
            assert self.source and self.contents
            with self.source.recipe(functools.partial(InstrumentedRecipe.of, gpu=self.gpu)) as plan:
                self.on_cpu = Simulated(build_with_exports(plan, self.contents, build_program))
        return self.on_cpu

    def describe(self, name: str) -> str:
        """Return what `exports.h` says of a function's types, from a library that is built."""
        describe = (self.on_cpu or self.built_for("cuda")).library[f"opbook_describe_{name}"]
        describe.restype = ctypes.c_char_p
        return str(describe().decode())

    def run(self, entry: str, call: Call, gpu: torch.device | None) -> str:
        """Return the entry's message, which is empty if all went well."""
        if gpu is None:
            return (self.on_cpu or self.built_for("cpu")).run(entry, call)
        with torch.cuda.device(gpu):
            return self.built_for("cuda").run(entry, call)
