"""Tells whether a source keeps a variable on the device that may change.

Every library has its own copy of such a variable, so a kernel that is built apart would miss what
the others write. In doubt, the answer is yes.
"""

import re
from collections.abc import Sequence

from opbook.loading.signatures import Declaration
from opbook.loading.template_signatures import parameter_list, split_header
from opbook.toolchain.preprocessed import TOKEN

# Nothing else changes a `__constant__` variable.
_WRITES_SYMBOLS = re.compile(r"\bcuda(MemcpyToSymbol|GetSymbolAddress)\w*")
_STATIC = re.compile(r"(?<=[;{}])[^;{}]*?\bstatic\b[^;{}=]*")


def _is_constant(code: str) -> bool:
    marks = re.findall(r"\bconst(?:expr)?\b|\*", re.sub(r"=[^,]*|<.*>|\[.*?\]", "", code))
    return "constexpr" in marks or marks[-1:] == ["const"]


def _function(words: Sequence[str]) -> str | None:
    if "operator" in words:
        return "operator"
    index = parameter_list(words)
    return words[index - 1] if index and "=" not in words[:index] else None


def changing_variable(declared: Sequence[Declaration]) -> str | None:
    """Return the first piece of code that points to one."""
    heads = [split_header(declaration)[1] for declaration in declared]
    # `int v(n);` looks like a prototype, but nothing gives it a body.
    defined = {_function(words) for words, d in zip(heads, declared, strict=True) if d.body}
    for words, declaration in zip(heads, declared, strict=True):
        text = "".join(declaration.head)
        is_variable = words[:1] != ["template"] and _function(words) not in defined - {None}
        is_on_device = {"__device__", "__managed__"} & {*words} and "__shared__" not in words
        if is_variable and is_on_device and not _is_constant(" ".join(words)):
            return " ".join(text.split()).rstrip(" =")
        tokens = [token[0] for token in TOKEN.finditer(text + declaration.body)]
        code = " ".join(token for token in tokens if token[-1] not in "\"'")
        if call := _WRITES_SYMBOLS.search(code):
            return call[0]
        if {"__device__", "__global__"} & {*tokens}:
            for static in _STATIC.findall(code):
                is_method = "(" in static and not _function(words)
                if not (is_method or "__shared__" in static or _is_constant(static)):
                    return str(static).strip()
    return None
