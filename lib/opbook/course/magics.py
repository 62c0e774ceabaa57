"""Cell magics that compile their cell."""

import keyword

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class

from opbook.toolchain import load_cpp


@magics_class
class CompilerMagics(Magics):
    @cell_magic
    def cpp(self, line: str, cell: str) -> None:
        """Build the cell as C++, and make each of its functions a Python function of that name.

        `%%cpp name` keeps them together instead, as attributes of `name`. See `opbook.load_cpp`.
        """
        name = line.strip()
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"%%cpp takes one Python name or nothing, but got {name!r}")
        # The blank line stands for the magic's own, so the compiler counts lines as Jupyter does.
        module = load_cpp("\n" + cell)
        assert self.shell is not None
        self.shell.push({name: module} if name else dict(vars(module)))
        print(f"Built {', '.join(vars(module))}")
