"""An `asm` statement becomes a lambda that is called at once, with its operands left in place."""

import re
from collections.abc import Callable, Iterator

from opbook.sim.compiler.ptx import arithmetic, memory, warps
from opbook.sim.compiler.ptx.instruction import Instruction, Lacking, Registers
from opbook.sim.compiler.tokens import Tokens
from opbook.sim.compiler.unsupported import NO_MODEL, needs
from opbook.toolchain.preprocessed import unescape

_TRANSLATORS: dict[str, Callable[[Instruction], str]] = {
    **arithmetic.TRANSLATORS,
    **memory.TRANSLATORS,
    **warps.TRANSLATORS,
}
# Braces between instructions are dropped: each declaration gets a variable of its own anyway.
_PART = re.compile(r"\s*(?:[{}]|(?P<label>[\w$%=]+):(?!:)|(?P<text>[^;\s][^;]*)|;)")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def _label(name: str) -> str:
    return "opbook_" + name.encode().hex()


def _translate(text: str, registers: Registers) -> str:
    if declared := re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", text, re.DOTALL):
        return " ".join(
            registers.declare(name + suffix, declared[1])
            for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", declared[2])
            for suffix in (map(str, range(int(count))) if count else [""])
        )
    guard = re.match(r"@\s*(!?\s*[%\w$]+)\s+", text)
    instruction = Instruction(text[guard.end() if guard else 0 :], registers)
    try:
        if instruction.name in ("bra", "bra.uni"):
            code = f"goto {_label(instruction.split(1)[0])};"
        elif instruction.opcode in _TRANSLATORS:
            code = _TRANSLATORS[instruction.opcode](instruction)
            if instruction.modifiers:
                raise Lacking
        else:
            raise Lacking
        condition = f"if ({instruction.value(guard[1], 'pred')}) " if guard else ""
    except Lacking as lack:
        return needs(NO_MODEL, " ".join([instruction.name, *lack.args]))
    return f"{needs(instruction.needs, instruction.name)}{condition}{{ {code} }}"


def _body(text: str, registers: Registers) -> Iterator[str]:
    for part in _PART.finditer(_COMMENT.sub(" ", text).replace("%%", "%")):
        if part["label"]:
            yield f"{_label(part['label'])}:;"
        elif part["text"]:
            yield _translate(part["text"].strip(), registers)


def rewrite_asm(tokens: Tokens, keyword: int) -> None:
    if "(" not in tokens.words[keyword : keyword + 3]:
        return
    opening = tokens.words.index("(", keyword)
    closing, text, section = tokens.partner(opening), "", 0
    #: Each operand's constraint, and the position of its `(`.
    operands: list[tuple[str, int]] = []
    for index in tokens.outermost(opening + 1, closing):
        word = tokens.word(index)
        if word == "(":
            operands.append((tokens.word(index - 1), index))
        elif word in (":", "::"):
            section += len(word)
        elif not section:
            is_raw = word.startswith("R")
            text += word[word.index("(") + 1 : word.rindex(")")] if is_raw else _unquoted(word)
    registers = Registers()
    parameters, before, after = [], [], []
    for number, (constraint, _) in enumerate(operands):
        name, is_output = f"opbook_operand_{number}", constraint[1] in "=+"
        parameters.append(f"auto{'&' * is_output} {name}")
        first = "ptx::kUnset" if constraint[1] == "=" else f"ptx::bits_of({name})"
        before.append(registers.declare(f"%{number}", "b64" if "l" in constraint else "b32", first))
        after += [f"ptx::assign({name}, {registers.names[f'%{number}']});"] * is_output
    if not (code := list(_body(text, registers))):  # it only stops the optimizer
        before = after = []
    kept = {index for _, start in operands for index in range(start, tokens.partner(start) + 1)}
    for index in set(range(keyword, min(closing, len(tokens)))) - kept:
        tokens.erase(index, index)
    for _, start in operands[1:]:
        tokens[start].new = ", ("
    body = " ".join(["namespace ptx = ::opbook::sim::ptx;", *before, *code, *after])
    tokens[keyword].new = f"[]({', '.join(parameters)}) {{ {body} }}("


def _unquoted(literal: str) -> str:
    return unescape(re.sub(r"\\[tr]", " ", literal[1:-1]).replace("\\n", "\n"))
