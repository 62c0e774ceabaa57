"""Gives `__CUDA_ARCH__` to device code alone.

nvcc compiles a source twice, with and without that macro. Here it is compiled once, so the two
preprocessed texts are merged: the host's, with each device function taken from the other.
"""

import difflib
from collections.abc import Iterator

from opbook.sim.compiler.outline import Declaration, declarations
from opbook.sim.compiler.tokens import SIM, Tokens

#: An insertion or a replacement: where it starts and ends in the host's text, and the new text.
_Change = tuple[int, int, str]


def _heading(tokens: Tokens, declaration: Declaration) -> str:
    end = declaration.last + 1 if declaration.body is None else declaration.body
    return " ".join(tokens.words[declaration.first : end])


def _marker(tokens: Tokens, index: int) -> str:
    token = tokens[min(index, len(tokens) - 1)]
    name = token.file.replace("\\", "\\\\").replace('"', '\\"')
    return f'\n# {token.line} "{name}"\n'


def _excerpt(tokens: Tokens, first: int, last: int) -> str:
    return _marker(tokens, first) + tokens.text[tokens[first].start : tokens[last].end]


def _merge_bodies(
    host: Tokens, own: Declaration, device: Tokens, twin: Declaration
) -> Iterator[_Change]:
    if own.body is None or twin.body is None or not own.runs_on_device:
        return
    if host.words[own.body : own.last] == device.words[twin.body : twin.last]:
        return
    body = _excerpt(device, twin.body, twin.last)
    if own.runs_on_host:
        on_device = f"{SIM}opbook_is_on_device()"
        if "constexpr" in own.head:
            on_device = f"!__builtin_is_constant_evaluated() && {on_device}"
        body = f"{{ if ({on_device}) {body} else {_excerpt(host, own.body, own.last)} }}"
    yield host[own.body].start, host[own.last].end, body + _marker(host, own.last)


def _merge_differences(
    host: Tokens, own: list[Declaration], device: Tokens, twins: list[Declaration], at: int
) -> Iterator[_Change]:
    """`at` is the host's token before which these stand."""
    if own and twins:
        # A function is compiled for one side, but a type or a constant would have to be both.
        if shared := [d for d in own if d.parameters is None and not d.runs_on_device]:
            raise host.error(
                shared[0].first,
                "`__CUDA_ARCH__` makes this declaration differ between the host and the device, "
                "which the simulator lacks a way to do. Move the #if into the functions",
            )
        twins = [twin for twin in twins if twin.runs_on_device]
    for declaration in own:
        if declaration.runs_on_device and (twins or not declaration.runs_on_host):
            yield (
                host[declaration.first].start,
                host[declaration.last].end,
                _marker(host, declaration.last),
            )
    added = "".join(_excerpt(device, twin.first, twin.last) for twin in twins)
    position = host[at].start if at < len(host) else len(host.text)
    yield position, position, added + _marker(host, at)


def merge(for_host: str, for_device: str) -> str:
    host, device = Tokens(for_host), Tokens(for_device)
    if not host or host.words == device.words:
        return for_device if not host else for_host
    own, twins = list(declarations(host)), list(declarations(device))
    headings = [_heading(host, d) for d in own], [_heading(device, d) for d in twins]
    changes: list[_Change] = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, *headings, autojunk=False).get_opcodes():
        if tag == "equal":
            for declaration, twin in zip(own[a:b], twins[c:d], strict=True):
                changes += _merge_bodies(host, declaration, device, twin)
        else:
            at = own[a].first if a < len(own) else len(host)
            changes += _merge_differences(host, own[a:b], device, twins[c:d], at)
    pieces, position = [], 0
    for start, end, text in sorted(changes):
        pieces += [for_host[position:start], text]
        position = end
    return "".join([*pieces, for_host[position:]])
