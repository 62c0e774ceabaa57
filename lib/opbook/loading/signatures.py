"""Finds the functions that a C++ file defines, and what their parameters are called.

Only names are read here, from preprocessed text. The types come from the compiler: see `exports.h`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from opbook.toolchain.preprocessed import CLOSERS, OPENERS, SPECIFIERS, TOKEN, Stretch, stretches

# A definition with one of these before its name is not a plain, public function.
_NOT_EXPORTED = {"static", "template", "namespace", "operator", "consteval", "="}
_DEFAULT = re.compile(r"(?<![=<>!])=(?!=)")


@dataclass(frozen=True)
class Definition:
    """A function's name, and each parameter as it was written, such as `const float* x`."""

    name: str
    parameters: tuple[str, ...]
    is_kernel: bool = False

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each parameter: its own, if it has one."""
        names: list[str] = []
        for number, text in enumerate(self.parameters, 1):
            found = re.search(r"[\s*&](?!__restrict|const\b)(\w+)\s*(\[.*)?$", text)
            names.append(found[1] if found and found[1] not in names else f"argument{number}")
        return names


@dataclass(frozen=True)
class Declaration:
    """What stands before a `;` or a `{`, outside every class and function."""

    #: Its pieces, each with the space before it.
    head: list[str]
    #: With its braces. Empty after a `;`.
    body: str
    #: The heads of those around it, such as `namespace detail`, outermost first.
    namespaces: tuple[str, ...]

    @cached_property
    def words(self) -> list[str]:
        return [piece.strip() for piece in self.head]

    @property
    def is_main(self) -> bool:
        definition = _definition(self.words)
        return bool(self.body and not self.namespaces and definition and definition.name == "main")


def _pieces(text: str) -> Iterator[str]:
    """Yield the outermost tokens, with each bracketed group as a single piece."""
    depth = start = 0
    for token in TOKEN.finditer(text):
        if depth == 0:
            start = token.start()
        depth = max(depth + (token[0] in OPENERS) - (token[0] in CLOSERS), 0)
        if depth == 0:
            yield text[start : token.end()]


def _spaced_pieces(text: str) -> Iterator[str]:
    """Yield each piece with the space before it."""
    position = 0
    for piece in _pieces(text):
        start, position = position, text.index(piece, position) + len(piece)
        yield text[start:position]


def _split_at_commas(pieces: list[str]) -> list[str]:
    """Split declarations, from the last one back: what stands before the first may be any text."""
    parts, angles = [""], 0
    for piece in reversed(pieces):
        angles += (piece.strip() == ">") - (piece.strip() == "<")
        if piece.strip() == "," and angles <= 0:
            parts.append("")
        else:
            parts[-1] = piece + parts[-1]
    return [" ".join(part.split()) for part in reversed(parts)]


def parameters_in(group: str) -> tuple[str, ...]:
    """In a default value, `<` may be a bracket or not. But every later parameter has one too."""
    text, position = group[1:-1], 0
    runs: list[list[str]] = [[]]  # the pieces between one `=` and the next, with their spaces
    for piece in _spaced_pieces(text):
        position += len(piece)
        if _DEFAULT.match(text, position - 1) and piece.strip() == "=":
            runs.append([])
        else:
            runs[-1].append(piece)
    parameters = _split_at_commas(runs[0]) + [_split_at_commas(run)[-1] for run in runs[1:-1]]
    return () if parameters in ([""], ["void"]) else tuple(parameters)


def _definition(head: list[str]) -> Definition | None:
    """Read the pieces that stand before a body."""
    for index in range(2, len(head)):
        name = head[index - 1]
        if head[index].startswith("(") and name not in SPECIFIERS:
            plain = name.isidentifier() and head[index - 2] not in ("::", "~")
            before = set(head[:index])
            if is_kernel := "__global__" in before:
                before.discard("static")
            is_for_device = "__device__" in before and "__host__" not in before
            if plain and not is_for_device and not before & _NOT_EXPORTED:
                return Definition(name, parameters_in(head[index]), is_kernel)
            return None
    return None


def _declarations(text: str, namespaces: tuple[str, ...]) -> Iterator[Declaration]:
    head: list[str] = []
    for piece in _spaced_pieces(text):
        end = piece.strip()
        if end != ";" and not end.startswith("{"):
            head.append(piece)
            continue
        found, head = Declaration(head, "" if end == ";" else end, namespaces), []
        if found.words in (["extern", '"C"'], ["extern", '"C++"']):
            yield from _declarations(found.body[1:-1], namespaces)
        elif "namespace" in found.words[:2]:
            yield from _declarations(found.body[1:-1], (*namespaces, " ".join(found.words)))
        else:
            yield found


def declarations_in(preprocessed: str, parts: Iterable[Stretch]) -> list[Declaration]:
    text = "".join(preprocessed[part.start : part.end] for part in parts)
    return list(_declarations(re.sub(r"(?m)^\s*#.*", "", text), ()))


def own_declarations(preprocessed: str, file_name: str) -> list[Declaration]:
    """Leave out what came from headers."""
    own = [stretch for stretch in stretches(preprocessed) if stretch.file == file_name]
    return declarations_in(preprocessed, own)


def find_definitions(preprocessed: str, file_name: str) -> list[Definition]:
    """List the file's own non-static, non-template functions outside any class or namespace."""
    declared = own_declarations(preprocessed, file_name)
    found = [_definition(d.words) for d in declared if d.body and not d.namespaces]
    return [definition for definition in found if definition and definition.name != "main"]
