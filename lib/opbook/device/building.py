"""Builds the device's library, once for each release of torch."""

import hashlib
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opbook.sim.compiler.pipeline import HEADERS as SIMULATOR_HEADERS
from opbook.sim.toolkit import engine_library, name_flags
from opbook.toolchain import progress
from opbook.toolchain.cache import Entry
from opbook.toolchain.tools import Compiler, find_compiler, run_tool

HEADERS = Path(__file__).parent / "include"
_NATIVE = Path(__file__).parent / "native"
#: Extensions link these, and each is the device's library here.
_LIBRARIES = ("c10_cuda", "torch_cuda")
_FLAGS = ["-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-pthread", "-fvisibility=hidden", "-w"]
_FLAGS += ["-fvisibility-inlines-hidden", "-fno-omit-frame-pointer", "-DAT_PER_OPERATOR_HEADERS"]


def _lacking_overrides(torch_folder: Path) -> str:
    """Return an override that raises, for each pure function of torch's `CUDAAllocator`."""
    header = (torch_folder / "include/c10/cuda/CUDACachingAllocator.h").read_text()
    code = re.sub(r"//.*|/\*.*?\*/", "", header[header.index("class CUDAAllocator :") :])
    return "".join(
        f'{signature} override {{ opbook::device::lacks("the allocator\'s `{name}`"); }}\n'
        for signature, name in re.findall(r"virtual ([^;{(]*?(\w+)\([^;]*?)\s*=\s*0;", code)
    )


def _build(compiler: Compiler, torch_folder: Path, library: Path, build_dir: Path) -> Path:
    (build_dir / "lacking.inc").write_text(_lacking_overrides(torch_folder))
    folders = (build_dir, torch_folder / "include", HEADERS, SIMULATOR_HEADERS)
    command = [*compiler.command, *_FLAGS, *(f"-I{folder}" for folder in folders)]
    sources = sorted(_NATIVE.glob("*.cpp"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: run_tool([*command, "-c", source], cwd=build_dir), sources))
    linked = [*(f"{source.stem}.o" for source in sources), str(engine_library(compiler))]
    linked += [f"-L{torch_folder}/lib", "-Xlinker", "-rpath", "-Xlinker", f"{torch_folder}/lib"]
    linked += ["-ltorch_cpu", "-lc10", *name_flags(library)]
    run_tool([*command, "-shared", *linked, "-o", "device.so"], cwd=build_dir)
    for name in _LIBRARIES:
        library.with_name(f"lib{name}.so").symlink_to(library.name)
    return build_dir / "device.so"


def device_library(torch_folder: Path, torch_version: str) -> Path:
    """Return the library's path. Its folder is where the linker is to look for torch's CUDA."""
    compiler = find_compiler()
    facts = (engine_library(compiler), torch_folder, torch_version, sys.platform)
    digest = hashlib.sha256(repr(facts).encode())
    for file in sorted([*_NATIVE.iterdir(), *HEADERS.rglob("*.h"), Path(__file__)]):
        digest.update(file.read_bytes())
    entry = Entry(f"device-{digest.hexdigest()[:20]}")
    with entry.in_use():
        if not entry.is_whole():
            with progress.building("the cuda device"):
                entry.fill(
                    lambda build_dir: _build(compiler, torch_folder, entry.library, build_dir)
                )
    return entry.library
