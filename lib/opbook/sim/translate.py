"""Rewrites the parts of preprocessed CUDA that are not C++, and keeps every line where it was.

What they become is in `include/opbook/sim/language.h`.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from opbook.sim.unsupported import refuse_name
from opbook.toolchain import BuildError
from opbook.toolchain.preprocessed import CLOSERS, OPENERS, SPECIFIERS, TOKEN, stretches

_SIM = "::opbook::sim::"
_BOUNDARIES = (";", "{", "}")
_DROPPED = {"__global__", "__device__", "__host__", "__shared__", "__constant__"}


@dataclass
class _Token:
    text: str
    start: int
    file: str
    line: int
    #: What is written in its place.
    new: str


def _tokens(text: str) -> Iterator[_Token]:
    """Yield the user's tokens. System headers and the simulator's own are plain C++."""
    for stretch in stretches(text):
        line, position, skip_to = stretch.first_line, stretch.start, 0
        for match in () if stretch.is_system else TOKEN.finditer(text, stretch.start, stretch.end):
            line += text.count("\n", position, match.start())
            position = match.start()
            if match[0] == "#":  # a #pragma
                skip_to = text.index("\n", position)
            if position >= skip_to:
                yield _Token(match[0], position, stretch.file, line, match[0])


class _Translator:
    def __init__(self, text: str) -> None:
        self._tokens = list(_tokens(text))
        self._words = [token.text for token in self._tokens]
        self._numbers = itertools.count()

    def _word(self, index: int) -> str:
        return self._words[index] if 0 <= index < len(self._words) else ""

    def _fail(self, index: int, message: str) -> BuildError:
        token = self._tokens[index]
        return BuildError(f"{token.file}:{token.line}: error: {message}")

    def _partner(self, index: int) -> int:
        """Return the bracket that matches this one, or the end of the text that lacks it."""
        direction, depth = 1 if self._word(index) in OPENERS else -1, 0
        while self._word(index):
            depth += (self._word(index) in OPENERS) - (self._word(index) in CLOSERS)
            if depth == 0:
                break
            index += direction
        return index

    def _outermost(self, index: int) -> Iterator[int]:
        """Yield positions from `index` on. A bracketed group yields only its opener."""
        while self._word(index):
            yield index
            index = (self._partner(index) if self._word(index) in OPENERS else index) + 1

    def _start_of_declaration(self, index: int) -> int:
        while index > 0 and self._word(index - 1) not in (*_BOUNDARIES, ":"):
            index -= 1
        return index

    def _erase(self, first: int, last: int) -> None:
        for token in self._tokens[first : last + 1]:
            token.new = ""

    def _launch(self, opening: int) -> None:
        """`kernel<<<shape>>>(arguments)` becomes `launch(call of kernel, Config(shape), ...)`."""
        ends = (i for i in self._outermost(opening + 3) if self._words[i : i + 4] == [*">>>("])
        closing = next(ends, None)
        if closing is None or ";" in map(self._word, range(opening, closing)):
            raise self._fail(opening, "a launch is written kernel<<<grid, block>>>(arguments)")
        start = self._start_of_callee(opening - 1)
        self._erase(opening, opening + 2)
        self._erase(closing, closing + 3)
        prefix = f"{_SIM}launch([=](const auto&... opbook_arguments) {{ "
        self._tokens[start].new = prefix + self._tokens[start].new
        self._tokens[opening].new = f"(opbook_arguments...); }}, {_SIM}Config("
        self._tokens[closing].new = ")" if self._word(closing + 4) == ")" else "), "
        for token in self._tokens[closing + 3 : self._partner(closing + 3)]:
            if token.text == "__null":  # NULL would be copied as an integer
                token.new = "nullptr"

    def _start_of_callee(self, index: int) -> int:
        while index > 0:
            if self._word(index) == ">":
                depth = 0
                while index > 0 and (depth := depth + {">": 1, "<": -1}.get(self._word(index), 0)):
                    index = (self._partner(index) if self._word(index) == ")" else index) - 1
                index -= 1
            elif self._word(index) == "]":
                index = self._partner(index) - 1
            elif self._word(index) == ")":
                return max(self._partner(index), 0)
            elif self._word(index - 1) not in ("::", ".", "->"):
                break
            elif self._word(index - 2) in (*_BOUNDARIES, ")", "else"):
                return index - 1
            else:
                index -= 2
        return max(index, 0)

    def _kernel(self, marker: int) -> None:
        """The body says that it starts, with its launch bounds, and that it reached its end."""
        bounds = ""
        for index in self._outermost(self._start_of_declaration(marker)):
            if self._word(index) == "__launch_bounds__":
                last = self._partner(index + 1)
                inside = [token.text for token in self._tokens[index + 2 : last]]
                gaps = itertools.pairwise(self._tokens[index + 1 : last])
                spaces = [" " * (a.start + len(a.text) < b.start) for a, b in gaps]
                bounds = ", " + "".join(map(str.__add__, spaces, inside))
                self._erase(index, last)
            elif self._word(index) in _BOUNDARIES:
                if self._word(index) == "{" and self._word(last := self._partner(index)):
                    self._tokens[index].new += f" {_SIM}opbook_enter_kernel(__func__{bounds});"
                    self._tokens[last].new = f"{_SIM}opbook_reach_end_of_kernel(); }}"
                return

    def _declared_names(self, marker: int) -> tuple[list[int], int] | None:
        """Return the position of each variable's name and of the `;`, or None for a function."""
        names, angles, in_initializer = [], 0, False
        for index in self._outermost(marker + 1):
            word, before = self._word(index), self._word(index - 1)
            if not in_initializer:
                angles += (word == "<") - (word == ">")
                if word == "operator" or (word == "(" and not angles and before not in SPECIFIERS):
                    return None
                is_type_body = word == "{" and self._word(self._partner(index) + 1) not in ",;"
                ends_name = word in ("[", "=", "{", ",", ";", "__attribute__") and not is_type_body
                follows_name = before.isidentifier() and before not in _DROPPED
                is_trailing = word != "__attribute__" or self._word(
                    self._partner(index + 1) + 1
                ) in ("[", "=", ",", ";")
                if ends_name and follows_name and is_trailing and not angles:
                    names.append(index - 1)
                in_initializer = word == "=" and not angles
            elif word == ",":
                in_initializer = False
            if word == ";":
                return (names, index) if names else None
        return None

    def _shared(self, marker: int) -> None:
        """The declaration becomes a typedef, and the name a reference to the runtime's memory."""
        if not (declared := self._declared_names(marker)):
            raise self._fail(marker, "the simulator cannot read this __shared__ declaration")
        (names, end), start = declared, self._start_of_declaration(marker)
        is_dynamic = "extern" in self._words[start:end]
        for index in itertools.takewhile(end.__gt__, self._outermost(start)):
            if self._word(index) == "=":
                raise self._fail(index, "a __shared__ variable cannot have an initializer")
            if self._word(index) in ("static", "extern"):
                self._erase(index, index)
            elif self._words[index : index + 2] == ["[", "["]:
                self._erase(index, self._partner(index))
            elif self._word(index) in ("__attribute__", "alignas"):  # every array is well aligned
                self._erase(index, self._partner(index + 1))
        self._tokens[start].new = "typedef " + self._tokens[start].new
        for index in names:
            name, own = self._word(index), f"opbook_shared_{next(self._numbers)}"
            self._tokens[index].new = own
            if is_dynamic:
                added = (
                    f"static auto& {name} = *static_cast<{own}*>({_SIM}opbook_dynamic_shared()); "
                    f'const bool {own}_named = {_SIM}name_dynamic<{own}>("{name}");'
                )
            else:
                added = (
                    f"static void* {own}_at; "
                    f'static auto& {name} = {_SIM}declare_shared<{own}>("{name}", {own}_at);'
                )
            self._tokens[end].new += f" {added}"

    def _variable(self, marker: int) -> None:
        """The declaration gives the first value, and the name refers to a copy in the runtime."""
        is_lambda = self._word(marker - 1) == "]" and self._word(marker - 2) != "]"
        if is_lambda or not (declared := self._declared_names(marker)):
            return
        names, end = declared
        head = set(self._words[self._start_of_declaration(marker) : names[0]])
        if "__shared__" in head:
            return
        # These must stay what they are, to serve in constant expressions or name other storage.
        is_scalar_constant = "const" in head and "*" not in head and self._word(names[0] + 1) != "["
        if is_scalar_constant or head & {"constexpr", "template", "extern"}:
            return
        space = "constant" if "__constant__" in head else "global"
        for index in names:
            name = self._word(index)
            if self._tokens[index].new == name:
                self._tokens[index].new = own = f"opbook_initial_{name}"
                self._tokens[end].new += (
                    f" static void* {own}_at; static auto& {name} = "
                    f'{_SIM}declare_variable<{_SIM}Space::{space}>("{name}", {own}_at, {own});'
                )

    def rewrite(self) -> list[_Token]:
        for index, token in enumerate(self._tokens):
            refuse_name(token.text, self._word(index + 1), token.file, token.line)
            # libstdc++ writes __attribute__((__noinline__)), so this one cannot be a macro.
            is_noinline = token.text == "__noinline__" and self._word(index - 1) != "("
            if token.text in _DROPPED or is_noinline:
                token.new = ""
        for index, word in enumerate(self._words):
            if word == "__global__":
                self._kernel(index)
            elif word == "__shared__":
                self._shared(index)
            elif word in ("__device__", "__constant__"):
                self._variable(index)
            elif self._words[index : index + 3] == [*"<<<"] and self._word(index - 1) != "operator":
                self._launch(index)
        return [token for token in self._tokens if token.new != token.text]


def translate(preprocessed: str) -> str:
    """Return C++ for the simulator, or raise `BuildError` for something that it does not have."""
    pieces, position = [], 0
    for token in _Translator(preprocessed).rewrite():
        # Padding keeps the columns of the compiler's messages right, where the new text is shorter.
        pieces += [preprocessed[position : token.start], token.new.ljust(len(token.text))]
        position = token.start + len(token.text)
    return "".join([*pieces, preprocessed[position:]])
