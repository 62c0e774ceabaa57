"""A user's source, and its builds with a C entry point added for each function."""

import codecs
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from opbook.loading.signatures import Definition, find_definitions
from opbook.toolchain import BuildError, Recipe

_HEADERS = Path(__file__).parent / "include"
PRIVATE = "Functions that are static, overloaded, templates or inside a namespace stay private."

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
        """Yield `plan`'s recipe for a temporary copy."""
        with tempfile.TemporaryDirectory() as temporary:
            copy = Path(temporary) / self.file_name
            copy.write_bytes(self.content)
            yield replace(plan(copy, [*self.include_dirs, _HEADERS]), quote_dirs=(self.folder,))


def exportable(recipe: Recipe) -> list[Definition]:
    definitions = find_definitions(recipe.run_compiler("-E"), recipe.source.name)
    counts = Counter(definition.name for definition in definitions)
    definitions = [definition for definition in definitions if counts[definition.name] == 1]
    if not definitions:
        recipe.check_syntax()  # an unclosed brace is the likelier cause
        advice = " Launch such a kernel from a plain host function." * (
            recipe.source.suffix == ".cu"
        )
        raise BuildError(f"The source defines no function to call. {PRIVATE}{advice}")
    return definitions


def build_with_exports(
    recipe: AnyRecipe, definitions: Sequence[Definition], build: Callable[[str, AnyRecipe], Built]
) -> Built:
    exports = recipe.source.with_stem("opbook_exports")
    lines = [f'#include "{recipe.source.name}"', "#include <opbook/exports.h>"]
    lines += [
        f"OPBOOK_EXPORT({d.name}, {'launch' if d.is_kernel else 'call'})" for d in definitions
    ]
    exports.write_text("\n".join(lines) + "\n", encoding="utf-8")
    try:
        return build(recipe.source.stem, replace(recipe, source=exports))
    except BuildError as error:
        # If the source fails alone, that message is free of noise from the added lines.
        recipe.check_syntax()
        if clash := re.search(rf"{exports.name}:(\d+):\d+: (?:error|note)", str(error)):
            name = definitions[int(clash[1]) - 3].name
            raise BuildError(
                f"`{name}` is overloaded by another declaration, perhaps in a header such as "
                "<cmath>: give your function another name."
            ) from None
        raise
