"""Rewrites `__shared__`, `__device__`, `__constant__` and `__managed__` variables.

Each becomes a reference to an array of the engine's. Fast code has no use for that in shared
memory: a system thread runs one block at a time, so there it is a thread-local variable.
"""

import itertools

from opbook.sim.compiler.outline import is_lambda
from opbook.sim.compiler.tokens import SIM, Tokens
from opbook.toolchain.preprocessed import SPECIFIERS

MARKERS = {"__global__", "__device__", "__host__", "__shared__", "__constant__", "__managed__"}


def note(name: str, value: str) -> str:
    """Return a statement that leaves a constant in the assembly, for tables.py to find."""
    constant = f"::std::integral_constant<long, {value}>::value"
    return f'__asm__ volatile(".set opbook_note_{name}, %c0" : : "n"({constant}));'


def _declared_names(tokens: Tokens, marker: int) -> tuple[list[int], int] | None:
    """Return the position of each variable's name and of the `;`, or None for a function."""
    names, angles, in_initializer = [], 0, False
    for index in tokens.outermost(marker + 1):
        word, before = tokens.word(index), tokens.word(index - 1)
        if not in_initializer:
            angles += (word == "<") - (word == ">")
            if word == "(" and not angles and before not in SPECIFIERS:
                # Unless it is like `float (*rows)[32]`, it starts parameters.
                if tokens.word(index + 1) != "*":
                    return None
                inside = tokens.outermost(index + 1, tokens.partner(index))
                names += [i for i in inside if tokens.word(i).isidentifier()][-1:]
                in_initializer = True
                continue
            if word == "operator":
                return None
            is_type_body = word == "{" and tokens.word(tokens.partner(index) + 1) not in ",;"
            ends_name = word in ("[", "=", "{", ",", ";", "__attribute__") and not is_type_body
            follows_name = before.isidentifier() and before not in MARKERS
            is_trailing = word != "__attribute__" or tokens.word(tokens.partner(index + 1) + 1) in (
                *"[=,;",
            )
            if ends_name and follows_name and is_trailing and not angles:
                names.append(index - 1)
            in_initializer = word == "=" and not angles
        elif word == ",":
            in_initializer = False
        if word == ";":
            return (names, index) if names else None
    return None


def rewrite_shared(tokens: Tokens, marker: int, is_fast: bool, is_in_function: bool) -> None:
    """The declaration becomes a typedef, and the name is declared after it."""
    if not (declared := _declared_names(tokens, marker)):
        raise tokens.error(marker, "the simulator cannot read this __shared__ declaration")
    (names, end), start = declared, tokens.start_of_declaration(marker)
    is_dynamic = "extern" in tokens.words[start:end]
    for index in itertools.takewhile(end.__gt__, tokens.outermost(start)):
        if tokens.word(index) == "=":
            raise tokens.error(index, "a __shared__ variable cannot have an initializer")
        if tokens.word(index) in ("static", "extern"):
            tokens.erase(index, index)
        elif tokens.words[index : index + 2] == ["[", "["]:
            tokens.erase(index, tokens.partner(index))
        elif tokens.word(index) in ("__attribute__", "alignas"):  # every array is well aligned
            tokens.erase(index, tokens.partner(index + 1))
    tokens[start].new = "typedef " + tokens[start].new
    for index in names:
        name, own = tokens.word(index), f"opbook_shared_{index}"
        tokens[index].new = own
        dynamic = f"auto& {name} = *({own}*){SIM}opbook_dynamic_shared();"
        if is_dynamic and is_fast:
            added = f"static thread_local {dynamic}"
        elif is_dynamic:
            added = f'static {dynamic} const bool {own}_named = {SIM}name_dynamic<{own}>("{name}");'
        elif is_fast:
            added = (
                f"alignas(128) static thread_local {own} {name}; "
                f"static thread_local bool {own}_noted = "
                f"{SIM}opbook_note_shared(__builtin_addressof({name}), sizeof({own}));"
            )
        else:
            added = (
                f"static void* {own}_at; "
                f'static auto& {name} = {SIM}declare_shared<{own}>("{name}", {own}_at);'
            )
        if is_in_function and not is_dynamic:
            added += " " + note(f"shared_{index}", f"sizeof({own})")
        tokens[end].new += f" {added}"


def rewrite_variable(tokens: Tokens, marker: int, is_linked: bool, externs: set[str]) -> None:
    """The declaration gives the first value, and the name refers to a copy in the engine.

    `is_linked` says whether other files can use it, as they can under nvcc's `-rdc`. `externs`
    gathers the names that have been declared `extern`.
    """
    if is_lambda(tokens, marker) or not (declared := _declared_names(tokens, marker)):
        return
    (names, end), start = declared, tokens.start_of_declaration(marker)
    head = set(tokens.words[start : names[0]])
    # These must stay what they are, to serve in constant expressions.
    is_scalar_constant = "const" in head and "*" not in head and tokens.word(names[0] + 1) != "["
    if is_scalar_constant or head & {"constexpr", "template", "__shared__"}:
        return
    space = "constant" if "__constant__" in head else "global"
    home = "managed" if "__managed__" in head else "device"
    is_elsewhere = "extern" in head and "=" not in tokens.words[names[0] : end]
    linkage = "" if is_linked and "static" not in head else "static"
    for index in names:
        name = tokens.word(index)
        if tokens[index].new != name:
            continue
        tokens[index].new = own = f"opbook_initial_{name}"
        if is_elsewhere:
            tokens[end].new += f" extern decltype({own})& {name};"
            externs.add(name)
            continue
        declare = f"{SIM}declare_variable<{SIM}Space::{space}, {SIM}Home::{home}>"
        tokens[end].new += (
            f" static void* {own}_at; {'' if name in externs else linkage} "
            f'decltype({own})& {name} = {declare}("{name}", {own}_at, {own});'
        )
