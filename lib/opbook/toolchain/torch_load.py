"""The call to `torch.utils.cpp_extension.load`, and the set-up that it needs to go right."""

import logging
import os
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from opbook._borrowing import borrowed
from opbook.toolchain.cache import cache_root
from opbook.toolchain.errors import BuildError
from opbook.toolchain.plain_paths import PlainPaths, plain_paths
from opbook.toolchain.recipe import Recipe
from opbook.toolchain.tools import Compiler, Nvcc, find_compiler, find_ninja

# `load` reads its settings from the environment and from module globals, which threads share.
_settings_lock = threading.RLock()
# A fork during a build would inherit the held lock and the borrowed settings, so it waits.
os.register_at_fork(
    before=_settings_lock.acquire,
    after_in_parent=_settings_lock.release,
    after_in_child=_settings_lock.release,
)


def compiler_message(error: BaseException) -> str:
    """Dig the compiler's own words out of ninja's log."""
    # When the log is not UTF-8, torch fails while it reports the failure, so follow the chain.
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, subprocess.CalledProcessError):
        cause = cause.__cause__ or cause.__context__
    if cause is None or not cause.output:  # the library was built, but cannot be loaded
        return f"{error} {error.__cause__ or ''}".strip()
    log: str = cause.output.decode(errors="replace")
    ninja_chatter = r"^(\[\d+/\d+\] .*|FAILED: .*\n.*|ninja: build stopped.*)\n?"
    return re.sub(ninja_chatter, "", log, flags=re.MULTILINE).strip() or log


@contextmanager
def _settings_for_load(compiler: Compiler, nvcc: Nvcc | None) -> Iterator[PlainPaths]:
    ninja = find_ninja()
    with _settings_lock, ExitStack() as stack:
        # Importing the module warns when it finds nvcc but no GPU, which is no fault here.
        logger = logging.getLogger("torch.utils.cpp_extension")
        stack.enter_context(borrowed(vars(logger), disabled=True))
        from torch.utils import cpp_extension

        plain = stack.enter_context(plain_paths())
        host = plain.of_compiler(compiler)
        settings = {
            "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(ninja.parent)]),
            "CXX": host,
            "CC": host,  # `load` hands this one to nvcc as its host compiler
            # Only C functions cross between these libraries and torch, so any compiler will do.
            "TORCH_DONT_CHECK_COMPILER_ABI": "1",
        }
        folders = {"TORCH_LIB_PATH": plain(Path(cpp_extension.TORCH_LIB_PATH))}
        if nvcc:
            folders["CUDA_HOME"] = plain(nvcc.home)
        stack.enter_context(borrowed(os.environ, **settings))
        stack.enter_context(borrowed(vars(cpp_extension), **folders))
        yield plain


@contextmanager
def torch_build_folder() -> Iterator[Path]:
    """Set up for your own call of `cpp_extension.load`, and give it an empty, temporary folder.

    Inside the block `load` finds ninja and the compiler, as it does for opbook's own builds. Use
    the folder's name as the extension's, because torch does not retry a name that has failed.
    """
    with (
        _settings_for_load(find_compiler(), None),
        tempfile.TemporaryDirectory(prefix="own_", dir=cache_root()) as folder,
    ):
        yield Path(folder)


def load_with_torch(recipe: Recipe, build_dir: Path) -> Path:
    """Build `recipe` in the empty folder `build_dir`, and return the library's path."""
    source = recipe.file_to_load(build_dir)
    with _settings_for_load(recipe.compiler, recipe.nvcc) as plain:
        from torch.utils import cpp_extension

        flags = [shlex.quote(flag).replace("$", "$$") for flag in recipe.flags]
        flags += [recipe.quote_flag(plain(folder)) for folder in recipe.quote_dirs]
        linked = [f"{plain(file.parent)}/{file.name}" for file in recipe.linked_sources]
        linked += ["-std=c++20", "-fPIC"] if linked else []
        try:
            cpp_extension.load(
                # torch skips a name that it has tried in this process, even if that try failed.
                name=build_dir.name,
                sources=[f"{plain(source.parent)}/{source.name}"],
                extra_cflags=[] if recipe.nvcc else flags,
                extra_cuda_cflags=flags if recipe.nvcc else [],
                extra_ldflags=[*linked, *recipe.link_flags],
                extra_include_paths=[plain(folder) for folder in recipe.include_dirs],
                build_directory=str(build_dir),
                is_python_module=False,
            )
        except (RuntimeError, OSError, UnicodeError) as error:
            message = plain.restore(compiler_message(error))
            message = message.replace(f"{recipe.source.parent}/", "")
            raise BuildError(message.replace(build_dir.name, "library")) from None
    return build_dir / f"{build_dir.name}.so"
