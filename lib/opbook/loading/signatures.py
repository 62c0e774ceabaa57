"""Finds the functions that a C++ file defines, and what their parameters are called.

Only names are read here, from preprocessed text. The types come from the compiler: see `exports.h`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from opbook.toolchain.preprocessed import CLOSERS, OPENERS, SPECIFIERS, TOKEN, stretches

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


def _own_text(preprocessed: str, file_name: str) -> str:
    """Drop what came from headers, and the preprocessor's own lines."""
    own = [preprocessed[s.start : s.end] for s in stretches(preprocessed) if s.file == file_name]
    return re.sub(r"(?m)^\s*#.*", "", "".join(own))


def _pieces(text: str) -> Iterator[str]:
    """Yield the outermost tokens, with each bracketed group as a single piece."""
    depth = start = 0
    for token in TOKEN.finditer(text):
        if depth == 0:
            start = token.start()
        depth = max(depth + (token[0] in OPENERS) - (token[0] in CLOSERS), 0)
        if depth == 0:
            yield text[start : token.end()]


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


def _parameters(group: str) -> tuple[str, ...]:
    """In a default value, `<` may be a bracket or not. But every later parameter has one too."""
    text, position = group[1:-1], 0
    runs: list[list[str]] = [[]]  # the pieces between one `=` and the next, with their spaces
    for piece in _pieces(text):
        start, position = position, text.index(piece, position) + len(piece)
        if _DEFAULT.match(text, position - 1) and piece == "=":
            runs.append([])
        else:
            runs[-1].append(text[start:position])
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
            if plain and name != "main" and not is_for_device and not before & _NOT_EXPORTED:
                return Definition(name, _parameters(head[index]), is_kernel)
            return None
    return None


def _definitions(text: str) -> Iterator[Definition]:
    head: list[str] = []
    for piece in _pieces(text):
        if piece == ";":
            head = []
        elif not piece.startswith("{"):
            head.append(piece)
        else:
            if head in (["extern", '"C"'], ["extern", '"C++"']):
                yield from _definitions(piece[1:-1])
            elif definition := _definition(head):
                yield definition
            head = []


def find_definitions(preprocessed: str, file_name: str) -> list[Definition]:
    """List the file's own non-static, non-template functions outside any class or namespace."""
    return list(_definitions(_own_text(preprocessed, file_name)))
