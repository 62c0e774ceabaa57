"""Has `torch.utils.cpp_extension` build for the simulator, and apart from its real builds."""

import functools
import inspect
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from opbook.sim import models, toolkit
from opbook.toolchain import BuildError
from opbook.toolchain.tools import find_ninja

#: A date in 1990: older than any source, and late enough for a wheel's zip format.
_LONG_AGO = 20 * 366 * 24 * 3600


def _is_fast() -> bool:
    return os.environ.get(toolkit.FAST_VARIABLE) == "1"


def _keep_folders_apart(module: Any) -> None:
    own = module._get_build_directory

    def build_directory(name: str, verbose: bool) -> str:
        kind = "simulated_fast" if _is_fast() else "simulated"
        # torch names its folder by CUDA's version, which is now the same for all its releases.
        return str(own(str(Path(f"{kind}_{models.chosen()}_{torch.__version__}", name)), verbose))

    module._get_build_directory = build_directory


def _compile_by_stand_in(module: Any, home: Path) -> None:
    """The host's sources go through it too, or a read of a device pointer there would not be seen.

    ninja builds again when a command changes. So these tell all that shapes the objects.
    """
    own = module._write_ninja_file

    @functools.wraps(own)
    def write_ninja_file(*arguments: Any, **options: Any) -> None:
        own(*arguments, **options)
        given = inspect.signature(own).bind(*arguments, **options).arguments
        if not given["with_cuda"]:
            return
        stand_in = shlex.quote(str(home / "bin" / "nvcc")).replace("$", "$$")
        nvcc = (
            f"{toolkit.FAST_VARIABLE}={_is_fast():d} {models.VARIABLE}={models.chosen()} {stand_in}"
        )
        commands = {"nvcc": nvcc, "cxx": f"{nvcc} -forward-unknown-to-host-compiler"}
        file = Path(given["path"])
        text = re.sub(
            r"(?m)^(nvcc|cxx) = .*",
            lambda line: f"{line[1]} = {commands[line[1]]}",
            file.read_text(),
        )
        file.write_text(text)

    module._write_ninja_file = write_ninja_file


def _never_count_as_built(module: Any) -> None:
    """setuptools skips a library that is newer than its sources, whoever has built it."""
    own = module.BuildExtension.build_extension

    def build_extension(self: Any, extension: Any) -> None:
        self.force = True
        own(self, extension)
        os.utime(self.get_ext_fullpath(extension.name), (_LONG_AGO, _LONG_AGO))

    module.BuildExtension.build_extension = build_extension


def install(module: Any) -> None:
    home = toolkit.engine_library().parent
    module.CUDA_HOME = str(home)
    module._check_cuda_version = lambda *_: None  # which holds the host's compiler to nvcc's rules
    _keep_folders_apart(module)
    _compile_by_stand_in(module, home)
    _never_count_as_built(module)
    # A notebook's kernel often runs from an environment that was never activated.
    with suppress(BuildError):
        os.environ["PATH"] += os.pathsep + str(find_ninja().parent)
