"""Which cell each function came from, so that a check never passes an answer's earlier version.

A kernel keeps a function after its cell has changed. It is told each cell's id by JupyterLab and
VS Code, and the notebook's present text by opbook's JupyterLab extension.
"""

import dis
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from opbook._notebook import present_request
from opbook.course.torch_cells import Operator
from opbook.loading.functions import Function, Kernel
from opbook.loading.modules import Module
from opbook.loading.programs import Main
from opbook.loading.templates import TemplateKernel
from opbook.toolchain import BuildError

_PYTHON_HEADING = re.compile(r"^[# ]?(?:def|class) +(\w+) *\(([^()]*)", re.MULTILINE)
_CPP_HEADING = re.compile(r"\b(?!(?:if|for|while|switch|catch)\b)(\w+)\s*\(([^()]*)\)\s*\{")


def is_grading() -> bool:
    return bool(os.environ.get("NBGRADER_EXECUTION"))


def headings(text: str) -> dict[str, str]:
    """Return the parameters of each function that a cell seems to define, even if it is broken."""
    found = _PYTHON_HEADING.findall(text) + _CPP_HEADING.findall(text)
    return {name: "".join(parameters.split()) for name, parameters in found}


def is_new_version(name: str, earlier: str, later: str) -> bool:
    """Guess whether a cell rewrites an earlier one's function: it has its name or parameters."""
    defined = headings(later)
    return name in defined or headings(earlier).get(name) in defined.values()


@dataclass(frozen=True)
class Unbuilt:
    """Stands under a name whose cell did not build, and says so to whatever uses it."""

    _why: str
    _cell: str

    def __call__(self, *_: object) -> NoReturn:
        raise BuildError(self._why)

    __getitem__ = __call__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else BuildError(self._why)

    def __repr__(self) -> str:
        return f"<{self._why}>"


COMPILED = (Function, Kernel, TemplateKernel, Main, Module, Operator)


@dataclass(eq=False)
class _Run:
    """One execution of a cell."""

    text: str
    cell_id: str | None
    number: int
    error: str | None = None
    #: The next execution of the same cell.
    successor: "_Run | None" = None

    def newest(self) -> "_Run":
        run = self
        while run.successor:
            run = run.successor
        return run


def _is_the_notebooks(thing: object) -> bool:
    return isinstance(thing, FunctionType | type) and thing.__module__ == "__main__"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _parts(thing: Any) -> Iterator[object]:
    """Yield what a call of `thing` may use."""
    if isinstance(thing, FunctionType):
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                yield cell.cell_contents
        if _is_the_notebooks(thing):
            yield from (thing.__defaults__, thing.__kwdefaults__)
            yield from map(thing.__globals__.get, _names_in(thing.__code__))
    elif _is_the_notebooks(thing):
        yield from (*vars(thing).values(), *thing.__bases__)
    elif isinstance(thing, TemplateKernel):
        yield thing._made_from
    elif isinstance(thing, partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, tuple | list | dict):
        yield from filter(callable, thing.values() if isinstance(thing, dict) else thing)
    elif callable(thing) or isinstance(thing, classmethod):
        yield from (type(thing), getattr(thing, "__self__", None), getattr(thing, "__func__", None))


def _reach(answer: object) -> list[object]:
    found, waiting = {}, [answer]
    while waiting:
        if id(thing := waiting.pop()) not in found:
            found[id(thing)] = thing
            waiting += _parts(thing)
    return list(found.values())


class History:
    def __init__(self) -> None:
        self._namespace: dict[str, Any] = {}
        self._origins: WeakKeyDictionary[object, tuple[str, _Run]] = WeakKeyDictionary()
        self._by_cell: dict[str, _Run] = {}
        self._present = _Run("", None, 0)
        #: The last cell without an id that defines something, until a check has used it.
        self._unclaimed: _Run | None = None

    def follow(self, shell: Any) -> None:
        if self._namespace is not shell.user_ns:
            self._namespace = shell.user_ns
            shell.events.register("pre_run_cell", self._before)
            shell.events.register("post_run_cell", self._after)

    def _before(self, info: Any) -> None:
        run = _Run(info.raw_cell, getattr(info, "cell_id", None), self._present.number + 1)
        self._present = run
        if run.cell_id:
            if earlier := self._by_cell.get(run.cell_id):
                earlier.successor = run
            self._by_cell[run.cell_id] = run
        elif headings(run.text) and not re.search(r"\bcheck\(", run.text):
            self._unclaimed = run

    def _after(self, result: Any) -> None:
        if error := result and (result.error_before_exec or result.error_in_exec):
            self._present.error = type(error).__name__
        self._note_new_functions()

    def _note_new_functions(self) -> None:
        for name, thing in list(self._namespace.items()):
            members = vars(thing) if isinstance(thing, Module) else {}
            for own_name, own in [(name, thing), *members.items()]:
                if isinstance(own, COMPILED) or _is_the_notebooks(own):
                    self._origins.setdefault(own, (own_name, self._present))

    def _origins_of(self, answer: object) -> list[tuple[str, _Run]]:
        self._note_new_functions()
        own = [t for t in _reach(answer) if isinstance(t, COMPILED) or _is_the_notebooks(t)]
        return [self._origins[thing] for thing in own if thing in self._origins]

    def sources_of(self, answer: object) -> list[str]:
        """Return the text of each cell that `answer` was made from."""
        return list(dict.fromkeys(run.text for _, run in self._origins_of(answer)))

    def _guess_successor(self, origins: list[tuple[str, _Run]]) -> None:
        """Without ids, the last cell may be a new version, if it ran after the answer's cells."""
        last = self._unclaimed
        if last is None or is_grading():  # grading runs each cell once
            return
        earlier = [(name, run) for name, run in origins if run is not self._present]
        if any(run.number >= last.number for _, run in earlier):
            self._unclaimed = None
            return
        for name, run in earlier:
            if is_new_version(name, run.text, last.text):
                run.successor = last

    def why_outdated(self, answer: object) -> str | None:
        """Say why `answer` is not what the notebook's cells define at present, if it is not."""
        for thing in _reach(answer):
            if isinstance(thing, Unbuilt):
                return thing._why
        origins = self._origins_of(answer)
        self._guess_successor(origins)
        on_screen = present_request().get("metadata", {}).get("opbook", {}).get("cells")
        for name, run in origins:
            newest = run.newest()
            if newest.text != run.text:
                if newest.error:
                    return (
                        f"The cell of `{name}` last ended in {newest.error}, which left an earlier "
                        "version in place. Mend the cell, and run it again."
                    )
                if name in headings(newest.text) and not self._is_bound(name, run):
                    return (
                        f"The check holds an earlier version of `{name}`. Run the cells between "
                        "the answer and the check again."
                    )
                return (
                    f"The check calls `{name}`, which its cell no longer defines. If you renamed "
                    "it, give it that name again, and run the cell."
                )
            if run.cell_id and on_screen is not None and run.text not in on_screen:
                return f"The cell of `{name}` was changed or removed after it ran. Run it again."
        return None

    def _is_bound(self, name: str, run: _Run) -> bool:
        return (name, run) in self._origins_of(self._namespace.get(name))


history = History()
