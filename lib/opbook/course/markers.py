"""Finds a mistyped marker, which would let students have what it was meant to hide."""

import re
from difflib import get_close_matches

from opbook.course.notebooks import CourseError

_REGIONS = ("SOLUTION", "HIDDEN TESTS", "MARK SCHEME")
_EDGES = {"BEGIN": "BEGIN", "START": "BEGIN", "END": "END", "STOP": "END"}
_NOUNS = {region.replace(" ", ""): region for region in _REGIONS} | dict.fromkeys(
    ["HIDDEN", "TESTSHIDDEN", "SECRETTESTS", "PRIVATETESTS"], "HIDDEN TESTS"
)
_HEADING = re.compile(r"HIDDENTESTS?(BELOW|FOLLOW|HERE)?")
_COMMENT = re.compile(r"#|//|/\*|<!--|^\s*==")
_ONLY_CAPITALS = re.compile(r"""[A-Z\s"']+""")


def _nearest(letters: str, spellings: dict[str, str], likeness: float) -> str | None:
    close = get_close_matches(letters, spellings, n=1, cutoff=likeness)
    return spellings[close[0]] if close else None


def _marker_like(words: list[str]) -> str | None:
    letters = "".join(word for word in words if word != "OF")
    for cut in range(3, 7):
        for edge, noun in [(letters[:cut], letters[cut:]), (letters[-cut:], letters[:-cut])]:
            if (first := _nearest(edge, _EDGES, 0.75)) and (second := _nearest(noun, _NOUNS, 0.8)):
                return f"{first} {second}"
    return None


def _meant(line: str, source: str, is_code: bool) -> str | None:
    comment = _COMMENT.search(line)
    if is_code and not comment and not _ONLY_CAPITALS.fullmatch(line):
        return None
    text = line[comment.end() if comment else 0 :]
    # A colon or a bracket may start a remark, or stand inside the marker.
    readings = re.split("[(:]", text)[0], text
    return next(filter(None, (_meant_by(each, line, source, is_code) for each in readings)), None)


def _meant_by(text: str, line: str, source: str, is_code: bool) -> str | None:
    written = re.findall(r"[A-Za-z]+", text)
    words = [word.upper() for word in written]
    is_bare = _HEADING.fullmatch("".join(words))
    if is_code and is_bare and "BEGIN HIDDEN TESTS" not in source:
        return "BEGIN HIDDEN TESTS"
    # Words may follow a marker that stands out. A sentence that merely begins like one is none.
    stands_out = "###" in line or written[:1] == words[:1]
    lengths = [length for length in range(1, 5) if stands_out or length == len(words)]
    return next(filter(None, (_marker_like(words[:length]) for length in lengths)), None)


def refuse_mistyped_markers(source: str, is_code: bool) -> None:
    for line in source.split("\n"):
        is_exact = any(f"{edge} {name}" in line for edge in ("BEGIN", "END") for name in _REGIONS)
        if not is_exact and (meant := _meant(line, source, is_code)):
            raise CourseError(
                f"{line.strip()!r} looks like a marker. Write exactly {meant}, or reword it"
            )
