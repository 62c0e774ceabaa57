"""The user's part of preprocessed text, as tokens that can be rewritten where they stand."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from opbook.toolchain import BuildError
from opbook.toolchain.preprocessed import CLOSERS, OPENERS, TOKEN, stretches

SIM = "::opbook::sim::"
BOUNDARIES = (";", "{", "}")


@dataclass(slots=True)
class Token:
    text: str
    start: int
    file: str
    line: int
    #: What is written in its place.
    new: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def _read(text: str) -> Iterator[Token]:
    """System headers and the simulator's own are plain C++, unless they hold CUDA's keywords."""
    parts = list(stretches(text))
    markers = ("__global__", "__device__", "__shared__")
    with_cuda = {s.file for s in parts if any(text.find(m, s.start, s.end) >= 0 for m in markers)}
    for stretch in parts:
        if stretch.is_system and stretch.file not in with_cuda:
            continue
        line, position, skip_to = stretch.first_line, stretch.start, 0
        for match in TOKEN.finditer(text, stretch.start, stretch.end):
            line += text.count("\n", position, match.start())
            position = match.start()
            if match[0] == "#":  # a #pragma
                skip_to = text.index("\n", position)
            if position >= skip_to:
                yield Token(match[0], position, stretch.file, line, match[0])


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.all = list(_read(text))
        self.words = [token.text for token in self.all]
        self._partners: dict[int, int] = {}
        unclosed = []
        for index, word in enumerate(self.words):
            if word in OPENERS:
                unclosed.append(index)
            elif word in CLOSERS and unclosed:
                self._partners[index] = opener = unclosed.pop()
                self._partners[opener] = index

    def __getitem__(self, index: int) -> Token:
        return self.all[index]

    def __len__(self) -> int:
        return len(self.all)

    def word(self, index: int) -> str:
        return self.words[index] if 0 <= index < len(self.words) else ""

    def reads(self, index: int, words: str) -> bool:
        """Whether these single characters stand here with no space between them."""
        run = self.all[max(index, 0) : index + len(words)]
        return [t.text for t in run] == [*words] and run[-1].end - run[0].start == len(words)

    def partner(self, index: int) -> int:
        """Return the bracket that matches this one, or the end of the text that lacks it."""
        return self._partners.get(index, len(self) if self.word(index) in OPENERS else -1)

    def outermost(self, index: int, end: int | None = None) -> Iterator[int]:
        """Yield positions from `index` on. A bracketed group yields only its opener."""
        while index < min(len(self), len(self) if end is None else end):
            yield index
            index = (self.partner(index) if self.words[index] in OPENERS else index) + 1

    def start_of_declaration(self, index: int) -> int:
        while index > 0 and self.words[index - 1] not in (*BOUNDARIES, ":"):
            index -= 1
        return index

    def spelled(self, first: int, end: int) -> str:
        """Return these tokens on one line."""
        run = self.all[first:end]
        spaces = ["", *(" " * (a.end < b.start) for a, b in itertools.pairwise(run))]
        return "".join(space + token.new for space, token in zip(spaces, run, strict=False))

    def erase(self, first: int, last: int) -> None:
        for token in self.all[first : last + 1]:
            token.new = ""

    def error(self, index: int, message: str) -> BuildError:
        token = self.all[min(index, len(self) - 1)]
        return BuildError(f"{token.file}:{token.line}: error: {message}")

    def rewritten(self) -> str:
        pieces, position = [], 0
        for token in self.all:
            if token.new != token.text:
                # Padding keeps the columns of the compiler's messages right.
                pieces += [self.text[position : token.start], token.new.ljust(len(token.text))]
                position = token.end
        return "".join([*pieces, self.text[position:]])
