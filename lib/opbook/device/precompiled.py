"""Precompiles torch's headers, so that after an edit only the kernel itself is compiled."""

import hashlib
import itertools
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from opbook.sim.compiler.pipeline import Compilation
from opbook.sim.toolkit import engine_library
from opbook.toolchain.cache import Entry, cache_root

#: One takes 0.4 to 0.9 GB. The latest is kept whatever its size.
MAX_BYTES, MAX_IDLE_DAYS = 3 * 10**9, 30

#: Each includes those after it.
_HEAVY = ("torch/torch.h", "torch/extension.h", "torch/all.h", "torch/types.h", "ATen/ATen.h")
# No kernel is in these, so they need no translation, but for the markers on their functions.
_CUDA_PRELUDE = """#include <cuda_runtime.h>
#undef __host__
#undef __device__
#define __host__
#define __device__
#include <{}>
#undef __host__
#undef __device__
#define __host__ __host__
#define __device__ __device__
"""
_NO_CODE = re.compile(
    r"//[^\n]*|/\*.*?\*/|#\s*pragma\s+once|#line [^\n]*|#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b",
    re.DOTALL,
)
_INCLUDE = re.compile(r'#\s*include\s*([<"])([^>"]+)[>"]')
#: Macros that torch's headers read. gcc sees for itself if another one would have mattered.
_READ_BY_TORCH = re.compile(r"_|NDEBUG|Py|PYBIND11|C10_|AT_|USE_|TORCH_(?!EXTENSION_NAME)")


def _first_includes(file: Path, depth: int = 0) -> Iterator[str | None]:
    """Yield the headers that it includes, and None for any line that could change their meaning."""
    for line in _NO_CODE.sub(
        "", file.read_text(encoding="utf-8-sig", errors="replace")
    ).splitlines():
        found = _INCLUDE.match(line.strip())
        if found and (found[1] == "<" or found[2] in _HEAVY):
            yield found[2]
        elif found and depth < 4 and (own := file.parent / found[2]).is_file():
            yield from _first_includes(own, depth + 1)
        elif line.strip():
            yield None


def heavy_header(source: Path) -> str | None:
    """Return the largest of torch's headers that the source starts with."""
    first = set(itertools.takewhile(bool, _first_includes(source)))
    return next((header for header in _HEAVY if header in first), None)


def _flags_of_torch(flags: tuple[str, ...]) -> Iterator[str]:
    """Leave out what is the extension's own, so that all extensions can share one header."""
    pairs = dict.fromkeys(zip(flags[::2], flags[1::2], strict=False))
    macros = [pair for pair in pairs if pair[0] in ("-D", "-U") and _READ_BY_TORCH.match(pair[1])]
    # `load` and setuptools give them in different orders.
    macros.sort(key=lambda pair: pair[1].partition("=")[0])
    for pair in [*macros, *(pair for pair in pairs if pair[0] == "-isystem")]:
        yield from pair


def _clear_out(root: Path) -> None:
    files = sorted(root.glob("*/*.gch"), key=lambda file: -file.parent.stat().st_mtime)
    total = 0
    for number, file in enumerate(files):
        total += file.stat().st_size
        idle_days = (time.time() - file.parent.stat().st_mtime) / (24 * 3600)
        if number and (total > MAX_BYTES or idle_days > MAX_IDLE_DAYS):
            shutil.rmtree(file.parent, ignore_errors=True)


def with_prelude(compilation: Compilation, header: str | None) -> Compilation:
    """Return it with this header of torch's before the source."""
    if not header or "-include" in compilation.preprocessor_flags:
        return compilation
    shared = replace(
        compilation, preprocessor_flags=(*_flags_of_torch(compilation.preprocessor_flags),)
    )
    folders = [Path(flag) for flag in shared.preprocessor_flags if Path(flag).is_dir()]
    installed = [path.stat().st_mtime for f in folders if (path := f / header).exists()]
    facts = (engine_library(), shared.compiler, shared.flags, shared.preprocessor_flags, installed)
    text = (_CUDA_PRELUDE if compilation.traits.is_cuda else "#include <{}>\n").format(header)
    root = cache_root() / "precompiled"
    prelude = root / hashlib.sha256(repr((facts, text)).encode()).hexdigest()[:20] / "prelude.h"
    with Entry.in_use():
        root.mkdir(exist_ok=True)
        with FileLock(f"{prelude.parent}.lock"):
            is_first_use = not prelude.parent.exists()
            prelude.parent.mkdir(exist_ok=True)
            if is_first_use and not compilation.traits.is_cuda:
                return compilation  # a binding is seldom edited, so one alone would not gain
            prelude.parent.touch()
            if not prelude.exists():
                unfinished = prelude.with_name("unfinished.h")
                unfinished.write_text(text)
                shared.precompile(unfinished, prelude.with_suffix(".h.gch"))
                unfinished.replace(prelude)
        with FileLock(root / "lock"):
            _clear_out(root)
    return replace(compilation, prelude=prelude)
