"""Finds the compiler, ninja and nvcc.

Nothing here remembers a failure, so a tool that is installed meanwhile is found on the next try.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opbook.toolchain.errors import BuildError

INSTALL_COMPILER = (
    "run `xcode-select --install`"
    if sys.platform == "darwin"
    else "install g++ or clang (on Debian and Ubuntu: `sudo apt install g++`)"
)
DEFAULT_CUDA_HOME = Path("/usr/local/cuda")


def run_tool_with_remarks(
    command: Sequence[str | Path], cwd: Path | None = None
) -> tuple[str, str]:
    """Return the tool's stdout and its stderr, or raise `BuildError` with its complaint."""
    # Its messages are read, so they must be in English.
    english = {**os.environ, "LANGUAGE": "en"}
    try:
        done = subprocess.run(
            command, cwd=cwd, env=english, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise BuildError(f"Could not run {command[0]}: {error.strerror}.") from None
    remarks = done.stderr.decode(errors="replace")
    if done.returncode != 0:
        message = (remarks or done.stdout.decode(errors="replace")).strip()
        raise BuildError(message or f"{command[0]} failed with status {done.returncode}.")
    return done.stdout.decode(errors="surrogateescape"), remarks


def run_tool(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """Return what the tool prints, or raise `BuildError` with its complaint."""
    return run_tool_with_remarks(command, cwd)[0]


def _which(program: str) -> str | None:
    # A Jupyter kernel often runs from an environment that was never activated.
    folders = [os.environ.get("PATH", ""), sysconfig.get_path("scripts")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    return str(Path(found).absolute()) if found else None


@dataclass(frozen=True)
class Compiler:
    """The host's C++ compiler."""

    command: tuple[str, ...]
    version: str
    flags: tuple[str, ...]
    #: A digest of the predefined macros under `flags`. They list the CPU's features.
    target: str
    is_clang: bool
    gnu_major: int

    def accepts(self, flag: str) -> bool:
        try:
            run_tool([*self.command, flag, "-x", "c++", "-E", os.devnull])
        except BuildError:
            return False
        return True


def _compiler_command() -> tuple[str, ...]:
    if wanted := os.environ.get("CXX", "").strip():
        # CXX is a path, which may hold spaces, or a command line such as "ccache g++".
        program, *arguments = [wanted] if _which(wanted) else shlex.split(wanted)
        if found := _which(program):
            return (found, *arguments)
        raise BuildError(f"CXX names {wanted!r}, which was not found: correct it or unset it.")
    for program in ("c++", "g++", "clang++"):
        if found := _which(program):
            return (found,)
    raise BuildError(f"No C++ compiler was found: {INSTALL_COMPILER}.")


def find_compiler(named: tuple[str, ...] = ()) -> Compiler:
    """Return this compiler, or the one that `CXX` names, or the system's, tuned for this CPU."""
    command = named or _compiler_command()
    version = run_tool([*command, "--version"]).partition("\n")[0]
    extra = shlex.split(os.environ.get("OPBOOK_CXXFLAGS", ""))

    def tuned(*tuning: str) -> Compiler:
        # Hidden symbols keep an edited cell's functions apart from those of its earlier builds.
        flags = ("-std=c++20", "-O3", "-fvisibility=hidden", "-Wno-psabi", *tuning, *extra)
        macros = run_tool([*command, *flags, "-x", "c++", "-dM", "-E", os.devnull])
        target = hashlib.sha256("\n".join(sorted(macros.splitlines())).encode()).hexdigest()
        gnu = re.search(r"__GNUC__ (\d+)", macros)
        return Compiler(
            command, version, flags, target, "__clang__" in macros, int(gnu[1]) if gnu else 0
        )

    # Some compilers for Arm know only the second spelling, and cross compilers neither.
    for tuning in ("-march=native", "-mcpu=native"):
        try:
            return tuned(tuning)
        except BuildError:
            continue
    return tuned()


def find_ninja() -> Path:
    """Return the build tool that `cpp_extension.load` drives."""
    if found := _which("ninja"):
        return Path(found)
    raise BuildError("ninja was not found: run `pip install ninja`.")


@dataclass(frozen=True)
class Nvcc:
    """NVIDIA's compiler, in its toolkit folder."""

    home: Path
    version: str
    #: Compute capabilities that it can compile for, such as 75 and 90.
    architectures: tuple[int, ...]
    #: All that it says of itself, which tells its builds apart in the cache.
    description: str = ""

    @property
    def path(self) -> Path:
        return self.home / "bin" / "nvcc"

    def flags_for(self, capabilities: Sequence[int]) -> list[str]:
        """Return the flags that compile for these GPUs, or say which toolkit they need."""
        for capability in capabilities:
            if capability not in self.architectures:
                age = "a newer" if capability > max(self.architectures) else "another"
                raise BuildError(
                    f"nvcc {self.version} cannot compile for this GPU (sm_{capability}): "
                    f"install {age} CUDA toolkit and point CUDA_HOME at it."
                )
        return [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in sorted(set(capabilities))]


def find_nvcc() -> Nvcc:
    """Return the nvcc under `CUDA_HOME`, on `PATH`, or in the toolkit's usual folder."""
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        homes = [Path(named)]
    else:
        found = _which("nvcc")
        homes = [Path(found).resolve().parents[1]] if found else []
        homes.append(DEFAULT_CUDA_HOME)
    homes = [home for home in homes if (home / "bin" / "nvcc").is_file()]
    if not homes:
        where = f" under {named}" if named else ""
        raise BuildError(
            f"nvcc was not found{where}: install the CUDA toolkit and point CUDA_HOME at it."
        )
    # The nvcc on PATH may be a forwarding script, far from the toolkit's headers.
    home = next((h for h in homes if (h / "include" / "cuda_runtime.h").exists()), homes[0])
    nvcc = home / "bin" / "nvcc"
    description = run_tool([nvcc, "--version"])
    release = re.search(r"V(\d[\d.]*)", description)
    architectures = re.findall(r"compute_(\d+)", run_tool([nvcc, "--list-gpu-arch"]))
    version = release[1] if release else "unknown"
    return Nvcc(home, version, tuple(map(int, architectures)), description)


def find_sanitizer() -> Path:
    """Return compute-sanitizer, which comes with the CUDA toolkit."""
    found = Path(_which("compute-sanitizer") or find_nvcc().home / "bin" / "compute-sanitizer")
    if not found.is_file():
        raise BuildError("compute-sanitizer was not found: install the whole CUDA toolkit.")
    return found
