"""`load_cpp`: plain C++ functions, called with tensors and numbers."""

import codecs
import ctypes
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from opbook.toolchain.arguments import CType
from opbook.toolchain.builder import build_library
from opbook.toolchain.errors import BuildError
from opbook.toolchain.recipe import Recipe
from opbook.toolchain.signatures import Definition, find_definitions

_HEADERS = Path(__file__).parent / "include"
_EXPORTS_FILE = "opbook_exports.cpp"
_VOID = "vv0"


class CppFunction:
    """One compiled function. Arguments are checked against its parameters on every call."""

    def __init__(self, library: ctypes.CDLL, definition: Definition) -> None:
        self._path, self._definition = library._name, definition
        self._call = library[f"opbook_call_{definition.name}"]
        describe = library[f"opbook_describe_{definition.name}"]
        self._call.restype = describe.restype = ctypes.c_char_p
        result, *parameters = re.findall("...", describe().decode())
        self._result = CType.from_code(result)
        self._types = [CType.from_code(code) for code in parameters]
        self._returns_number_or_nothing = result == _VOID or (
            self._result is not None and not self._result.is_pointer
        )

    def __repr__(self) -> str:
        return f"{self._definition.name}({', '.join(self._definition.parameters)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Enough for another process on this machine, such as `verify`'s worker.
        return _reopen, (self._path, self._definition)

    def __call__(self, *arguments: object) -> Any:
        if not self._returns_number_or_nothing:
            raise TypeError(f"{self} must return void or a number, and take no `...`")
        if len(arguments) != len(self._types):
            raise TypeError(f"{self} takes {len(self._types)} arguments, but got {len(arguments)}")
        result = self._result.scalar() if self._result else ctypes.c_int()
        slots, written = [result], []
        for value, ctype, text in zip(
            arguments, self._types, self._definition.parameters, strict=True
        ):
            where = f"{self._definition.name}: `{text}`"
            if ctype is None:
                raise TypeError(f"{where} cannot be passed; use numbers and pointers to numbers")
            slots.append(ctype.convert(value, where))
            if ctype.is_written and isinstance(value, torch.Tensor):
                written.append(value)
        # Autograd cannot see a write through a pointer, and would use a stale saved tensor.
        torch.autograd.graph.increment_version(written)
        failure = self._call((ctypes.c_void_p * len(slots))(*map(ctypes.addressof, slots)))
        if failure is not None:
            raise RuntimeError(f"{self._definition.name}: {failure.decode(errors='replace')}")
        return result.value if self._result else None


def _reopen(path: str, definition: Definition) -> CppFunction:
    return CppFunction(ctypes.CDLL(path), definition)


class CppModule:
    """The functions of one C++ source, as attributes."""

    def __init__(self, functions: dict[str, CppFunction]) -> None:
        vars(self).update(functions)

    def __repr__(self) -> str:
        return f"<C++ module: {', '.join(map(repr, vars(self).values()))}>"

    def __getattr__(self, name: str) -> CppFunction:
        raise AttributeError(
            f"the C++ source exports no `{name}`, only: {', '.join(vars(self))}. Functions that "
            "are static, overloaded, templates or inside a namespace stay private."
        )


def _read_source(source: str | Path) -> tuple[str, bytes]:
    if isinstance(source, str):
        if re.fullmatch(r"[^\n;{}]+\.(cpp|cc|cxx)", source):
            raise TypeError(f"source is C++ text or a Path: for a file, pass Path({source!r})")
        return "cell.cpp", source.encode()
    if not isinstance(source, Path):
        raise TypeError(f"source must be C++ text or a Path, but got {type(source).__name__}")
    content = source.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16").encode()
    # The copy's name goes into an #include line and a build file.
    return re.sub(r"[^\w-]", "_", source.stem, flags=re.ASCII) + ".cpp", content


def _exportable(recipe: Recipe) -> list[Definition]:
    definitions = find_definitions(recipe.run_compiler("-E"), recipe.source.name)
    counts = Counter(definition.name for definition in definitions)
    definitions = [definition for definition in definitions if counts[definition.name] == 1]
    if not definitions:
        recipe.run_compiler("-fsyntax-only")  # an unclosed brace is the likelier cause
        raise BuildError(
            "The source defines no function to call. Functions that are static, overloaded, "
            "templates or inside a namespace stay private."
        )
    return definitions


def load_cpp(source: str | Path, include_dirs: Sequence[str | Path] = ()) -> CppModule:
    """Compile C++ text, or the file at a `Path`, and return its functions.

    A function takes numbers and pointers to numbers, and returns a number or nothing. A CPU tensor
    of the matching dtype passes as a pointer to its first element, and None as a null pointer.
    Sizes and strides are the caller's to pass, and the function's to respect.

    >>> module = load_cpp("void twice(float* x, int n) { while (n--) x[n] *= 2; }")
    >>> x = torch.ones(2)
    >>> module.twice(x, 2)
    >>> x
    tensor([2., 2.])
    """
    if isinstance(include_dirs, str | Path):
        include_dirs = [include_dirs]
    file_name, content = _read_source(source)
    beside_source = source.parent if isinstance(source, Path) else Path()
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary) / file_name
        copy.write_bytes(content)
        recipe = Recipe.for_source(copy, [*map(Path, include_dirs), _HEADERS])
        recipe = replace(recipe, quote_dirs=(beside_source.absolute(),))
        definitions = _exportable(recipe)

        exports = copy.with_name(_EXPORTS_FILE)
        lines = [f'#include "{file_name}"', "#include <opbook/exports.h>"]
        lines += [f"OPBOOK_EXPORT({definition.name})" for definition in definitions]
        exports.write_text("\n".join(lines) + "\n", encoding="utf-8")
        try:
            library = build_library(copy.stem, replace(recipe, source=exports))
        except BuildError as error:
            # If the source fails alone, that message is free of noise from the added lines.
            recipe.run_compiler("-fsyntax-only")
            if clash := re.search(r"OPBOOK_EXPORT\((\w+)\)", str(error)):
                raise BuildError(
                    f"`{clash[1]}` is overloaded by another declaration, perhaps in a header such "
                    "as <cmath>: give your function another name."
                ) from None
            raise
    return CppModule({d.name: CppFunction(library, d) for d in definitions})
