"""What the stand-in for nvcc does more, for a command that names torch's headers."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from opbook.device import precompiled, renaming
from opbook.device.building import HEADERS
from opbook.sim.compiler.pipeline import Compilation
from opbook.sim.nvcc_options import Options
from opbook.toolchain import BuildError

#: One file from each of the folders whose code is not the user's.
_TORCH_MARK = "torch/extension.h"
_SYSTEM_MARKS = (_TORCH_MARK, "torch/all.h", "Python.h")

#: Versions of torch/extension.h with only what most files need. They compile thrice as fast.
_LEAN = Path(__file__).parent / "lean"
_BINDS = re.compile(rb"PYBIND11|pybind11|\bpy::|\bPy[A-Z_]")
_NEEDS_ALL = re.compile(rb"torch::(nn|autograd|python|optim|jit|fft|special|data)\b")


def _holds(folder: str, *marks: str) -> bool:
    return any(Path(folder, mark).exists() for mark in marks)


def _with_lean_header(compilation: Compilation, binds: bool) -> Compilation:
    flags = ("-isystem", str(_LEAN / ("binding" if binds else "kernels")))
    return replace(compilation, preprocessor_flags=(*flags, *compilation.preprocessor_flags))


def _to_assembly(compilation: Compilation, target: Path, listing: Sequence[str]) -> str:
    compile_anew = partial(_compile, compilation, listing)
    if compilation.traits.is_cuda:
        return compile_anew()
    return renaming.to_assembly(compilation, target, listing, compile_anew)


def _compile(compilation: Compilation, listing: Sequence[str]) -> str:
    source = compilation.folder / compilation.source
    header, text = precompiled.heavy_header(source), source.read_bytes()
    if header == _TORCH_MARK and not _NEEDS_ALL.search(text):
        with suppress(BuildError):  # torch's own header then has the last word
            if _BINDS.search(text):
                lean = precompiled.with_prelude(_with_lean_header(compilation, True), header)
            else:
                lean = precompiled.with_prelude(compilation, "torch/types.h")
                lean = _with_lean_header(lean, False)
            return lean.to_assembly(*listing)
    if not compilation.traits.is_cuda:
        return compilation.to_assembly(*listing)
    compilation = precompiled.with_prelude(compilation, header)
    try:
        return compilation.to_assembly(*listing)
    except BuildError as error:
        if not re.search(r"error: .*THCudaCheck", str(error)):
            raise
    # Of all that torch has dropped, this name alone keeps many an old extension from building.
    print(
        f"{compilation.source}: warning: torch has had no THCudaCheck since 1.11, so nvcc would "
        "refuse this. It is taken for C10_CUDA_CHECK.",
        file=sys.stderr,
    )
    flags = (*compilation.preprocessor_flags, "-D", "THCudaCheck=C10_CUDA_CHECK")
    return replace(compilation, preprocessor_flags=flags).to_assembly(*listing)


def adapt(options: Options) -> None:
    if not any(_holds(folder, _TORCH_MARK) for folder in options.all("I") + options.all("isystem")):
        return
    # A fault inside torch's headers is then given the line of the extension that led there.
    options.given = [
        ("isystem" if name == "I" and _holds(value, *_SYSTEM_MARKS) else name, value)
        for name, value in options.given
        if name != "g"  # Python's own flags have it, and with torch's types it takes twice as long
    ]
    options.given.append(("isystem", str(HEADERS)))
    options.compile_extension = _to_assembly
