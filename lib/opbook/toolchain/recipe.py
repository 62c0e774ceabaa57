"""What a build is made from, and the cache key that follows from it."""

import hashlib
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from opbook.toolchain.errors import BuildError
from opbook.toolchain.plain_paths import plain_paths
from opbook.toolchain.preprocessed import files_of_rule
from opbook.toolchain.tools import Compiler, Nvcc, find_compiler, find_nvcc, run_tool_with_remarks

# torch is imported only where it is used, since `opbook run` builds programs without it.
TORCH_HEADERS = Path(getattr(find_spec("torch"), "origin", "")).parent / "include"
# Without this a function that is declared but never defined shows up as a mangled name, on loading.
_LINK_FLAGS = ("-Wl,--no-undefined",) if sys.platform == "linux" else ()
# `load` defines these, for the sake of ATen's own half type. Plain nvcc does not.
_KEEP_HALF_ARITHMETIC = [
    f"-U__CUDA_NO_{what}__"
    for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
]


def gpu_capabilities() -> list[int]:
    """Return the compute capability of each GPU that torch sees, such as 90."""
    import torch

    devices = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return [10 * major + minor for major, minor in devices]


@dataclass(frozen=True)
class Recipe:
    """One source file, with the tools and flags that compile it."""

    source: Path
    include_dirs: tuple[Path, ...]
    flags: tuple[str, ...]
    compiler: Compiler
    nvcc: Nvcc | None
    #: Searched for `#include "name"` only, and so never for a standard header.
    quote_dirs: tuple[Path, ...] = ()
    system_dir: Path = TORCH_HEADERS
    link_flags: tuple[str, ...] = _LINK_FLAGS
    #: Small files with no headers of their own, which the link step compiles as they are.
    linked_sources: tuple[Path, ...] = ()

    @classmethod
    def for_source(
        cls,
        source: Path,
        include_dirs: Sequence[Path] = (),
        capabilities: Sequence[int] | None = None,
        *,
        host_flags: Sequence[str] = (),
        nvcc_flags: Sequence[str] = (),
    ) -> "Recipe":
        """Plan for nvcc if `source` is a `.cu` file, by default for this machine's GPUs."""
        compiler = find_compiler()
        nvcc = None
        if source.suffix == ".cu":
            capabilities = capabilities or gpu_capabilities()
            if not capabilities:
                import torch

                raise BuildError(
                    f"{source.name} needs an NVIDIA GPU and a CUDA build of torch, and this "
                    f"torch ({torch.__version__}) sees no GPU: use CPU tensors."
                )
            nvcc = find_nvcc()
            flags = ["-std=c++20", "-O3", "-Xcompiler=-fvisibility=hidden"]
            flags += [*_KEEP_HALF_ARITHMETIC, *nvcc.flags_for(capabilities), *nvcc_flags]
        else:
            flags = [*compiler.flags, *host_flags]
        folders = tuple(folder.absolute() for folder in include_dirs)
        return cls(source.absolute(), folders, tuple(flags), compiler, nvcc)

    def quote_flag(self, folder: str) -> str:
        return f"-I{folder}" if self.nvcc else f"-iquote{folder}"  # nvcc has no such flag

    def include_flags(self) -> list[str]:
        flags = [f"-I{folder}" for folder in self.include_dirs]
        return flags + [self.quote_flag(str(folder)) for folder in self.quote_dirs]

    def _run(self, *options: str) -> tuple[str, str]:
        arguments = [*self.flags, *self.include_flags(), "-isystem", str(self.system_dir), *options]
        arguments.append(self.source.name)
        if not self.nvcc:
            return run_tool_with_remarks([*self.compiler.command, *arguments], self.source.parent)
        with plain_paths() as plain:
            host = plain.of_compiler(self.compiler)
            command = [str(self.nvcc.path), "-ccbin", host, *arguments]
            return run_tool_with_remarks(command, self.source.parent)

    def run_compiler(self, *options: str) -> str:
        """Run the compiler itself on the source, for steps that `load` does not offer."""
        return self._run(*options)[0]

    def resource_usage(self) -> str:
        """Return what ptxas says of each CUDA kernel's registers and spills."""
        return "".join(self._run("--resource-usage", "-c", "-o", os.devnull))

    def check_syntax(self) -> None:
        """Raise the compiler's message, if it has one."""
        self.run_compiler(*(["-c", "-o", os.devnull] if self.nvcc else ["-fsyntax-only"]))

    def file_to_load(self, build_dir: Path) -> Path:
        """Return what `load` is to build. A recipe with earlier steps makes it in `build_dir`."""
        return self.source

    def inputs(self) -> list[Path]:
        """Return the source and every header it includes, system headers aside."""
        return files_of_rule(self.run_compiler("-MM", "-MT", "library"), self.source.parent)

    def key(self) -> str:
        """Return a digest of everything that shapes the library. Folder names do not."""
        import torch

        files = [*self.inputs(), *self.linked_sources]
        facts = (
            torch.__version__,
            sys.version,
            platform.machine(),
            shlex.join(self.flags),
            self.compiler,
            self.nvcc,
            [hashlib.sha256(file.read_bytes()).hexdigest() for file in files],
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
