"""Reads the preprocessor's output: its tokens, and the file and line that each line came from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TOKEN = re.compile(
    r"""
      (?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"   # raw string
    | "(?:\\.|[^"\\\n])*"                                      # string
    | \d(?:'?[\w.])*                                           # number, with digit separators
    | '(?:\\.|[^'\\\n])*'                                      # character
    | \w+ | :: | -> | \S
    """,
    re.VERBOSE | re.DOTALL,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
#: These take parentheses without being a function's name.
SPECIFIERS = {"__attribute__", "__launch_bounds__", "alignas", "decltype", "noexcept", "throw"}

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"([ \d]*)\n', re.MULTILINE)


class Stretch(NamedTuple):
    """The text between two line markers, by its offsets."""

    file: str
    first_line: int
    is_system: bool
    start: int
    end: int


def unescape(name: str) -> str:
    """Read a file's name as compilers quote it."""
    return os.fsdecode(os.fsencode(name).decode("unicode_escape").encode("latin-1"))


def files_of_rule(rule: str, folder: Path) -> list[Path]:
    """Return what a rule for make depends on. The compiler that wrote it ran in `folder`."""
    listed = rule.replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    names = [re.sub(r"\\([ #])", r"\1", name) for name in re.findall(r"(?:\\ |\S)+", listed)]
    return [folder / name.replace("$$", "$") for name in names]


def stretches(text: str) -> Iterator[Stretch]:
    markers = list(_LINE_MARKER.finditer(text))
    ends = [marker.start() for marker in markers[1:]] + [len(text)]
    if not markers:
        return
    for marker, end in zip(markers, ends, strict=True):
        if marker.end() < end:
            file = unescape(marker[2]).removeprefix("./")
            yield Stretch(file, int(marker[1]), "3" in marker[3], marker.end(), end)
