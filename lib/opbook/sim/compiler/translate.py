"""Rewrites the parts of preprocessed CUDA that are not C++, and keeps every line where it was.

What they become is in `include/opbook/sim/language.h`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opbook.sim.compiler import expressions, launches, ptx, variables
from opbook.sim.compiler.outline import Declaration, declarations, device_bodies, name_of
from opbook.sim.compiler.tokens import Tokens


class Function(NamedTuple):
    """A definition, as far as the checks on its assembly need it."""

    name: str
    file: str
    lines: range
    #: A function that runs on both sides is neither.
    is_host_only: bool
    is_device_only: bool


@dataclass(frozen=True)
class Translation:
    text: str
    functions: list[Function]
    has_volatile: bool = False
    #: Names among which are those of the host's variables that can change, and none of the GPU's.
    host_variables: frozenset[str] = frozenset()
    #: Whether it may copy other structs than CUDA's vectors.
    has_structs: bool = False


def _functions(tokens: Tokens, outline: list[Declaration]) -> list[Function]:
    named = [(name_of(tokens, d), d) for d in outline if d.parameters is not None]
    # A definition need not repeat the marker that its declaration has.
    marked = {name for name, d in named if d.runs_on_device and d.body is None}
    return [
        Function(
            name,
            tokens[d.body].file,
            range(tokens[d.first].line, tokens[d.last].line + 1),
            not d.runs_on_device and name not in marked and "constexpr" not in d.head,
            not d.runs_on_host,
        )
        for name, d in named
        if d.body is not None
    ]


def _host_variables(outline: list[Declaration]) -> frozenset[str]:
    allowed = {*variables.MARKERS, "const", "constexpr"}
    plain: set[str] = set()
    others = {"warpSize", "threadIdx", "blockIdx", "blockDim", "gridDim"}
    for declaration in outline:
        is_plain = declaration.parameters is None and not declaration.head & allowed
        (plain if is_plain else others).update(declaration.head)
    return frozenset(plain - others)


def _erase_markers(tokens: Tokens) -> None:
    for index, word in enumerate(tokens.words):
        # libstdc++ writes __attribute__((__noinline__)), so this one cannot be a macro.
        if word in variables.MARKERS or (word == "__noinline__" and tokens.word(index - 1) != "("):
            tokens.erase(index, index)


def _rewrite_calls(tokens: Tokens, outline: list[Declaration], is_extension: bool) -> None:
    for declaration in outline:
        if declaration.body is not None:
            body = range(declaration.body, declaration.last)
            expressions.mark_dropped_results(tokens, body)
            if is_extension and not declaration.runs_on_device:
                expressions.let_endings_throw(tokens, body)


def translate_host_code(preprocessed: str, is_extension: bool = False) -> Translation:
    """For plain C++ that calls CUDA's runtime, or is part of an extension."""
    tokens = Tokens(preprocessed)
    _rewrite_calls(tokens, list(declarations(tokens)), is_extension)
    return Translation(tokens.rewritten(), [])


def translate(
    preprocessed: str,
    is_fast: bool = False,
    is_linked: bool = False,
    unpacks: bool = False,
    is_extension: bool = False,
) -> Translation:
    """Return C++ for the simulator, or raise `BuildError` for something that it does not have.

    `is_linked` says whether other files may use its variables, and `unpacks` whether they may hand
    its kernels to cudaLaunchKernel.
    """
    tokens = Tokens(preprocessed)
    outline = list(declarations(tokens))
    bodies = [range(d.body, d.last) for d in outline if d.body is not None]
    _erase_markers(tokens)
    for body in device_bodies(tokens, outline):
        expressions.clamp_shifts(tokens, body)
        for index in body:
            if tokens.word(index) in ("asm", "__asm", "__asm__"):
                ptx.rewrite_asm(tokens, index)
    unpacks |= any(word.startswith(("cudaLaunch", "cudaGraphAddKernel")) for word in tokens.words)
    launches.refuse_member_kernels(tokens, outline)
    for declaration in outline:
        if declaration.is_kernel:
            launches.rewrite_kernel(tokens, declaration, is_fast, unpacks)
    _rewrite_calls(tokens, outline, is_extension)
    externs: set[str] = set()
    for index, word in enumerate(tokens.words):
        if word == "__launch_bounds__":
            tokens.erase(index, tokens.partner(index + 1))
        elif word == "__shared__":
            variables.rewrite_shared(tokens, index, is_fast, any(index in body for body in bodies))
        elif word in ("__device__", "__constant__", "__managed__"):
            variables.rewrite_variable(tokens, index, is_linked, externs)
        elif tokens.words[index : index + 3] == [*"<<<"] and tokens.word(index - 1) != "operator":
            launches.rewrite_launch(tokens, index)
    return Translation(
        tokens.rewritten(),
        _functions(tokens, outline),
        "volatile" in tokens.words,
        _host_variables(outline),
        not {"struct", "class", "union", "::"}.isdisjoint(tokens.words),
    )
