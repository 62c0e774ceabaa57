"""From a source to assembly: preprocess, translate, compile with hooks, and edit."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opbook.sim.compiler import architectures, nvcc_rules, tables, unsupported, widths
from opbook.sim.compiler.assembly import (
    CHECKING_HOOKS,
    FAST_HOOKS,
    GCC_READS,
    STEP,
    Assembly,
    resolved,
)
from opbook.sim.compiler.translate import Translation, translate, translate_host_code
from opbook.toolchain import BuildError
from opbook.toolchain.preprocessed import stretches
from opbook.toolchain.tools import Compiler, run_tool, run_tool_with_remarks

HEADERS = Path(__file__).parents[1] / "include"

_NVCC_MACROS = ["-D__CUDACC__", "-D__NVCC__", "-D__CUDACC_VER_MAJOR__=12"]
_NVCC_MACROS += ["-D__CUDACC_VER_MINOR__=8", "-D__CUDACC_VER_BUILD__=0"]
_AS_NVCC = [*_NVCC_MACROS, "-include", "cuda_runtime.h", "-x", "c++"]
_USE_OF_PRELUDE = re.compile(r"^#pragma GCC pch_preprocess .*", re.MULTILINE)
_MISSING_HEADER = re.compile(r"fatal error: '?([^\s':]+)'?:? (?:No such file|file not found)")

# Both kinds of build round alike, and let the engine follow their calls.
_ALWAYS = ["-ffp-contract=off", "-fno-omit-frame-pointer", "-fasynchronous-unwind-tables"]
_ALWAYS += ["-U_FORTIFY_SOURCE", "-fstack-clash-protection", "-Wno-psabi"]
# An optimizer would merge, split and delete accesses, and remove endless loops.
CHECKED = ["-O0", *_ALWAYS]
CHECKED += [f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset", "printf", "malloc")]
# Kernels pun types, and their integers wrap, as they do on a GPU.
FAST = ["-O2", *_ALWAYS, "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno"]
FAST += ["-fno-optimize-sibling-calls", "-fno-finite-loops", "-fno-delete-null-pointer-checks"]

# Under nvcc it is mostly harmless to leave out a `return` whose value nobody uses. These make it so
# here. gcc has no option for that, but it is a side effect of this sanitizer.
_CLANG = [
    "-fno-strict-return",
    "-Wno-unused-command-line-argument",
    "-fno-addrsig",  # whose table would go on naming the sanitizers' functions
]
_GCC = ["-fsanitize=unreachable", "-fno-plt"]
# Or a kernel template in a rebuilt extension would get the __shared__ arrays of its old version.
_GCC += ["-fno-gnu-unique"]
# The tables need each function in one piece. nvcc, too, unrolls loops of a known length.
_GCC_FAST = [
    "-fno-reorder-blocks-and-partition",
    "-fpeel-loops",
    "-fsanitize-undefined-trap-on-error",
]
_GCC_VOLATILE = ["--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1"]
_CLANG_VOLATILE = [
    "-mllvm",
    "-tsan-instrument-func-entry-exit=0",
    "-mllvm",
    "-tsan-distinguish-volatile",
]
_RULES = "alignment,integer-divide-by-zero,signed-integer-overflow"
# ThreadSanitizer's pass calls a hook before each access, and none of its runtime is used. gcc's
# misses a struct that is passed by value, so there AddressSanitizer's pass supplies the reads. It
# cannot supply the writes, because it skips the one in `*y += v`.
_GCC_HOOKS = [
    f"-fsanitize=kernel-address,bounds-strict,{_RULES}",
    "-fenable-tree-tsan0",
    "--param=asan-instrumentation-with-call-threshold=0",
    *(f"--param=asan-{part}=0" for part in ("stack", "globals", "instrument-writes", "memintrin")),
    "-fsanitize-coverage=trace-pc",
]
_CLANG_HOOKS = [
    f"-fsanitize=thread,array-bounds,{_RULES}",
    *("-mllvm", "-tsan-instrument-read-before-write"),
    "-fsanitize-coverage=bb,trace-pc,no-prune",
]
_STRICT_ARRAYS = "-fstrict-flex-arrays=3"


def header_files() -> list[Path]:
    return sorted(file for file in HEADERS.rglob("*") if file.is_file())


@dataclass(frozen=True)
class Compilation:
    """One source, which is named as seen from `folder`."""

    compiler: Compiler
    source: Path
    folder: Path
    #: For both the preprocessor and the compiler, with `CHECKED` or `FAST` among them.
    flags: tuple[str, ...]
    #: Include folders, macros and the like.
    preprocessor_flags: tuple[str, ...]
    traits: tables.Traits
    #: The file that faults are given in, if `source` only includes it and adds entry points.
    main: Path | None = None
    #: Whether other files can use its `__device__` variables.
    is_linked: bool = False
    #: A header that needs no translation, to come first. gcc takes its precompiled form.
    prelude: Path | None = None
    #: Those of nvcc's options that change how many registers a kernel takes.
    gpu_flags: tuple[str, ...] = ()

    def precompile(self, header: Path, target: Path) -> None:
        """Do that for a prelude, under gcc."""
        if not self.compiler.is_clang:
            flags = [*self.flags, *self.preprocessor_flags, *self._instrumentation(False)]
            flags += ["-g1", "-isystem", str(HEADERS), *_NVCC_MACROS * self.traits.is_cuda]
            flags += ["-x", "c++-header"]
            run_tool([*self.compiler.command, *flags, header, "-o", target], cwd=self.folder)

    def run_preprocessor(self, *options: str) -> tuple[str, list[str]]:
        """Return its output, and the headers for which empty ones stood in."""
        command = [*self.compiler.command, *self.flags]
        if self.prelude:
            command += [*self._instrumentation(False), "-g1", "-fpch-preprocess"]
            command += ["-include", str(self.prelude)]
        command += [*options, *self.preprocessor_flags]
        if not self.compiler.is_clang:
            # Or gcc marks part of a line as a system header's, where it uses a macro such as NULL.
            command.append("-ftrack-macro-expansion=0")
        uses_cuda = self.traits.is_cuda or self.traits.is_standalone
        empty: list[str] = []
        with tempfile.TemporaryDirectory() as stand_ins:
            command += ["-isystem", str(HEADERS), "-isystem", stand_ins] * uses_cuda
            command += [*(_AS_NVCC if self.traits.is_cuda else ["-x", "c++"]), str(self.source)]
            while True:
                try:
                    return run_tool(command, cwd=self.folder), empty
                except BuildError as error:
                    missing = _MISSING_HEADER.search(str(error))
                    text = unsupported.stand_in_for(missing[1]) if missing and uses_cuda else None
                    if not missing or text is None or missing[1] in empty:
                        raise
                    empty.append(missing[1])
                    header = Path(stand_ins, missing[1])
                    header.parent.mkdir(parents=True, exist_ok=True)
                    header.write_text(text)

    def _mentions_architecture(self, preprocessed: str) -> bool:
        files = {self.folder / s.file for s in stretches(preprocessed) if not s.is_system}
        return any(b"__CUDA_ARCH__" in file.read_bytes() for file in files if file.is_file())

    def _preprocess_for_device(self) -> str:
        # As a flag, the macro would rule out a precompiled header.
        with tempfile.NamedTemporaryFile("w", suffix=".h") as header:
            print(f"#define __CUDA_ARCH__ {10 * self.traits.capability}", file=header, flush=True)
            return self.run_preprocessor("-E", "-include", header.name)[0]

    def _translate(self, *options: str) -> tuple[Translation, list[str]]:
        text, empty = self.run_preprocessor("-E", *options)
        traits = self.traits
        if not traits.is_cuda:
            if traits.is_extension or (traits.is_standalone and "opbook_cudart" in text):
                return translate_host_code(text, traits.is_extension), empty
            return Translation(text, []), empty
        if self._mentions_architecture(text):
            text = architectures.merge(text, self._preprocess_for_device())
        how = (traits.is_fast, self.is_linked, traits.is_standalone, traits.is_extension)
        return translate(text, *how), empty

    @property
    def _checks_only_addresses(self) -> bool:
        """An extension's binding holds no kernel, and is long to compile as it is."""
        return self.traits.is_extension and not self.traits.is_cuda

    def _instrumentation(self, has_volatile: bool) -> list[str]:
        compiler, is_clang = self.compiler, self.compiler.is_clang
        flags = [*(_CLANG if is_clang else _GCC)]
        volatile = _CLANG_VOLATILE if is_clang else _GCC_VOLATILE
        if self.traits.is_fast:
            flags += [] if is_clang else _GCC_FAST
            return flags + ["-fsanitize=thread", "-Wno-tsan", *volatile] * has_volatile
        if self._checks_only_addresses:
            return [*flags, "-fsanitize=thread", *["-Wno-tsan"] * (not is_clang), *volatile]
        flags += [*(_CLANG_HOOKS if is_clang else _GCC_HOOKS), *volatile]
        # From version 16 on, clang does not otherwise check an array that ends a struct.
        if is_clang and compiler.accepts(_STRICT_ARRAYS):
            flags.append(_STRICT_ARRAYS)
        if is_clang or compiler.gnu_major >= 12:
            flags.append("-ftrivial-auto-var-init=pattern")  # so `float sum;` is never 0 by luck
        return flags

    def _compile(
        self, translation: Translation, empty: list[str], *options: str
    ) -> tuple[str, str]:
        sides = nvcc_rules.Sides(translation.functions, self.folder)
        with tempfile.TemporaryDirectory() as temporary:
            copy = Path(temporary) / "source.ii"
            # The first line names the source, and no code may come before a precompiled header.
            start = [
                translation.text.partition("\n")[0],
                *_USE_OF_PRELUDE.findall(translation.text),
            ]
            text = (
                "\n".join(start) + tables.REGISTRATION + _USE_OF_PRELUDE.sub("", translation.text)
            )
            copy.write_text(text, encoding="utf-8", errors="surrogateescape")
            command = [*self.compiler.command, "-g1", *self.flags, "-Wvla", *options, str(copy)]
            try:
                output, remarks = run_tool_with_remarks(command, cwd=self.folder)
            except BuildError as error:
                sides.refuse_variable_lengths(str(error))
                tidy = BuildError(re.sub(r".*enable pass.*\n?", "", str(error)))
                if not (self.traits.is_cuda or self.traits.is_standalone):
                    raise tidy from None
                raise unsupported.explain(
                    tidy, _lines_by_name(text), empty, self.traits.is_extension
                ) from None
        sides.refuse_variable_lengths(remarks)
        return output, remarks

    def check_syntax(self) -> None:
        self._compile(*self._translate(), "-fsyntax-only")

    def to_assembly(self, *preprocessor_options: str) -> str:
        translation, empty = self._translate(*preprocessor_options)
        traits, flags = self.traits, self._instrumentation(translation.has_volatile)
        has_structs = translation.has_structs and not traits.is_fast
        flags += widths.CLANG_FLAGS * (has_structs and self.compiler.is_clang)
        output, remarks = self._compile(translation, empty, *flags, "-S", "-o", "-")
        assembly = Assembly(output, self.folder, has_patterns=not traits.is_fast)
        sides = nvcc_rules.Sides(translation.functions, self.folder)
        known = tables.user_lines(translation.text, self.folder)
        nvcc_rules.refuse_what_the_model_lacks(assembly, traits.capability, known)
        if not traits.is_fast:  # where no call has been inlined
            nvcc_rules.refuse_calls_across(assembly, sides)
            nvcc_rules.refuse_host_variables(assembly, sides, translation.host_variables)
        if traits.is_standalone:
            nvcc_rules.refuse_large_shared_memory(assembly)
        assembly.redirect(self._hooks(assembly))
        if has_structs:
            widths.mark(assembly, remarks if self.compiler.is_clang else None)
        _spare_launchers_their_hooks(assembly)
        for routine in assembly.routines.values():
            if sides.device_only(routine):
                assembly.count_steps_inline(routine)
            elif traits.is_standalone and sides.host_only(routine):  # which has no limit on steps
                for call in routine.calls:
                    if call.symbol == STEP:
                        assembly.remove(call)
        if traits.is_fast:
            assembly.jump_to_barriers()
        if traits.is_standalone:
            assembly.keep_own_copies()

        if self.main and self.main.name != self.source.name:
            wrapper = resolved(self.folder, self.source)
            known = {place: text for place, text in known.items() if place[0] != wrapper}
        main = self.main and resolved(self.main)
        return tables.with_table(assembly, known, traits, main, self._origin())

    def _origin(self) -> dict[str, object]:
        """Return what registers.py needs. The texts come along, since a cell's file goes."""
        source = self.folder / self.source
        files = dict.fromkeys([source, self.main or source] * self.traits.is_cuda)
        standard = [flag for flag in self.flags if flag.startswith(("-std=", "-iquote"))]
        return {
            "folder": str(self.folder),
            "source": str(source),
            "flags": [*self.preprocessor_flags, *standard, *self.gpu_flags],
            "texts": {file.name: file.read_text("utf-8-sig", "replace") for file in files},
        }

    def _hooks(self, assembly: Assembly) -> dict[str, str]:
        if self.traits.is_fast:
            return FAST_HOOKS
        has_one_pass = self.compiler.is_clang or self._checks_only_addresses
        hooks = CHECKING_HOOKS if has_one_pass else {**GCC_READS, **CHECKING_HOOKS}
        # A buffer spares each call from Python a relay, but other output would overtake it.
        if (
            self.traits.is_cuda
            and not self.traits.is_standalone
            and assembly.prints_only_by_printf()
        ):
            return {**hooks, "printf": "printf"}
        return hooks


def _spare_launchers_their_hooks(assembly: Assembly) -> None:
    """Each thread reaches its kernel through three lambdas, which only hand on its arguments."""
    launcher = "_ZZN6opbook3sim13launch_passed"
    ours = [
        routine for routine in assembly.routines.values() if routine.symbol.startswith(launcher)
    ]
    called = [assembly.routine_of(call.symbol) for routine in ours for call in routine.calls]
    lambdas = [r for r in called if r and r.symbol.startswith("_ZZ") and not r.notes]
    for routine in [*ours, *lambdas]:
        for call in routine.calls:
            if re.search(r"opbook_hook_(read|write|sanitizer_cov)", assembly.lines[call.at]):
                assembly.remove(call)


def _lines_by_name(text: str) -> dict[str, str]:
    return {
        f"{stretch.file}:{number}": line
        for stretch in stretches(text)
        if not stretch.is_system
        for number, line in enumerate(
            text[stretch.start : stretch.end].split("\n"), stretch.first_line
        )
        if line.strip()
    }
