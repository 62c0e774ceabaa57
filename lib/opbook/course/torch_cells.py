"""`%%cuda --torch`: a cell that is an ATen extension, whose functions become operators."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

import torch
from filelock import FileLock

from opbook.loading.modules import Module
from opbook.sim.toolkit import FAST_VARIABLE
from opbook.toolchain import BuildError, progress
from opbook.toolchain.cache import cache_root
from opbook.toolchain.torch_load import compiler_message

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# It starts its line, and so is in no class and no function.
_DEFINITION = re.compile(r"^(\w[^(){};#]*?)\b(\w+)\s*\(([^(){};]*)\)\s*\{", re.MULTILINE)
_NOT_FOR_PYTHON = {"__global__", "__device__", "static", "template"}


def _exported_names(text: str) -> Iterator[str]:
    for before, name, parameters in _DEFINITION.findall(_COMMENT.sub("", text)):
        if (
            not _NOT_FOR_PYTHON & set(re.findall(r"\w+", before))
            and "Tensor" in before + parameters
        ):
            yield name


class Operator:
    """One function of such a cell. It can be pickled for another process on this machine."""

    def __init__(self, library: str, namespace: str, name: str, source: str) -> None:
        self._facts = library, namespace, name, source
        #: The cell's text.
        self.source = source
        torch.ops.load_library(library)
        self._function = getattr(getattr(torch.ops, namespace), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, self._facts

    def __call__(self, *arguments: object) -> Any:
        return self._function(*arguments)

    def __repr__(self) -> str:
        return f"<operator {self._facts[2]}>"


def load_extension(text: str) -> Module:
    """Build it with `cpp_extension.load`. Each version gets a namespace of its own."""
    if not torch.cuda.is_available():
        raise BuildError(
            "`%%cuda --torch` needs a GPU, or `opbook.simulate_gpu()` in a cell above."
        )
    from torch.utils import cpp_extension

    if not (names := list(_exported_names(text))):
        raise BuildError("The cell defines no function that takes or returns an at::Tensor.")
    tools = (cpp_extension.CUDA_HOME, os.environ.get(FAST_VARIABLE), torch.__version__)
    namespace = "cell_" + hashlib.sha256(repr((text, tools)).encode()).hexdigest()[:20]
    definitions = "".join(f'  m.def("{name}", {name});\n' for name in names)
    whole = (
        f"{text}\n#include <torch/library.h>\nTORCH_LIBRARY({namespace}, m) {{\n{definitions}}}\n"
    )
    folder = cache_root() / namespace
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        (folder / "lock").unlink(missing_ok=True)  # torch's own, which a killed build leaves
        if not (library := folder / "whole.so").exists():
            (folder / "cell.cu").write_text(whole, encoding="utf-8")
            try:
                with progress.building("the extension"):
                    built = cpp_extension.load(
                        name=f"{namespace}_{os.urandom(4).hex()}",  # torch never tries a name twice
                        sources=[str(folder / "cell.cu")],
                        build_directory=str(folder),
                        is_python_module=False,
                    )
            except RuntimeError as error:
                raise BuildError(compiler_message(error).replace(f"{folder}/", "")) from None
            library.hardlink_to(built)
    module = Module.__new__(Module)
    vars(module).update({name: Operator(str(library), namespace, name, text) for name in names})
    return module
