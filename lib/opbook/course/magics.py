"""Cell magics that compile their cell, and a line magic that lists an exercise."""

import keyword
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display

from opbook.course.exercises import show_exercise
from opbook.course.notebooks import CourseError
from opbook.loading import load_cpp, load_cuda
from opbook.loading.modules import Module
from opbook.toolchain import BuildError


def _name_in(words: list[str], usage: str) -> str | None:
    if len(words) > 1 or any(not w.isidentifier() or keyword.iskeyword(w) for w in words):
        raise UsageError(f"{usage}, but got {' '.join(words)!r}")
    return words[0] if words else None


@magics_class
class CompilerMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._published: dict[str, object] = {}

    @cell_magic
    def cpp(self, line: str, cell: str) -> None:
        """Build the cell as C++, and make each of its functions a Python function of that name.

        `%%cpp name` keeps them together instead, as attributes of `name`. `%%cpp --fast` optimizes
        the code and leaves out the bounds checks. See `opbook.load_cpp`.
        """
        words = [word for word in line.split() if word != "--fast"]
        name = _name_in(words, "%%cpp takes one Python name or nothing, and --fast")
        self._build(partial(load_cpp, fast="--fast" in line.split()), cell, name)

    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Build the cell as CUDA, and give each kernel and host function its name in Python.

        `%%cuda name` keeps them together instead, as attributes of `name`. See `opbook.load_cuda`.
        """
        name = _name_in(line.split(), "%%cuda takes one Python name or nothing")
        self._build(load_cuda, cell, name)

    @line_magic
    def exercise(self, line: str) -> None:
        """`%exercise ID` lists an exercise's skeleton. Add `--solution` for its solution."""
        names = [word.strip("\"'`") for word in line.split() if word != "--solution"]
        if len(names) != 1:
            raise UsageError(f"%exercise takes an exercise's id, and --solution, but got {line!r}")
        try:
            display(show_exercise(names[0], solution="--solution" in line.split()))
        except CourseError as error:
            raise UsageError(str(error)) from None

    def _build(self, load: Callable[[str], Module], cell: str, name: str | None) -> None:
        assert self.shell is not None
        try:
            # A blank line stands for the magic's, so the compiler counts lines as Jupyter does.
            module = load("\n" + cell)
        except BuildError:
            # Or a check would go on passing the cell's last good version.
            for stale in [name] if name else re.findall(r"(\w+)\s*\(", cell):
                if stale in self._published:
                    self.shell.drop_by_id({stale: self._published.pop(stale)})
            raise
        names = {name: module} if name else dict(vars(module))
        self._published |= names
        self.shell.push(names)
        print(f"Built {', '.join(vars(module))}")
