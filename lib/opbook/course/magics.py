"""What `%load_ext opbook` adds: magics that compile a cell, and one that lists an exercise."""

import argparse
import builtins
import keyword
import os
import re
import shlex
import sysconfig
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display

from opbook.course.cells import COMPILED, Unbuilt, headings, history, is_new_version
from opbook.course.exercises import show_exercise
from opbook.course.notebooks import CourseError
from opbook.course.torch_cells import load_extension
from opbook.loading import load_cpp, load_cuda
from opbook.loading.characters import name_strays
from opbook.loading.modules import Module
from opbook.sim.models import CAPABILITIES
from opbook.toolchain import BuildError


def _name_in(words: list[str], usage: str) -> str | None:
    if len(words) > 1 or any(not w.isidentifier() or keyword.iskeyword(w) for w in words):
        raise UsageError(f"{usage}, but got {' '.join(words)!r}")
    return words[0] if words else None


def _without_gpu(line: str) -> tuple[str | None, str]:
    """Return the model that `--gpu` names, and the rest of the line."""
    found = re.match(r"((?:(?!-- ).)*?)(?<!\S)--gpu(?:[= ]+|$)(\S*)(.*)", line)
    if found and found[2] not in CAPABILITIES:
        raise UsageError(f"--gpu must be one of {', '.join(CAPABILITIES)}, but got {found[2]!r}")
    return (found[2], found[1] + found[3]) if found else (None, line)


def _program_options(line: str) -> tuple[str | None, list[str], argparse.Namespace]:
    parser = argparse.ArgumentParser(exit_on_error=False, add_help=False, allow_abbrev=False)
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--gpus", type=int, default=1)
    try:
        words = shlex.split(line)
        own = words[: words.index("--")] if "--" in words else words
        options, rest = parser.parse_known_args(own)
    except (ValueError, argparse.ArgumentError) as error:
        raise UsageError(f"%%cuda cannot read {line!r}: {error}") from None
    name = (
        rest.pop(0) if rest and rest[0].isidentifier() and not keyword.iskeyword(rest[0]) else None
    )
    return name, [*rest, *words[len(own) + 1 :]], options


@magics_class
class CompilerMagics(Magics):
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
        `--gpu A100` or `--gpu H100` simulates that model.

        A cell with a `main` is also run, with the words after `--` as its arguments. `--fast` and
        `--gpus N` are as for `opbook run`.

        With `--torch` the cell is an ATen extension, for a GPU or `opbook.simulate_gpu()`. Python
        gets each host function that takes or returns a tensor, unless it is static.
        """
        usage = "%%cuda takes one Python name or nothing"
        if "--torch" in (words := line.split()):
            words.remove("--torch")
            self._build(load_extension, cell, _name_in(words, usage))
            return
        gpu, line = _without_gpu(line)
        load = partial(load_cuda, gpu=gpu)
        if not re.search(r"\bmain\s*\(", cell):
            self._build(load, cell, _name_in(line.split(), usage))
            return
        name, arguments, options = _program_options(line)
        if main := vars(self._build(load, cell, name)).get("main"):
            main(*arguments, fast=options.fast, gpus=options.gpus)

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

    def _build(self, load: Callable[[str], Module], cell: str, name: str | None) -> Module:
        assert self.shell is not None
        try:
            # A blank line stands for the magic's, so the compiler counts lines as Jupyter does.
            module = load("\n" + cell)
        except BaseException:
            self._withdraw(cell, name, "Mend the cell, and run it again.")
            raise
        names = {name: module} if name else dict(vars(module))
        replaced = [name for name in names if self._is_taken(name)]
        for old, value in list(self.shell.user_ns.items()):
            if isinstance(value, Unbuilt) and is_new_version(old, value._cell, cell):
                del self.shell.user_ns[old]
        self.shell.push(names)
        print(f"Built {', '.join(vars(module))}")
        for name in replaced:
            whose = "Python's" if hasattr(builtins, name) else "the notebook's"
            back = f"run `del {name}`" if hasattr(builtins, name) else "run the cell that made it"
            # Not on stderr, which nbgrader counts as a failure.
            print(
                f"Warning: this replaces {whose} own `{name}`. To get that back, choose another "
                f"name here, and {back}."
            )
        return module

    def _is_taken(self, name: str) -> bool:
        assert self.shell is not None
        if name in self.shell.user_ns:
            return not isinstance(self.shell.user_ns[name], (*COMPILED, Unbuilt))
        return hasattr(builtins, name)

    def _withdraw(self, cell: str, name: str | None, advice: str) -> None:
        """Or the notebook would go on calling the cell's last good version."""
        assert self.shell is not None
        built = [word for word in re.findall(r"(\w+)\s*\(", cell) if word in self.shell.user_ns]
        for lost in [name] if name else [*built, *headings(cell)]:
            if not self._is_taken(lost):
                why = f"The cell of `{lost}` did not build. {advice}"
                self.shell.user_ns[lost] = Unbuilt(why, cell)

    def _refuse(self, advice: str, line: str, cell: str) -> None:
        name = next(filter(str.isidentifier, line.split()), None)
        self._withdraw(cell, name, advice)
        raise BuildError(advice)


def _catch_misplaced_magic(lines: list[str]) -> list[str]:
    """IPython reads C++ as Python if the magic is not first or has an invisible character."""
    cell = "".join(lines)
    seen = cell if cell.isascii() else "".join(c for c in cell if unicodedata.category(c) != "Cf")
    magic = re.search(r"^[ \t]*(%%(?:cpp|cuda))\b(.*)", seen, re.MULTILINE)
    if not magic or any(seen.count(quotes, 0, magic.start()) % 2 for quotes in ('"""', "'''")):
        return lines
    if not seen.lstrip().startswith("%%"):
        cure = "move the comment or code above it down"
        advice = f"`{magic[1]}` must be the cell's first line: {cure}."
    else:
        # The encoding adds a byte-order mark, so that a pasted one is not taken for it.
        strays = name_strays("cell", lines[0].encode("utf-8-sig"), only_invisible=True)
        if not (advice := "\n".join(strays)):
            return lines
    magics = f"get_ipython().magics_manager.registry[{CompilerMagics.__name__!r}]"
    return [f"{magics}._refuse({advice!r}, {magic[2]!r}, {cell!r})\n"]


def install(shell: Any) -> None:
    shell.register_magics(CompilerMagics)
    if _catch_misplaced_magic not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_catch_misplaced_magic)
    history.follow(shell)
    # The two other ways to list an exercise: `show_exercise(ID)` and `!opbook exercise ID`.
    shell.user_ns.setdefault("show_exercise", show_exercise)
    if (scripts := sysconfig.get_path("scripts")) not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), scripts])
