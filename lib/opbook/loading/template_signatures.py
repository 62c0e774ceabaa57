"""Finds a source's template kernels, and which arguments tell each template parameter."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from opbook.loading.signatures import Declaration, Definition, parameters_in
from opbook.toolchain.preprocessed import SPECIFIERS

_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict(__)?|__grid_constant__)\b")
_KEYWORDS = {"bool", "char", "short", "int", "long", "unsigned", "auto", "class", "typename"}
_NOT_NAMES = {*SPECIFIERS, "requires", "&", "|"}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a template."""

    #: As it was written, without its default, such as `int TILE`.
    text: str
    #: Empty if it has none.
    name: str
    kind: Literal["type", "value", "template"]
    #: Empty if it has none.
    default: str


@dataclass(frozen=True)
class Template:
    definition: Definition
    parameters: tuple[Parameter, ...]
    namespaces: tuple[str, ...]

    def __str__(self) -> str:
        listed = (p.text + f" = {p.default}" * bool(p.default) for p in self.parameters)
        return f"{self.definition.name}<{', '.join(listed)}>"

    def uses_of(self, parameter: Parameter, *, as_pointer: bool) -> list[int]:
        """List the kernel's parameters that are a `T*`, or else those that are a `T`."""
        if parameter.kind != "type" or not parameter.name:
            return []
        rest = r"(\*\s*\w*|\w*\s*\[[^\]]*\])" if as_pointer else r"\w*"
        shape = re.compile(rf"\s*{parameter.name}\b\s*{rest}\s*")
        texts = [_QUALIFIERS.sub("", text) for text in self.definition.parameters]
        return [index for index, text in enumerate(texts) if shape.fullmatch(text)]


def split_header(declaration: Declaration) -> tuple[list[tuple[str, str]], list[str]]:
    """Return each parameter of a leading `template <...>` with its default, and the words after."""
    head, words = declaration.head, declaration.words
    if words[:2] != ["template", "<"]:
        return [], words
    parameters, angles, values = [[""]], 1, set()
    for index in range(2, len(head) - 1):
        word, before, after = words[index], words[index - 1], head[index + 1]
        if word == "<" and after not in ("=", "<"):
            angles += before.isidentifier() and before not in values
        elif word == ">" and after != "=":
            angles -= 1
        if angles == 0:
            parts = [[" ".join(text.split()) for text in (*p, "")] for p in parameters]
            return [(part[0], part[1]) for part in parts if part[0]], words[index + 1 :]
        if angles == 1 and word in (",", "=") and words[index - 2] not in ("class", "typename"):
            values.add(before)  # so that `N < 4` opens no bracket
        if angles == 1 and word == ",":
            parameters.append([""])
        elif angles == 1 and word == "=" and len(parameters[-1]) == 1:
            parameters[-1].append("")
        else:
            parameters[-1][-1] += head[index]
    return [], words


def parameter_list(words: Sequence[str]) -> int | None:
    """Return the index of a function's `(...)` among the words after a header."""
    for index, (before, word) in enumerate(pairwise(words), 1):
        if word.startswith("(") and before not in _NOT_NAMES:
            return index
    return None


def _parameter(text: str, default: str, concepts: Collection[str]) -> Parameter:
    found = re.search(r"\(\s*[*&]\s*(\w+)\s*\)", text) or re.search(r"[\w>*&]\s*\b(\w+)$", text)
    name = found[1] if found and found[1] not in _KEYWORDS else ""
    if re.match(r"template\b", text):
        return Parameter(text, name, "template", default)
    sort = text.removesuffix(name).partition("<")[0].split("::")[-1].strip()
    is_type = sort in ("class", "typename") or sort in concepts
    return Parameter(text, name, "type" if is_type else "value", default)


def find_templates(declared: Sequence[Declaration], concepts: Collection[str]) -> list[Template]:
    """List the template kernels that are not overloaded or variadic."""
    templates: list[Template] = []
    functions: Counter[tuple[object, str]] = Counter()
    for declaration in declared:
        header, words = split_header(declaration)
        index = parameter_list(words)
        is_specialization = declaration.words[:3] == ["template", "<", ">"]
        if not (index and declaration.body and words[index - 1].isidentifier()):
            continue
        name, namespaces = words[index - 1], declaration.namespaces
        functions[namespaces, name] += not is_specialization
        parameters = tuple(_parameter(*parts, concepts) for parts in header)
        is_variadic = any("..." in p.text and p.kind != "template" for p in parameters)
        if parameters and "__global__" in words[:index] and not is_variadic:
            definition = Definition(name, parameters_in(words[index]), is_kernel=True)
            templates.append(Template(definition, parameters, namespaces))
    names = Counter(template.definition.name for template in templates)
    return [
        t
        for t in templates
        if names[t.definition.name] == functions[t.namespaces, t.definition.name] == 1
    ]
