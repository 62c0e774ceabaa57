"""Finds the declarations of a source, and which of its functions run on the GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from opbook.sim.compiler.tokens import Tokens
from opbook.toolchain.preprocessed import SPECIFIERS

_AFTER_PARAMETERS = {"const", "volatile", "noexcept", "override", "final", "try"}
_SCOPES = {"namespace", "class", "struct", "union"}


class Declaration(NamedTuple):
    """By its tokens. A namespace or a class is its opening, its members and its closing."""

    first: int
    last: int
    #: For a function: the `(` of its parameters, and the `{` of its body if it has one.
    parameters: int | None
    body: int | None
    #: Its words before that, outside brackets.
    head: frozenset[str]

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.head

    @property
    def runs_on_device(self) -> bool:
        return self.is_kernel or "__device__" in self.head

    @property
    def runs_on_host(self) -> bool:
        return "__host__" in self.head or not self.runs_on_device


def _parameters(tokens: Tokens, first: int, end: int) -> int | None:
    angles = 0
    for index in tokens.outermost(first, end):
        word = tokens.word(index)
        if word == "operator":
            later = (i for i in range(index + 2, end) if tokens.word(i) == "(")
            return next(later, None)
        # A template's head may hold comparisons, and a marker is known to stand after it.
        if word == "<":
            is_shift = tokens.reads(index, "<<") or tokens.reads(index - 1, "<<")
            angles += not is_shift and not tokens.reads(index, "<=")
        angles -= word == ">"
        angles *= word not in ("__global__", "__device__")
        if angles <= 0 and word == "=":
            return None
        if angles <= 0 and word == "(" and tokens.word(index - 1) not in SPECIFIERS:
            return index
    return None


def _starts_body(tokens: Tokens, parameters: int, brace: int) -> bool:
    """The braces may also give a member its first value, in a constructor's list."""
    between = [tokens.word(i) for i in tokens.outermost(parameters, brace)]
    before = tokens.word(brace - 1)
    names_member = before == ">" or (before.isidentifier() and before not in _AFTER_PARAMETERS)
    return not (":" in between and names_member)


def declarations(tokens: Tokens) -> Iterator[Declaration]:
    first = index = 0
    while index < len(tokens):
        word, last = tokens.word(index), index
        if word in ("(", "[", "{"):
            last = tokens.partner(index)
        if word in (";", "{", "}"):
            parameters = _parameters(tokens, first, index)
            head = frozenset(map(tokens.word, tokens.outermost(first, index)))
            is_function = word == "{" and parameters and _starts_body(tokens, parameters, index)
            is_linkage = tokens.word(index - 2) == "extern" and tokens.word(index - 1)[:1] == '"'
            is_scope = not parameters and (head & _SCOPES or is_linkage)
            is_scope = is_scope and tokens.word(index - 1) != "="
            if word != "{" or is_function or is_scope:
                last = min(last, len(tokens) - 1) if is_function else index
                yield Declaration(first, last, parameters, index if is_function else None, head)
                first = last + 1
        index = last + 1


def device_bodies(tokens: Tokens, outline: list[Declaration]) -> Iterator[range]:
    """Yield the stretches of tokens that run on the GPU: functions, and the host's lambdas."""
    for declaration in outline:
        if declaration.body is not None and declaration.runs_on_device:
            yield range(declaration.body, declaration.last)
            continue
        for index in range(declaration.body or declaration.first, declaration.last):
            if tokens.word(index) == "__device__" and is_lambda(tokens, index):
                braces = (i for i in tokens.outermost(index) if tokens.word(i) == "{")
                if (body := next(braces, None)) is not None:
                    yield range(body, min(tokens.partner(body), len(tokens)))


def is_lambda(tokens: Tokens, marker: int) -> bool:
    marker -= tokens.word(marker - 1) == "__host__"
    return tokens.word(marker - 1) == "]" and tokens.word(marker - 2) != "]"


def name_of(tokens: Tokens, function: Declaration) -> str:
    """Return a function's bare name, or nothing for an operator."""
    assert function.parameters is not None
    index, angles = function.parameters - 1, 0
    while index > function.first and (angles or tokens.word(index) == ">"):
        angles += (tokens.word(index) == ">") - (tokens.word(index) == "<")
        index -= 1
    return "" if "operator" in function.head else tokens.word(index)
