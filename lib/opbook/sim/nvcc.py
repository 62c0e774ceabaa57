"""The stand-in for nvcc, which builds programs for the simulator."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opbook.sim import models
from opbook.sim.compiler import pipeline
from opbook.sim.compiler.tables import Traits
from opbook.sim.nvcc_options import Options
from opbook.sim.toolkit import FAST_VARIABLE, engine_library
from opbook.toolchain import BuildError
from opbook.toolchain.tools import find_compiler, run_tool

# Build tools look for the end of the first line, and for the last.
_VERSION = """opbook's stand-in for nvcc: NVIDIA (R) Cuda compiler driver
It builds for a simulated GPU, {}.
Cuda compilation tools, release 12.8, V12.8.0"""
_CPP = (".cpp", ".cc", ".cxx", ".C")
_LINKED = re.compile(r".*\.(o|obj|a|dylib|so(\.\d+)*)")
_NVIDIAS = re.compile(
    r"cu(da|blas|dnn|rand|fft|sparse|solver|libos|pti)\w*|nv\w+(-ml)?|nccl|npp\w*"
)
# The simulator chooses how to optimize, and the warnings would be about its own rewriting.
_OVERRULED = re.compile(
    r"-O\w*|-W(?![lap],).*|-w|-pedantic.*|-fomit-frame-pointer|-flto.*|-g0|-f(no-)?sanitize.*"
)


def _is_nvidias(folder: str) -> bool:
    """Makefiles name the real toolkit's folders, whose headers must not be found."""
    names = ("cuda_runtime.h", "libcudart.so")
    return any(Path(folder, name).exists() for name in names)


class _Build:
    def __init__(self, options: Options, is_fast: bool, temporary: Path) -> None:
        self._options, self._is_fast, self._temporary = options, is_fast, temporary
        self._own_compiler = self._compiler = find_compiler()
        named = shutil.which(options.last("ccbin") or os.devnull)
        # `gcc` would link without the C++ library.
        if named and Path(named).name not in ("gcc", "cc", "clang"):
            self._compiler = find_compiler((named,))
        self._host_flags = [
            flag for flag in options.all("Xcompiler") if not _OVERRULED.fullmatch(flag)
        ]

    def _preprocessor_flags(self) -> list[str]:
        flags = []
        for name, value in self._options.given:
            if name in ("D", "U", "include") or (
                name in ("I", "isystem") and not _is_nvidias(value)
            ):
                flags += [f"-{name}", value]
        return flags

    def _compilation(self, source: Path) -> pipeline.Compilation:
        options, compiler = self._options, self._compiler
        year = re.sub(r"\D", "", options.last("std", "17"))
        flags = [f for f in compiler.flags if not f.startswith(("-std=", "-fvisibility="))]
        # The simulator's headers need C++17, which old code gets along with.
        flags += [f"-std=gnu++{year if year in ('20', '23') else '17'}", "-Wno-register"]
        flags += ["-Wno-c++11-narrowing" if compiler.is_clang else "-Wno-narrowing", "-pthread"]
        flags += pipeline.FAST if self._is_fast else pipeline.CHECKED
        flags += ["-fPIC" if "shared" in options else "-fPIE", *self._host_flags]
        flags += ["-g"] * ("g" in options or "G" in options)
        macro = "CUDA_API_PER_THREAD_DEFAULT_STREAM"
        is_per_thread = options.last("default-stream") == "per-thread"
        is_per_thread |= any(name.startswith(macro) for name in options.all("D"))
        is_cuda = options.last("x", source.suffix[1:]) == "cu"
        is_linked = options.last("rdc") == "true" or "dc" in options
        return pipeline.Compilation(
            compiler,
            source,
            Path.cwd(),
            tuple(flags),
            (*self._preprocessor_flags(), *["-D__CUDACC_RDC__"] * is_linked),
            Traits(
                is_cuda,
                self._is_fast,
                is_standalone=True,
                has_per_thread_streams=is_per_thread,
                is_extension=bool(options.compile_extension),
                capability=models.capability(options.gpu),
            ),
            is_linked=is_linked,
            gpu_flags=(
                *(f"-{name}" for name in ("use_fast_math", "G") if name in options),
                *(f"-maxrregcount={count}" for count in options.all("maxrregcount")),
            ),
        )

    def _dependency_flags(self, target: Path) -> list[str]:
        """The stand-ins for headers are gone after the build, so system headers are not listed."""
        options = self._options
        file = options.last("MF", str(target.with_suffix(".d")))
        return ["-MF", file, "-MT", options.last("MT", str(target)), *["-MP"] * ("MP" in options)]

    def compile(self, source: Path, target: Path) -> None:
        options, command = self._options, self._compiler.command
        listing = ["-MMD", *self._dependency_flags(target)] * ("MD" in options or "MMD" in options)
        if options.last("x", source.suffix[1:]) == "c":
            flags = ["-O2", "-fPIC", *self._host_flags, *self._preprocessor_flags(), *listing]
            flags += ["-isystem", str(pipeline.HEADERS)]
            run_tool([*command, *flags, "-x", "c", "-c", source, "-o", target])
            return
        if options.compile_extension:
            text = options.compile_extension(self._compilation(source), target, listing)
        else:
            text = self._compilation(source).to_assembly(*listing)
        with tempfile.NamedTemporaryFile(suffix=".s", dir=self._temporary) as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            run_tool([*command, "-c", file.name, "-o", target])

    def preprocess(self, source: Path) -> str:
        target = self._options.last("MT", f"{source.stem}.o")
        how = ["-E"] if "E" in self._options else ["-MM", "-MT", target]
        return self._compilation(source).run_preprocessor(*how)[0]

    def link(self, files: Sequence[Path], target: Path) -> None:
        options = self._options
        if "lib" in options:
            target.unlink(missing_ok=True)
            run_tool(["ar", "rcs", target, *files])
            return
        flags = [*self._host_flags, *["-shared"] * ("shared" in options)]
        flags += [f"-L{folder}" for folder in options.all("L") if not _is_nvidias(folder)]
        flags += [f"-l{name}" for name in options.all("l") if not _NVIDIAS.fullmatch(name)]
        flags += [part for flag in options.all("Xlinker") for part in ("-Xlinker", flag)]
        if sys.platform == "linux":  # the engine goes on pointing into a library's tables
            flags += ["-Wl,-z,nodelete"] * ("-shared" in flags)
        engine = engine_library(self._own_compiler)
        run_tool(
            [*self._compiler.command, *files, *flags, engine, "-pthread", "-ldl", "-o", target]
        )


def _sources(options: Options) -> list[Path]:
    for file in options.inputs:
        if not file.is_file():
            raise BuildError(f"nvcc: there is no file {file}.")
        if (
            "x" not in options
            and file.suffix not in (".cu", ".c", *_CPP)
            and not _LINKED.fullmatch(file.name)
        ):
            raise BuildError(
                f"nvcc: {file} is no source, object or library. For CUDA, add `-x cu`."
            )
    if not options.inputs:
        raise BuildError("nvcc: no input file is given.")
    return [file for file in options.inputs if not _LINKED.fullmatch(file.name)]


def build(options: Options, is_fast: bool) -> Path | None:
    """Do what the options say, and return the linked program, if they ask for one."""
    sources, named = _sources(options), options.last("o")
    folder = Path(options.last("odir", "."))
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        steps = _Build(options, is_fast, Path(temporary))
        if any(name in options for name in ("E", "M", "MM")):
            text = "".join(map(steps.preprocess, sources))
            if named := named or options.last("MF"):
                Path(named).write_text(text, errors="surrogateescape")
            else:
                print(text, end="")
        elif "dlink" in options:  # device code is linked along with the rest
            (empty := Path(temporary, "empty.c")).touch()
            steps.compile(empty, Path(named or folder / "a_dlink.o"))
        elif any(name in options for name in ("c", "dc", "dw")):
            if named and len(sources) > 1:
                raise BuildError("nvcc: with `-c` and `-o` there can be only one source.")
            targets = [Path(named or folder / f"{source.stem}.o") for source in sources]
            list(pool.map(steps.compile, sources, targets))
        else:
            objects = {s: Path(temporary, f"{n}_{s.stem}.o") for n, s in enumerate(sources)}
            list(pool.map(steps.compile, objects, objects.values()))
            target = Path(named or folder / ("a.a" if "lib" in options else "a.out"))
            steps.link([objects.get(file, file) for file in options.inputs], target)
            return target
    return None


def _describe_toolkit() -> str:
    """CMake learns from these lines of `nvcc -v` where the toolkit is, and how to link."""
    compiler = find_compiler()
    home = engine_library(compiler).parent
    libraries = f'"-L{home}/lib64"'
    lines = [f"TOP={home}", f"NVVMIR_LIBRARY_DIR={home}/nvvm/libdevice"]
    lines += [f'INCLUDES="-I{home}/include"', f"LIBRARIES={libraries}"]
    lines += [
        f"simulate -arch compute_{models.capability()}",
        f"{compiler.command[-1]} {libraries} -lcudart",
    ]
    return "\n".join(f"#$ {line}" for line in lines)


def main(options: Options) -> int:
    is_fast = os.environ.get(FAST_VARIABLE) == "1"
    if "v" in options:
        print(_describe_toolkit(), file=sys.stderr)
    if "V" in options or "h" in options:
        print(_VERSION.format("with no checks" if is_fast else "with checks"))
    elif "arch-ls" in options or "code-ls" in options:
        print(f"{'compute' if 'arch-ls' in options else 'sm'}_{models.capability()}")
    else:
        program = build(options, is_fast)
        if program and "run" in options:
            status = subprocess.call([program.absolute(), *options.all("run-args")])
            return status if status >= 0 else 128 - status
    return 0
