"""Reads nvcc's command line."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opbook.sim.compiler.pipeline import Compilation
from opbook.toolchain import BuildError

# Each option goes by its short name. These take a value.
_WITH_VALUE = {
    "o": "output-file",
    "odir": "output-directory",
    "I": "include-path",
    "isystem": "system-include",
    "include": "pre-include",
    "D": "define-macro",
    "U": "undefine-macro",
    "l": "library",
    "L": "library-path",
    "x": "x",
    "std": "std",
    "rdc": "relocatable-device-code",
    "ccbin": "compiler-bindir",
    "default-stream": "default-stream",
    "Xcompiler": "compiler-options",
    "Xlinker": "linker-options",
    "optf": "options-file",
    "run-args": "run-args",
    "MF": "dependency-output",
    "MT": "dependency-target-name",
}
# These shape a GPU's code or nvcc's own messages, and so change nothing here.
_IGNORED_WITH_VALUE = {
    "O": "optimize",
    "arch": "gpu-architecture",
    "code": "gpu-code",
    "gencode": "generate-code",
    "maxrregcount": "maxrregcount",
    "m": "machine",
    "t": "threads",
    "Werror": "Werror",
    "B": "B",  # the host compiler's, which conda's Python passes on
    "Xptxas": "ptxas-options",
    "Xnvlink": "nvlink-options",
    "Xfatbin": "fatbin-options",
    **{
        name: name
        for name in (
            *("ftz", "prec-div", "prec-sqrt", "fmad", "cudart", "cudadevrt", "dopt", "keep-dir"),
            *("Xcudafe", "diag-suppress", "diag-warn", "diag-error", "split-compile"),
            *("compress-mode", "static-global-template-stub"),
        )
    },
}
_SWITCHES = {
    "c": "compile",
    "dc": "device-c",
    "dw": "device-w",
    "dlink": "device-link",
    "link": "link",
    "lib": "lib",
    "shared": "shared",
    "run": "run",
    "E": "preprocess",
    "M": "generate-dependencies",
    "MM": "generate-nonsystem-dependencies",
    "MD": "generate-dependencies-with-compile",
    "MMD": "generate-nonsystem-dependencies-with-compile",
    "MP": "generate-dependency-targets",
    "g": "debug",
    "G": "device-debug",
    "V": "version",
    "h": "help",
    "v": "verbose",
    "arch-ls": "list-gpu-arch",
    "code-ls": "list-gpu-code",
    "forward-unknown-to-host-compiler": "forward-unknown-to-host-compiler",
}
_IGNORED_SWITCHES = {
    "lineinfo": "generate-line-info",
    "w": "disable-warnings",
    "res-usage": "resource-usage",
    "src-in-ptx": "source-in-ptx",
    "dlto": "dlink-time-opt",
    "pg": "profile",
    **{
        name: name
        for name in (
            *("use_fast_math", "restrict", "keep", "save-temps", "extra-device-vectorization"),
            *("extended-lambda", "expt-extended-lambda", "expt-relaxed-constexpr", "no-compress"),
            *("allow-unsupported-compiler", "forward-unknown-to-host-linker", "Wreorder"),
            *("Wno-deprecated-gpu-targets", "Wno-deprecated-declarations"),
        )
    },
}
_MAKES_GPU_CODE = ("ptx", "cubin", "fatbin", "optix-ir", "ltoir")
_LISTS = {"I", "isystem", "include", "D", "U", "l", "L", "Xlinker", "Xcompiler", "optf", "run-args"}
_JOINED = re.compile(r"-([IDUlL]|O(?=\d$)|m(?=64$)|t(?=\d+$))(.+)", re.DOTALL)


def _short_names(*tables: dict[str, str]) -> dict[str, str]:
    pairs = [pair for table in tables for pair in table.items()]
    return {spelling: short for short, long in pairs for spelling in (f"-{short}", f"--{long}")}


_TAKES_VALUE = _short_names(_WITH_VALUE, _IGNORED_WITH_VALUE)
_TAKES_NONE = _short_names(_SWITCHES, _IGNORED_SWITCHES)


@dataclass
class Options:
    inputs: list[Path] = field(default_factory=list)
    #: In their order, by their short names. A switch's value is empty.
    given: list[tuple[str, str]] = field(default_factory=list)
    #: For a library that Python imports. It returns a source's assembly, and is given the object's
    #: path and the flags that list its headers.
    compile_extension: Callable[[Compilation, Path, Sequence[str]], str] | None = None
    #: The model to build for, if not the one that is in use.
    gpu: str | None = None

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def all(self, name: str) -> list[str]:
        return [value for given, value in self.given if given == name]

    def last(self, name: str, otherwise: str = "") -> str:
        return [otherwise, *self.all(name)][-1]


def _items(name: str, value: str) -> Iterator[str]:
    if name not in _LISTS:
        yield value
        return
    if name in ("Xcompiler", "Xlinker"):  # nvcc hands these to a shell
        value = value.replace('"', "").replace("'", "")
    for item in filter(None, re.split(r"(?<!\\),", value)):
        item = item.replace("\\,", ",")
        yield from item.split() if name in ("Xcompiler", "Xlinker") else [item]


def _read(arguments: Iterator[str], options: Options) -> None:
    for argument in arguments:
        name, has_value, value = argument.partition("=")
        if not argument.startswith("-"):
            options.inputs += [Path(argument)] if argument else []
            continue
        if argument in _TAKES_NONE:
            short = _TAKES_NONE[argument]
        elif name in _TAKES_VALUE:
            short = _TAKES_VALUE[name]
            if not has_value and not (value := next(arguments, "")):
                raise BuildError(f"nvcc: `{argument}` needs a value.")
        elif argument.lstrip("-") in _MAKES_GPU_CODE:
            raise BuildError(f"nvcc: `{argument}`: the simulator lacks a way to make a GPU's code.")
        elif joined := _JOINED.fullmatch(argument):
            short, value = joined.groups()
        elif "forward-unknown-to-host-compiler" in options or argument in ("-pthread", "-fopenmp"):
            options.given.append(("Xcompiler", argument))
            continue
        else:
            raise BuildError(
                f"nvcc: the simulator lacks the option `{argument}`. Leave it out, or if it is the "
                "host compiler's, put -Xcompiler before it."
            )
        for item in _items(short, value):
            if short == "optf":
                _read(iter(shlex.split(Path(item).read_text())), options)
            else:
                options.given.append((short, item))


def parse(arguments: Sequence[str]) -> Options:
    before, after = (
        shlex.split(os.environ.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND")
    )
    _read(iter([*before, *arguments, *after]), options := Options())
    return options
