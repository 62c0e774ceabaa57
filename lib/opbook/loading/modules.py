"""The two loaders, and the module that they return."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opbook.loading.functions import Function, Kernel
from opbook.loading.libraries import Libraries, Simulated
from opbook.loading.native import INTERRUPTIBLE, Fast
from opbook.loading.signatures import Definition
from opbook.loading.sources import PRIVATE, Contents, Source, build_with_exports
from opbook.sim import InstrumentedRecipe, build_program
from opbook.toolchain import Recipe, build_library


class Module:
    """The functions and kernels of one source, as attributes."""

    def __init__(self, libraries: Libraries, definitions: Sequence[Definition]) -> None:
        for definition in definitions:
            export = Kernel if definition.is_kernel else Function
            vars(self)[definition.name] = export(libraries, definition)

    def __repr__(self) -> str:
        return f"<module: {', '.join(map(repr, vars(self).values()))}>"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the source exports no `{name}`, only: {', '.join(vars(self))}. {PRIVATE}"
        )


def _simulated(source: Source) -> tuple[Simulated, Contents]:
    with source.recipe(InstrumentedRecipe.of) as recipe:
        contents = Contents.of(recipe)
        return Simulated(build_with_exports(recipe, contents, build_program)), contents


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
        library, contents = _simulated(read)
        return Module(Libraries(library), contents.definitions)
    # An optimizer may otherwise drop an endless loop, and run on into whatever code comes next.
    with read.recipe(partial(Recipe.for_source, host_flags=["-fno-finite-loops"])) as recipe:
        contents = Contents.of(recipe)
        linked = replace(recipe, linked_sources=(INTERRUPTIBLE,))
        built = build_with_exports(linked, contents, build_library)
    return Module(Libraries(Fast(built._name, contents.prints)), contents.definitions)


def load_cuda(source: str | Path, include_dirs: Sequence[str | Path] = ()) -> Module:
    """Compile CUDA text, or the file at a `Path`, and return its kernels and host functions.

    Arguments pass as for `load_cpp`. With CPU tensors a call is simulated, and a fault raises
    `KernelFault`. With CUDA tensors it runs on the GPU, after nvcc has built the same text.

    >>> import torch
    >>> module = load_cuda("__global__ void number(int* y) { y[threadIdx.x] = threadIdx.x; }")
    >>> y = torch.empty(4, dtype=torch.int32)
    >>> module.number[1, 4](y)
    >>> y.tolist()
    [0, 1, 2, 3]
    """
    read = Source.read(source, include_dirs, ".cu")
    library, contents = _simulated(read)
    return Module(Libraries(library, read, contents), contents.definitions)
