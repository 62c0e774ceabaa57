"""What the stand-in for nvcc does more, for a command that names torch's headers."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opbook.device import precompiled, renaming
from opbook.device.building import HEADERS
from opbook.sim.compiler.pipeline import Compilation
from opbook.sim.nvcc_options import Options
from opbook.toolchain import BuildError

#: One file from each of the folders whose code is not the user's.
_TORCH_MARK = "torch/extension.h"
_SYSTEM_MARKS = (_TORCH_MARK, "torch/all.h", "Python.h")


def _holds(folder: str, *marks: str) -> bool:
    return any(Path(folder, mark).exists() for mark in marks)


def _to_assembly(compilation: Compilation, target: Path, listing: Sequence[str]) -> str:
    if not compilation.traits.is_cuda:
        return renaming.to_assembly(compilation, target, listing)
    compilation = precompiled.with_prelude(compilation)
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
