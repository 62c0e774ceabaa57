"""The simulator's own CUDA toolkit: a folder in the build cache that serves as `CUDA_HOME`.

It holds the engine, which is built on first use, under the name of CUDA's runtime library.
"""

import hashlib
import shlex
import sys
from pathlib import Path

from opbook.sim.compiler.pipeline import HEADERS
from opbook.toolchain import progress
from opbook.toolchain.cache import Entry
from opbook.toolchain.tools import Compiler, find_compiler, run_tool

_ENGINE = Path(__file__).parent / "engine"
_IMPORTED_FROM = Path(__file__).parents[2]
# The engine follows frame pointers out of its own functions too.
_FLAGS = ["-O2", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", "-fno-strict-aliasing"]
_FLAGS += ["-fPIC", "-pthread", "-fno-plt", f"-I{HEADERS}"]
#: Makefiles link these, and each is the engine here.
_LIBRARIES = ("cudart", "cudart_static", "cudadevrt", "cuda", "nvToolsExt")


def _key(compiler: Compiler) -> str:
    digest = hashlib.sha256(repr((compiler, sys.executable, _IMPORTED_FROM)).encode())
    sources = [*_ENGINE.rglob("*.h"), *_ENGINE.glob("*.cpp"), *HEADERS.rglob("*.h"), Path(__file__)]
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


def _build(compiler: Compiler, library: Path, workshop: Path) -> Path:
    command = [*compiler.command, *compiler.flags, *_FLAGS]
    # Programs then find it by its full path, with no setting.
    naming = "-install_name" if sys.platform == "darwin" else "-soname"
    run_tool([*command, "-g", "-c", _ENGINE / "builtins.cpp", "-o", "builtins.o"], cwd=workshop)
    sources = [f"{_ENGINE}/runtime.cpp", "builtins.o", "-Xlinker", naming, "-Xlinker", str(library)]
    run_tool([*command, "-shared", *sources, "-ldl", "-o", "engine.so"], cwd=workshop)

    home = library.parent
    (home / "include").symlink_to(HEADERS)
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    for name in _LIBRARIES:
        (home / "lib64" / f"lib{name}.so").symlink_to(Path("..", library.name))
    for name in ("nvcc", "report"):
        _write_command(home / "bin", name)
    return workshop / "engine.so"


def engine_library(compiler: Compiler | None = None) -> Path:
    """Return the engine's path. Its folder is the toolkit."""
    chosen = compiler or find_compiler()
    entry = Entry(f"simulator-{_key(chosen)}")
    with entry.in_use():
        if not entry.is_whole():
            with progress.building("simulator"):
                entry.fill(lambda workshop: _build(chosen, entry.library, workshop))
    return entry.library
