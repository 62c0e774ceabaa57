"""Finds characters that look like C++ and are not, as pasting from a web page or a PDF brings."""

import re
import unicodedata
from collections.abc import Iterator

from opbook.toolchain.preprocessed import TOKEN

_PIECE = re.compile(
    r"""
      (?P<skipped> //(?:\\\r?\n|[^\n])* | /\*.*?\*/
                 | \#[ \t]*if[ \t]+0\b.*?\#[ \t]*(?:endif|else|elif) )
    | [^\x00-\x7f] |
    """
    + TOKEN.pattern,
    re.VERBOSE | re.DOTALL,
)
_MEANT = {
    "\u2018\u2019\u2032": "'",
    "\u201c\u201d\u201e\u2033": '"',
    "\u2010\u2011\u2012\u2013\u2014\u2212": "-",
    "\u00d7\u2217": "*",
}
_MAX_LISTED = 10


def _cure(character: str) -> str:
    if unicodedata.category(character) == "Cf":
        return "delete it"
    if character.isspace():
        return "type a plain space"
    plain = unicodedata.normalize("NFKC", character)
    plain = next((meant for kin, meant in _MEANT.items() if character in kin), plain)
    return f"type {plain} in its place" if plain.isascii() else "type it again in plain ASCII"


def _strays(text: str, only_invisible: bool) -> Iterator[tuple[int, str]]:
    """Yield each one's offset, outside comments and strings."""
    for piece in _PIECE.finditer(text):
        if piece["skipped"] or piece[0].endswith(('"', "'")):
            continue
        for offset, character in enumerate(piece[0], piece.start()):
            is_foreign = not character.isascii() and not f"a{character}".isidentifier()
            if unicodedata.category(character) == "Cf" or (is_foreign and not only_invisible):
                yield offset, character


def name_strays(file_name: str, content: bytes, only_invisible: bool = False) -> list[str]:
    """Return a compiler's kind of message for the first such character of each kind on a line."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    messages: dict[tuple[int, str], str] = {}
    for offset, character in () if text.isascii() else _strays(text, only_invisible):
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        name = unicodedata.name(character, "character").lower()
        messages.setdefault(
            (line, character),
            f"{file_name}:{line}:{column}: error: line {line} has a {name} "
            f"(U+{ord(character):04X}), perhaps from pasting: {_cure(character)}.",
        )
    listed, more = list(messages.values())[:_MAX_LISTED], len(messages) - _MAX_LISTED
    return listed + [f"There are {more} more like these."] * (more > 0)
