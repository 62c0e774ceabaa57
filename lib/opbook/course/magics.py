"""Cell magics that compile their cell."""

import keyword

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class

from opbook.loading import load_cpp, load_cuda
from opbook.loading.modules import Module


def _name_in(words: list[str], usage: str) -> str | None:
    if len(words) > 1 or any(not w.isidentifier() or keyword.iskeyword(w) for w in words):
        raise UsageError(f"{usage}, but got {' '.join(words)!r}")
    return words[0] if words else None


@magics_class
class CompilerMagics(Magics):
    # Each puts a blank line where its own stood, so the compiler counts lines as Jupyter does.

    @cell_magic
    def cpp(self, line: str, cell: str) -> None:
        """Build the cell as C++, and make each of its functions a Python function of that name.

        `%%cpp name` keeps them together instead, as attributes of `name`. `%%cpp --fast` optimizes
        the code and leaves out the bounds checks. See `opbook.load_cpp`.
        """
        words = [word for word in line.split() if word != "--fast"]
        name = _name_in(words, "%%cpp takes one Python name or nothing, and --fast")
        self._publish(load_cpp("\n" + cell, fast="--fast" in line.split()), name)

    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Build the cell as CUDA, and give each kernel and host function its name in Python.

        `%%cuda name` keeps them together instead, as attributes of `name`. See `opbook.load_cuda`.
        """
        name = _name_in(line.split(), "%%cuda takes one Python name or nothing")
        self._publish(load_cuda("\n" + cell), name)

    def _publish(self, module: Module, name: str | None) -> None:
        assert self.shell is not None
        self.shell.push({name: module} if name else dict(vars(module)))
        print(f"Built {', '.join(vars(module))}")
