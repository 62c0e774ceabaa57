"""Rewrites kernels, and their launches with `<<<...>>>`."""

import itertools
import re
from collections.abc import Iterator

from opbook.sim.compiler.outline import Declaration
from opbook.sim.compiler.tokens import BOUNDARIES, SIM, Tokens
from opbook.sim.compiler.variables import note

_ZERO = re.compile(r"0[xX]?0*[uUlL]*|__null")
_VALUES = {"int", "float", "double", "bool", "char", "long", "short", "unsigned", "size_t", "*"}


def _start_of_callee(tokens: Tokens, index: int) -> int:
    while index > 0:
        word = tokens.word(index)
        if word == ">":
            depth = 0
            while index > 0 and (depth := depth + {">": 1, "<": -1}.get(tokens.word(index), 0)):
                index = (tokens.partner(index) if tokens.word(index) == ")" else index) - 1
            index -= 1
        elif word == "]":
            index = tokens.partner(index) - 1
        elif word == ")":
            return max(tokens.partner(index), 0)
        elif tokens.word(index - 1) not in ("::", ".", "->"):
            break
        elif tokens.word(index - 2) in (*BOUNDARIES, ")", "else"):
            return index - 1
        else:
            index -= 2
    return max(index, 0)


def _end_of_template(tokens: Tokens, opening: int, end: int) -> int:
    """Return the `>` that closes this `<`, or `opening` itself if it is a comparison."""
    depth = 0
    for index in tokens.outermost(opening, end):
        depth += (tokens.word(index) == "<") - (tokens.word(index) == ">")
        if depth == 0:
            is_value = tokens.word(index + 1)[:1].isdigit() or tokens.word(index + 1) == "="
            return opening if is_value else index
    return opening


def _split(tokens: Tokens, opening: int) -> Iterator[range]:
    """Yield what stands between the commas in these parentheses."""
    first, end, skip_to = opening + 1, min(tokens.partner(opening), len(tokens)), 0
    for index in tokens.outermost(first, end):
        if index > skip_to and tokens.word(index) == "<":
            skip_to = _end_of_template(tokens, index, end)
        elif index > skip_to and tokens.word(index) == ",":
            yield range(first, index)
            first = index + 1
    if first < end:
        yield range(first, end)


def rewrite_launch(tokens: Tokens, opening: int) -> None:
    """`kernel<<<shape>>>(arguments)` becomes `launch(call of kernel, Config(shape), arguments)`."""
    ends = (i for i in tokens.outermost(opening + 3) if tokens.words[i : i + 4] == [*">>>("])
    closing = next(ends, None)
    if closing is None or ";" in tokens.words[opening:closing]:
        raise tokens.error(opening, "a launch is written kernel<<<grid, block>>>(arguments)")
    arguments = [argument for argument in _split(tokens, closing + 3) if argument]
    # A literal 0 and braces mean something only beside their parameter, so they move to the call.
    moved = [
        argument
        for argument in arguments
        if tokens.word(argument[0]) == "{"
        or (len(argument) == 1 and _ZERO.fullmatch(tokens.word(argument[0])))
    ]
    parameters, passed = ["auto&... opbook_arguments"], ["opbook_arguments..."]
    if moved:
        parameters, passed = [], []
        for number, argument in enumerate(arguments):
            pack = "..." * tokens.reads(argument[-1] - 2, "...")
            parameters.append(f"auto&{pack} opbook_{number}")
            passed.append(f"opbook_{number}{pack}")
            if argument in moved:
                passed[-1] = tokens.spelled(argument.start, argument.stop)
                tokens.erase(argument[0], argument[-1])
                tokens[argument[0]].new = "0"
    start = _start_of_callee(tokens, opening - 1)
    tokens.erase(opening, opening + 2)
    tokens.erase(closing, closing + 3)
    tokens[start].new = f"{SIM}launch([&]({', '.join(parameters)}) {{ {tokens[start].new}"
    tokens[opening].new = f"({', '.join(passed)}); }}, {SIM}Config("
    tokens[closing].new = "), " if arguments else ")"


def _signature(tokens: Tokens, opening: int) -> str:
    parameters = []
    for parameter in _split(tokens, opening):
        defaults = (
            i for i in tokens.outermost(parameter.start, parameter.stop) if tokens.word(i) == "="
        )
        parameters.append(tokens.spelled(parameter.start, next(defaults, parameter.stop)))
    return f"void({', '.join(parameters)})"


def _parameter_names(tokens: Tokens, opening: int) -> str:
    """Return a string literal with a 0 behind each name. Those of a pack are not known."""
    names = []
    for parameter in _split(tokens, opening):
        words = map(tokens.word, tokens.outermost(parameter.start, parameter.stop))
        declared = [*itertools.takewhile(lambda word: word != "=", words)]
        if "." in declared:
            break
        names += [word for word in declared if word.isidentifier()][-1:]
    return '"' + "".join(f"{name}\\0" for name in names) + '"'


def refuse_member_kernels(tokens: Tokens, outline: list[Declaration]) -> None:
    end_of_class = 0
    for part in outline:
        if tokens.word(part.last) == "{" and part.head & {"class", "struct", "union"}:
            end_of_class = max(end_of_class, tokens.partner(part.last))
        elif part.is_kernel and part.last < end_of_class and not part.head & {"friend", "static"}:
            raise tokens.error(
                part.parameters or part.first,
                "a __global__ function cannot be a member. Declare it outside the class",
            )


def rewrite_kernel(tokens: Tokens, kernel: Declaration, is_fast: bool, unpacks: bool) -> None:
    """The body says that it starts, with its launch bounds, and that it reached its end.

    With `unpacks` it also tells its parameters, which cudaLaunchKernel needs.
    """
    bounds, head = "", range(kernel.first, kernel.body or kernel.last)
    for index in head:
        if tokens.word(index) == "__launch_bounds__":
            bounds = tokens.spelled(index + 2, tokens.partner(index + 1))
    if kernel.parameters is None:
        return
    result = set(map(tokens.word, tokens.outermost(kernel.first, kernel.parameters)))
    if "<" not in result and result & _VALUES:
        raise tokens.error(
            kernel.parameters,
            "a __global__ function must return void. Write its result through a pointer",
        )
    if kernel.body is None or tokens.word(kernel.last) != "}":
        return
    start = [note("kernel", f"{SIM}launch_bound({bounds})")]
    if unpacks:
        start.append(
            f"{SIM}Unpacker<{_signature(tokens, kernel.parameters)}>::opbook_unpack(0, 0);"
        )
    names = _parameter_names(tokens, kernel.parameters)
    start.append(f"{SIM}opbook_enter_kernel(__func__, {names}, &{SIM}dynamic_view);")
    tokens[kernel.body].new += " " + " ".join(start)
    # The `return` is an error in a kernel that should return a value.
    tokens[kernel.last].new = f"{SIM}opbook_reach_end_of_kernel();" * (not is_fast) + " return; }"
