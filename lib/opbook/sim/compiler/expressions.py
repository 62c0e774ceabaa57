"""Rewrites shifts in device code, runtime calls whose results nobody reads, and calls of exit."""

import functools
import re
from pathlib import Path

from opbook.sim.compiler.tokens import BOUNDARIES, SIM, Tokens

_HEADERS = Path(__file__).parents[1] / "include" / "opbook" / "sim"
_ARITHMETIC = {"+", "-", "*", "/", "%"}
_ENDINGS = ("exit", "abort", "__assert_fail")


def clamp_shifts(tokens: Tokens, body: range) -> None:
    """A GPU shifts all bits out by a count that a CPU would take modulo 32."""
    # For each open bracket: how many `<` may still be waiting for a template's `>`.
    angles, skip_to = [0], 0
    for index in body:
        word = tokens.word(index)
        if index < skip_to:
            continue
        is_left = tokens.reads(index, "<<") if word == "<" else False
        is_right = word == ">" and angles[-1] < 2 and tokens.reads(index, ">>")
        if is_left or is_right:
            skip_to, count = index + 2, tokens.word(index + 2)
            is_literal = count[:1].isdigit() and tokens.word(index + 3) not in _ARITHMETIC
            is_special = count in ("=", "<", ">", ".") or tokens.word(index - 1) in (
                "operator",
                ".",
            )
            if not is_literal and not is_special:
                tokens[index + 1].new += f" {SIM}Clamp() {word * 2}"
            skip_to += count == word
        elif word in ("(", "[", "{"):
            angles.append(0)
        elif word in (")", "]", "}") and len(angles) > 1:
            angles.pop()
        elif word == ";":
            angles[-1] = 0
        elif word == "<" and tokens.word(index - 1).isidentifier():
            angles[-1] += tokens.word(index + 1) != "="
        elif word == ">":
            angles[-1] = max(angles[-1] - 1, 0)


@functools.cache
def runtime_functions() -> frozenset[str]:
    names = ("api", "overloads", "graphs", "textures")
    text = "".join((_HEADERS / f"{name}.h").read_text() for name in names)
    return frozenset(re.findall(r"cudaError_t (cuda\w+)\(", text))


def _starts_statement(tokens: Tokens, index: int) -> bool:
    before = tokens.word(index - 1)
    if before == ")":
        opening = tokens.partner(index - 1)
        is_cast = tokens.words[opening:index] == ["(", "void", ")"]
        return is_cast or tokens.word(opening - 1) in ("if", "for", "while", "constexpr")
    if before == ":":
        return tokens.word(tokens.start_of_declaration(index - 1)) in ("case", "default")
    return before in (*BOUNDARIES, "else", "do")


def _is_never_read(tokens: Tokens, name: int, body: range) -> bool:
    """Whether this is a local variable that is only ever assigned to."""
    uses = [index for index in body if tokens.word(index) == tokens.word(name)]
    if tokens.word(uses[0] - 1) not in ("cudaError_t", "cudaError", "auto", "int"):
        return False
    later = [index for index in uses if index > name]
    is_in_loop = any(word in ("for", "while", "goto") for word in tokens.words[uses[0] : name])
    return all(
        tokens.word(index + 1) == "=" and tokens.word(index + 2) != "="
        for index in (uses[1:] if is_in_loop else later)
    )


def let_endings_throw(tokens: Tokens, body: range) -> None:
    """C declares that these never throw, and the engine's must, for Python to live on."""
    for index in body:
        if tokens.word(index) not in _ENDINGS or tokens.word(index + 1) != "(":
            continue
        start = index - (tokens.word(index - 1) == "::")
        start -= start < index and tokens.word(start - 1) == "std"
        if tokens.word(index) == "__assert_fail" or _starts_statement(tokens, start):
            tokens.erase(start, index)
            tokens[index].new = f"::opbook_hook_{tokens.word(index).lstrip('_')}"


def mark_dropped_results(tokens: Tokens, body: range) -> None:
    for index in body:
        name = tokens.word(index)
        can_fail = name in runtime_functions() or name.startswith(("cublas", "curandGenerate"))
        if not can_fail or tokens.word(index + 1) != "(":
            continue
        start, end = index - (tokens.word(index - 1) == "::"), tokens.partner(index + 1)
        if tokens.word(end + 1) != ";":
            continue
        is_dropped = _starts_statement(tokens, start)
        if tokens.word(start - 1) == "=" and tokens.word(start - 2).isidentifier():
            is_plain = tokens.word(start - 3).isidentifier() or _starts_statement(tokens, start - 2)
            is_dropped = is_plain and _is_never_read(tokens, start - 2, body)
        if is_dropped:
            tokens[start].new = f"({SIM}Dropped(), " + tokens[start].new
            tokens[end].new += ")"
