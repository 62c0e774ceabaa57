"""Finds the functions that a C++ file defines, and what their parameters are called.

Only names are read here, from preprocessed text. The types come from the compiler: see `exports.h`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""
      (?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"   # raw string
    | "(?:\\.|[^"\\\n])*"                                      # string
    | \d(?:'?[\w.])*                                           # number, with digit separators
    | '(?:\\.|[^'\\\n])*'                                      # character
    | \w+ | :: | -> | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_LINE_MARKER = re.compile(r'# \d+ "(.*)"')
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
# These take parentheses without being the function's name.
_SPECIFIERS = {"__attribute__", "alignas", "decltype", "noexcept", "throw"}
# A definition with one of these before its name is not a plain, public function.
_NOT_EXPORTED = {"static", "template", "namespace", "operator", "consteval", "="}


@dataclass(frozen=True)
class Definition:
    """A function's name, and each parameter as it was written, such as `const float* x`."""

    name: str
    parameters: tuple[str, ...]


def _own_text(preprocessed: str, file_name: str) -> str:
    """Drop what came from headers, and the preprocessor's own lines."""
    kept, inside = [], True
    for line in preprocessed.splitlines():
        if marker := _LINE_MARKER.match(line):
            inside = marker[1].removeprefix("./") == file_name
        elif inside and not line.lstrip().startswith("#pragma"):
            kept.append(line)
    return "\n".join(kept)


def _pieces(text: str) -> Iterator[str]:
    """Yield the outermost tokens, with each bracketed group as a single piece."""
    depth = start = 0
    for token in _TOKEN.finditer(text):
        if depth == 0:
            start = token.start()
        depth = max(depth + (token[0] in _OPENERS) - (token[0] in _CLOSERS), 0)
        if depth == 0:
            yield text[start : token.end()]


def _parameters(group: str) -> tuple[str, ...]:
    parameters, angles, position, start = [], 0, 0, 0
    text = group[1:-1] + ","
    for piece in _pieces(text):
        position = text.index(piece, position) + len(piece)
        angles = max(angles + (piece == "<") - (piece == ">"), 0)
        if piece == "," and angles == 0:
            parameters.append(" ".join(text[start : position - 1].partition("=")[0].split()))
            start = position
    return () if parameters in ([""], ["void"]) else tuple(parameters)


def _definition(head: list[str]) -> Definition | None:
    """Read the pieces that stand before a body."""
    for index in range(2, len(head)):
        name = head[index - 1]
        if head[index].startswith("(") and name not in _SPECIFIERS:
            plain = name.isidentifier() and head[index - 2] not in ("::", "~")
            if plain and name != "main" and _NOT_EXPORTED.isdisjoint(head[:index]):
                return Definition(name, _parameters(head[index]))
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
