"""Builds a source so that the runtime sees its every access, with the host's own compiler."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opbook.sim import runtime
from opbook.sim.assembly import instrument
from opbook.sim.program import Program
from opbook.sim.translate import translate
from opbook.sim.unsupported import explain_missing_header
from opbook.toolchain import BuildError, Recipe, build_library
from opbook.toolchain.recipe import TORCH_HEADERS
from opbook.toolchain.tools import Compiler, find_compiler, run_tool

_HERE = Path(__file__).parent

# An optimizer would merge, split and delete accesses, and remove endless loops.
_UNOPTIMIZED = ["-O0", "-fPIC", "-U_FORTIFY_SOURCE", "-ffp-contract=off", "-D_GLIBCXX_ASSERTIONS"]
_FOR_THE_RUNTIME = [
    "-g1",
    "-fasynchronous-unwind-tables",
    "-fno-omit-frame-pointer",
    *(f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset", "printf", "malloc")),
]
# ThreadSanitizer's pass calls a hook before each access, and none of its runtime is used. gcc's
# misses a struct that is passed by value, so there AddressSanitizer's pass supplies the reads. It
# cannot supply the writes, because it skips the one in `*y += v`.
_GCC_HOOKS = [
    "-fsanitize=kernel-address,alignment,bounds-strict,integer-divide-by-zero",
    "-fenable-tree-tsan0",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=asan-instrumentation-with-call-threshold=0",
    *(f"--param=asan-{part}=0" for part in ("stack", "globals", "instrument-writes", "memintrin")),
    "-fstack-clash-protection",
]
_CLANG_HOOKS = [
    "-fsanitize=thread,alignment,array-bounds,integer-divide-by-zero",
    *("-mllvm", "-tsan-instrument-read-before-write"),
    *("-mllvm", "-tsan-instrument-func-entry-exit=0"),
    "-fstack-clash-protection",
    "-Wno-unused-command-line-argument",
]
_STRICT_ARRAYS = "-fstrict-flex-arrays=3"


def _hook_flags(compiler: Compiler, is_cuda: bool) -> list[str]:
    flags = [*_FOR_THE_RUNTIME, *(_CLANG_HOOKS if compiler.is_clang else _GCC_HOOKS)]
    steps = "bb,trace-pc,no-prune" if compiler.is_clang else "trace-pc"
    flags.append(f"-fsanitize-coverage={steps}")
    if is_cuda:
        flags.append("-fno-threadsafe-statics")
    # From version 16 on, clang does not otherwise check an array that ends a struct.
    if compiler.is_clang and compiler.accepts(_STRICT_ARRAYS):
        flags.append(_STRICT_ARRAYS)
    if compiler.is_clang or compiler.gnu_major >= 12:
        flags.append("-ftrivial-auto-var-init=pattern")  # so `float sum;` is never 0 by luck
    return flags


@dataclass(frozen=True)
class InstrumentedRecipe(Recipe):
    """A `.cu` file for the simulator, or a `.cpp` file for its bounds checks."""

    #: The file whose lines faults are given in, if `source` only includes it.
    main: str = ""

    @classmethod
    def of(cls, source: Path, include_dirs: Sequence[Path] = ()) -> "InstrumentedRecipe":
        compiler = find_compiler()
        return cls(
            source.absolute(),
            tuple(folder.absolute() for folder in include_dirs),
            (*compiler.flags, *_UNOPTIMIZED),
            compiler,
            nvcc=None,
            system_dir=runtime.HEADERS if source.suffix == ".cu" else TORCH_HEADERS,
            link_flags=(),  # the hooks are in the runtime, and are found on loading
            main=source.name,
        )

    @property
    def is_cuda(self) -> bool:
        return self.source.suffix == ".cu"

    def run_compiler(self, *options: str) -> str:
        if self.is_cuda:
            options = (*options, "-include", "cuda_runtime.h", "-x", "c++")
        # Or gcc marks part of a line as a system header's, where it uses a macro such as NULL.
        whole_lines = [] if self.compiler.is_clang else ["-ftrack-macro-expansion=0"]
        try:
            return super().run_compiler(*whole_lines, *options)
        except BuildError as error:
            raise explain_missing_header(error) from None

    def _compile(self, *options: str) -> tuple[str, str]:
        """Return the C++ that the source becomes, and the compiler's output for it."""
        text = self.run_compiler("-E")
        text = translate(text) if self.is_cuda else text
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "source.ii"
            copy.write_text(text, encoding="utf-8", errors="surrogateescape")
            command = [*self.compiler.command, *self.flags, *options, str(copy)]
            try:
                return text, run_tool(command, cwd=self.source.parent)
            except BuildError as error:
                raise BuildError(re.sub(r".*enable pass.*\n?", "", str(error))) from None

    def check_syntax(self) -> None:
        self._compile("-fsyntax-only", "-w")

    def file_to_load(self, workshop: Path) -> Path:
        text, assembly = self._compile(*_hook_flags(self.compiler, self.is_cuda), "-S", "-o", "-")
        edited = instrument(assembly, text, self.source, self.source.with_name(self.main))
        file = workshop / f"{self.source.stem}.s"
        file.write_text(edited, encoding="utf-8", errors="surrogateescape")
        return file

    def key(self) -> str:
        makers = [_HERE / name for name in ("building.py", "translate.py", "assembly.py")]
        digest = hashlib.sha256(f"{super().key()} {self.main}".encode())
        for file in [*makers, *sorted(runtime.HEADERS.rglob("*.h"))]:
            digest.update(file.read_bytes())
        return digest.hexdigest()[:20]


def build_program(name: str, recipe: InstrumentedRecipe) -> Program:
    """Build `recipe`, unless it is cached, and load it into the runtime."""
    runtime.load()
    try:
        return Program(build_library(name, recipe)._name)
    except BuildError as error:
        if missing := re.search(r"undefined symbol: (\w+)", str(error)):
            name = runtime.demangle(missing[1])
            raise BuildError(f"`{name}` is declared, but never defined.") from None
        raise
