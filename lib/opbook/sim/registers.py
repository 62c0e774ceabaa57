"""A kernel's registers and spills, which only NVIDIA's ptxas knows."""

import functools
import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from opbook.sim import runtime, toolkit
from opbook.toolchain import BuildError
from opbook.toolchain.recipe import TORCH_HEADERS
from opbook.toolchain.tools import DEFAULT_CUDA_HOME, run_tool_with_remarks

_KERNEL = re.compile(
    r"Compiling entry function '(?P<symbol>\w+)'.*?(?P<spills>\d+) bytes spill stores"
    r".*?Used (?P<registers>\d+) registers",
    re.DOTALL,
)
_NVIDIAS_TYPES = {
    "Narrow<10>": "__half",
    "Pair<10>": "__half2",
    "Narrow<7>": "__nv_bfloat16",
    "Pair<7>": "__nv_bfloat162",
}


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int


def _real_nvcc() -> Path | None:
    named = (os.environ.get(name) for name in (toolkit.REAL_HOME_VARIABLE, "CUDA_HOME"))
    folders = [*(Path(home, "bin") for home in named if home), *map(Path, os.get_exec_path())]
    found = (folder / "nvcc" for folder in (*folders, DEFAULT_CUDA_HOME / "bin"))
    return next((f for f in found if f.is_file() and not toolkit.is_ours(f.parents[1])), None)


def _signature(symbol: str) -> str:
    """The simulator's symbols differ from nvcc's where they name a 16-bit float."""
    name = runtime.demangle(symbol)
    for ours, theirs in _NVIDIAS_TYPES.items():
        name = name.replace(f"opbook::sim::halves::{ours}", theirs)
    return name.replace(" ", "")


@functools.cache
def _usages(nvcc: Path, origin_json: str, capability: int) -> dict[str, Usage]:
    origin = json.loads(origin_json)
    source, folder = Path(origin["source"]), Path(origin["folder"])
    flags = [re.sub("^-iquote", "-I", flag).replace("=gnu++", "=c++") for flag in origin["flags"]]
    flags += [f"-I{source.parent}", "-isystem", str(TORCH_HEADERS), f"-arch=sm_{capability}"]
    flags += ["--extended-lambda", "--expt-relaxed-constexpr", "--resource-usage", "-cubin"]
    with tempfile.TemporaryDirectory() as temporary:
        for name, text in origin["texts"].items():
            Path(temporary, name).write_text(text, encoding="utf-8")
        files = ["-x", "cu", f"{temporary}/{source.name}", "-o", f"{temporary}/kernels.cubin"]
        report = run_tool_with_remarks([nvcc, *flags, *files], folder if folder.is_dir() else None)
    return {
        _signature(found["symbol"]): Usage(int(found["registers"]), int(found["spills"]))
        for found in _KERNEL.finditer("".join(report))
    }


def usage(origin: object, symbol: str, capability: int) -> Usage | str:
    """Return what ptxas says of the kernel, or else why that is unknown."""
    if not (nvcc := _real_nvcc()):
        return "nvcc is not installed"
    try:
        known = _usages(nvcc, json.dumps(origin), capability)
    except BuildError as error:
        lines = str(error).splitlines()
        return f"nvcc fails: {next((line for line in lines if 'error' in line), lines[0])}"
    return known.get(_signature(symbol), "nvcc gives the kernel another name")
