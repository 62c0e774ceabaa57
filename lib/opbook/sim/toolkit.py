"""The simulator's own CUDA toolkit: a folder in the build cache that serves as `CUDA_HOME`.

It holds the engine, which is built on first use, under the name of CUDA's runtime library.
"""

import hashlib
import os
import shlex
import sys
from pathlib import Path

from opbook.sim import models
from opbook.sim.compiler.pipeline import HEADERS, header_files
from opbook.toolchain import progress
from opbook.toolchain.cache import Entry
from opbook.toolchain.tools import Compiler, find_compiler, run_tool

MAX_GPUS = 16
#: The number of devices, and 1 or 0 for whether nvcc leaves out the checks.
GPUS_VARIABLE, FAST_VARIABLE = "OPBOOK_GPUS", "OPBOOK_FAST"
#: Keeps `CUDA_HOME` as it was, for a profile's ptxas.
REAL_HOME_VARIABLE = "OPBOOK_REAL_CUDA_HOME"

_ENGINE = Path(__file__).parent / "engine"
_IMPORTED_FROM = Path(__file__).parents[2]
# The engine follows frame pointers out of its own functions too.
_FLAGS = ["-O2", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", "-fno-strict-aliasing"]
_FLAGS += ["-fPIC", "-pthread", "-fno-plt", f"-I{HEADERS}"]
#: Makefiles link these, and each is the engine here.
_LIBRARIES = (
    "cudart",
    "cudart_static",
    "cudadevrt",
    "cuda",
    "nvToolsExt",
    "cublas",
    "cublasLt",
    "curand",
)


def _key(compiler: Compiler) -> str:
    digest = hashlib.sha256(repr((compiler, sys.executable, _IMPORTED_FROM)).encode())
    sources = [*_ENGINE.rglob("*.h"), *_ENGINE.glob("*.cpp"), *header_files(), Path(__file__)]
    # Build tools know nvcc by its path, which must change when its objects would.
    sources += Path(__file__).with_name("compiler").rglob("*.py")
    for file in sorted(sources):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


def _write_command(folder: Path, name: str) -> None:
    """The script runs this Python and this opbook, whatever its caller's environment holds."""
    path = f'{shlex.quote(str(_IMPORTED_FROM))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
    python = shlex.quote(sys.executable)
    (folder / name).write_text(
        f'#!/bin/sh\nPYTHONPATH={path} exec {python} -P -m opbook {name} "$@"\n'
    )
    (folder / name).chmod(0o755)


def name_flags(library: Path) -> list[str]:
    """Return the linker's flags that make programs find it by its full path, with no setting."""
    naming = "-install_name" if sys.platform == "darwin" else "-soname"
    return ["-Xlinker", naming, "-Xlinker", str(library)]


def _build(compiler: Compiler, library: Path, build_dir: Path) -> Path:
    command = [*compiler.command, *compiler.flags, *_FLAGS]
    run_tool([*command, "-g", "-c", _ENGINE / "builtins.cpp", "-o", "builtins.o"], cwd=build_dir)
    sources = [f"{_ENGINE}/runtime.cpp", "builtins.o", *name_flags(library)]
    run_tool([*command, "-shared", *sources, "-ldl", "-o", "engine.so"], cwd=build_dir)

    home = library.parent
    (home / "include").symlink_to(HEADERS)
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    for name in _LIBRARIES:
        (home / "lib64" / f"lib{name}.so").symlink_to(Path("..", library.name))
    for name in ("nvcc", "report"):
        _write_command(home / "bin", name)
    return build_dir / "engine.so"


def engine_library(compiler: Compiler | None = None) -> Path:
    """Return the engine's path. Its folder is the toolkit."""
    chosen = compiler or find_compiler()
    entry = Entry(f"simulator-{_key(chosen)}")
    with entry.in_use():
        if not entry.is_whole():
            with progress.building("simulator"):
                entry.fill(lambda build_dir: _build(chosen, entry.library, build_dir))
    return entry.library


def is_ours(home: Path) -> bool:
    return (home / "bin" / "report").exists()


def prepended(folder: Path, variable: str) -> str:
    """Return this variable's list of folders, with `folder` first."""
    others = [
        part for part in os.environ.get(variable, "").split(os.pathsep) if part != str(folder)
    ]
    return os.pathsep.join([str(folder), *filter(None, others)])


def environment(gpus: int, is_fast: bool, model: str | None = None) -> dict[str, str]:
    """Return the settings with which build tools take this toolkit for CUDA's."""
    home = engine_library().parent
    settings = {GPUS_VARIABLE: str(gpus), FAST_VARIABLE: f"{is_fast:d}"}
    settings |= {models.VARIABLE: model} if model else {}
    if (real := os.environ.get("CUDA_HOME")) and not is_ours(Path(real)):
        settings[REAL_HOME_VARIABLE] = real
    settings |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), str(home))
    settings["CUDACXX"] = str(home / "bin" / "nvcc")
    # The last two let a Makefile's own g++ find CUDA's headers and library.
    folders = {"PATH": "bin", "CPLUS_INCLUDE_PATH": "include", "LIBRARY_PATH": "lib64"}
    return settings | {name: prepended(home / folder, name) for name, folder in folders.items()}
