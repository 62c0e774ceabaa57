"""The two loaders, and the module that they return."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opbook.loading.functions import Function, Kernel
from opbook.loading.libraries import Libraries, Simulated
from opbook.loading.native import INTERRUPTIBLE, Fast
from opbook.loading.programs import Main
from opbook.loading.sources import PRIVATE, Contents, Source, build_with_exports
from opbook.loading.templates import TemplateKernel
from opbook.sim import InstrumentedRecipe, build_program, models
from opbook.toolchain import BuildError, Recipe, build_library


class Module:
    """The functions and kernels of one source, as attributes."""

    def __init__(self, libraries: Libraries | None, contents: Contents) -> None:
        if libraries is None:
            return
        for definition in contents.definitions:
            export = Kernel if definition.is_kernel else Function
            vars(self)[definition.name] = export(libraries, definition)
        for template in contents.templates:  # a plain function keeps its name
            vars(self).setdefault(template.definition.name, TemplateKernel(libraries, template))

    def __repr__(self) -> str:
        return f"<module: {', '.join(map(repr, vars(self).values()))}>"

    def __getattr__(self, name: str) -> Any:
        others = f", only: {', '.join(vars(self))}" * bool(vars(self))
        raise AttributeError(f"the source exports no `{name}`{others}. {PRIVATE}")


def load_cpp(
    source: str | Path, include_dirs: Sequence[str | Path] = (), *, fast: bool = False
) -> Module:
    """Compile C++ text, or the file at a `Path`, and return its functions.

    A function takes numbers and pointers to numbers, and returns a number or nothing. A CPU tensor
    of the matching dtype passes as a pointer to its first element, and None as a null pointer.
    Sizes and strides are the caller's to pass.

    An access outside a tensor or an array raises `KernelFault`. With `fast` the code is optimized
    and nothing is checked.

    >>> import torch
    >>> module = load_cpp("void twice(float* x, int n) { while (n--) x[n] *= 2; }")
    >>> x = torch.ones(2)
    >>> module.twice(x, 2)
    >>> x
    tensor([2., 2.])
    """
    read = Source.read(source, include_dirs, ".cpp")
    if not fast:
        with read.recipe(InstrumentedRecipe.of) as checked:
            contents = Contents.of(checked)
            library = Simulated(build_with_exports(checked, contents, build_program))
        return Module(Libraries(library), contents)
    # An optimizer may otherwise drop an endless loop, and run on into whatever code comes next.
    with read.recipe(partial(Recipe.for_source, host_flags=["-fno-finite-loops"])) as recipe:
        contents = Contents.of(recipe)
        linked = replace(recipe, linked_sources=(INTERRUPTIBLE,))
        built = build_with_exports(linked, contents, build_library)
    return Module(Libraries(Fast(built._name, contents.prints)), contents)


def load_cuda(
    source: str | Path, include_dirs: Sequence[str | Path] = (), *, gpu: str | None = None
) -> Module:
    """Compile CUDA text, or the file at a `Path`, and return its kernels and host functions.

    Arguments pass as for `load_cpp`. With CPU tensors a call is simulated, and a fault raises
    `KernelFault`. With CUDA tensors it runs on the GPU, after nvcc has built the same text.

    A template kernel takes its types from the arguments. Give it other template arguments with
    `kernel.of(16, True)[grid, block](...)`. If the source has a `main`, `module.main(*arguments)`
    runs it as a program, in the simulator.

    `gpu` is the model to simulate: "T4", "A100" or "H100". By default it is the one that
    `simulate_gpu` or `opbook run` has chosen, or else a T4.

    >>> import torch
    >>> module = load_cuda("__global__ void number(int* y) { y[threadIdx.x] = threadIdx.x; }")
    >>> y = torch.empty(4, dtype=torch.int32)
    >>> module.number[1, 4](y)
    >>> y.tolist()
    [0, 1, 2, 3]
    """
    read, gpu = Source.read(source, include_dirs, ".cu"), models.chosen(gpu)
    with read.recipe(partial(InstrumentedRecipe.of, gpu=gpu)) as recipe:
        contents, libraries = Contents.of(recipe), None
        main = Main(read, gpu) if contents.has_main else None
        # A program that builds is not refused for the sake of calls from Python.
        with suppress(BuildError) if main else nullcontext():
            library = Simulated(build_with_exports(recipe, contents, build_program))
            libraries = Libraries(library, read, contents, gpu)
    module = Module(libraries, contents)
    if main:
        vars(module)["main"] = main
    return module
