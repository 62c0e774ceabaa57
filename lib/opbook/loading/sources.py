"""A user's source, and its builds with a C entry point added for each function."""

import codecs
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from opbook._output import WAYS_TO_PRINT
from opbook.loading.characters import name_strays
from opbook.loading.signatures import (
    Definition,
    declarations_in,
    find_definitions,
    own_declarations,
)
from opbook.loading.template_signatures import Template, find_templates
from opbook.loading.variables import changing_variable
from opbook.sim.reports import EXPORTS_STEM
from opbook.toolchain import BuildError, Recipe
from opbook.toolchain.preprocessed import Stretch, stretches

_HEADERS = Path(__file__).parent / "include"
_PRINTING = re.compile(rf"({WAYS_TO_PRINT}|print|println)(_unlocked)?\b")
_DEFINE = re.compile(r"#(?:\s|\\|/\*.*?\*/)*define(?:\s|\\|/\*.*?\*/)+(\w+)")
_CONCEPT = re.compile(r"concept\s+(\w+)\s*=")
PRIVATE = (
    "Functions that are static, overloaded, templates or inside a namespace stay private. Template "
    "kernels do not, unless they are overloaded or variadic."
)

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)
Built = TypeVar("Built")


@dataclass(frozen=True)
class Source:
    file_name: str
    content: bytes
    #: Where `#include "name"` looks first.
    folder: Path
    include_dirs: tuple[Path, ...]

    @classmethod
    def read(cls, source: str | Path, include_dirs: Sequence[str | Path], suffix: str) -> "Source":
        if isinstance(include_dirs, str | Path):
            include_dirs = [include_dirs]
        folders = tuple(Path(folder).absolute() for folder in include_dirs)
        if isinstance(source, str):
            if re.fullmatch(r"[^\n;{}]+\.(cpp|cc|cxx|cu)", source):
                raise TypeError(f"source is C++ text or a Path: for a file, pass Path({source!r})")
            return cls(f"cell{suffix}", source.encode(), Path.cwd(), folders)
        if not isinstance(source, Path):
            raise TypeError(f"source must be C++ text or a Path, but got {type(source).__name__}")
        content = source.read_bytes()
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            content = content.decode("utf-16").encode()
        # The copy's name goes into an #include line and a build file.
        name = re.sub(r"[^\w-]", "_", source.stem, flags=re.ASCII) + suffix
        return cls(name, content, source.parent.absolute(), folders)

    @contextmanager
    def recipe(self, plan: Callable[[Path, list[Path]], AnyRecipe]) -> Iterator[AnyRecipe]:
        """Yield `plan`'s recipe for a temporary copy. If the block's build fails, look for why."""
        # gcc takes an invisible character for part of a name, and so may not fail at all.
        if strays := name_strays(self.file_name, self.content, only_invisible=True):
            raise BuildError("\n".join(strays))
        with tempfile.TemporaryDirectory() as temporary:
            copy = Path(temporary) / self.file_name
            copy.write_bytes(self.content)
            recipe = replace(plan(copy, [*self.include_dirs, _HEADERS]), quote_dirs=(self.folder,))
            try:
                yield recipe
            except BuildError as error:
                blamed = re.findall(r"(?m)^(\S.*?)(?::\d+:\d+:|\(\d+\):) ", str(error))
                files = dict.fromkeys([copy, *(copy.parent / name for name in blamed)])
                for file in filter(os.path.isfile, files):
                    strays += name_strays(file.name, file.read_bytes())
                if strays:
                    raise BuildError("\n".join(strays)) from None
                raise


@dataclass(frozen=True)
class Contents:
    """What the added entry points need to know of a source."""

    definitions: Sequence[Definition]
    #: The macros that it, or a header of the user's, may define.
    macros: Sequence[str]
    #: Whether those name a way to print. torch's headers always do.
    prints: bool
    #: Whether its own file defines a global `main`.
    has_main: bool = False
    templates: Sequence[Template] = ()
    #: Code that keeps a changing variable on the device. Only looked for if there are templates.
    changing: str | None = None
    #: Lines that instantiate a template and export it.
    instance: Sequence[str] = ()
    #: What its builds are called, if not after its file.
    title: str = ""

    @classmethod
    def of(cls, recipe: Recipe) -> "Contents":
        text = recipe.run_compiler("-E", "-dD")
        own = [s for s in stretches(text) if not s.is_system and not s.file.startswith("<")]
        prints = any(_PRINTING.search(text, stretch.start, stretch.end) for stretch in own)
        declared = own_declarations(text, recipe.source.name)
        has_main = any(declaration.is_main for declaration in declared)
        definitions, templates = _exportable(recipe, text), []
        if recipe.source.suffix == ".cu":
            templates = find_templates(declared, set(_CONCEPT.findall(text)))
        if not (definitions or templates or has_main):
            recipe.check_syntax()  # an unclosed brace is the likelier cause
            raise BuildError(f"The source defines no function to call. {PRIVATE}")
        changing = changing_variable(declarations_in(text, own)) if templates else None
        macros = _macros(text, own, recipe.source.parent)
        return cls(definitions, macros, prints, has_main, templates, changing)


def _macros(preprocessed: str, own: Sequence[Stretch], folder: Path) -> list[str]:
    names = {name for s in own for name in _DEFINE.findall(preprocessed, s.start, s.end)}
    # nvcc may take other branches of an #if. A reserved name there is left to the system's headers.
    for file in filter(os.path.isfile, {folder / stretch.file for stretch in own}):
        text = file.read_text(encoding="utf-8", errors="replace")
        names |= {name for name in _DEFINE.findall(text) if name[0].isalpha()}
    return sorted(names)


def _exportable(recipe: Recipe, preprocessed: str) -> list[Definition]:
    definitions = find_definitions(preprocessed, recipe.source.name)
    counts = Counter(definition.name for definition in definitions)
    return [definition for definition in definitions if counts[definition.name] == 1]


def build_with_exports(
    recipe: AnyRecipe, contents: Contents, build: Callable[[str, AnyRecipe], Built]
) -> Built:
    exports, definitions = recipe.source.with_stem(EXPORTS_STEM), contents.definitions
    # The user's macros end with the user's text.
    lines = [f'#pragma push_macro("{name}")' for name in contents.macros]
    lines.append(f'#include "{recipe.source.name}"')
    lines += [f'#pragma pop_macro("{name}")' for name in contents.macros]
    lines += contents.instance or ["#include <opbook/exports.h>"]
    first_line = len(lines) + 1
    lines += [
        f"OPBOOK_EXPORT({d.name}, {'launch' if d.is_kernel else 'call'}, {d.name})"
        for d in definitions
    ]
    exports.write_text("\n".join(lines) + "\n", encoding="utf-8")
    try:
        return build(contents.title or recipe.source.stem, replace(recipe, source=exports))
    except BuildError as error:
        # If the source fails alone, that message is free of noise from the added lines.
        recipe.check_syntax()
        clash = re.search(rf"{exports.name}:(\d+):\d+: (?:error|note)", str(error))
        if clash and definitions and int(clash[1]) >= first_line:
            name = definitions[int(clash[1]) - first_line].name
            raise BuildError(
                f"`{name}` is overloaded by another declaration, perhaps in a header such as "
                "<cmath>: give your function another name."
            ) from None
        raise
