"""Paths that can stand bare in a command line, as torch's build file and nvcc leave them."""

import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opbook.toolchain.tools import Compiler


def _is_plain(path: Path | str) -> bool:
    return re.fullmatch(r"[\w./+-]+", str(path), re.ASCII) is not None


class PlainPaths:
    """Stand-ins for paths with spaces or other such characters."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._originals: dict[str, str] = {}

    def __call__(self, path: Path) -> str:
        if _is_plain(path):
            return str(path)
        link = self._folder / f"link{len(self._originals)}_"
        link.symlink_to(path)
        self._originals[str(link)] = str(path)
        return str(link)

    def of_compiler(self, compiler: Compiler) -> str:
        """`load` and nvcc take a compiler for one path, so a command line becomes a script."""
        program, *arguments = compiler.command
        if not arguments:
            return f"{self(Path(program).parent)}/{Path(program).name}"
        script = self._folder / "c++"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(compiler.command)} "$@"\n')
        script.chmod(0o700)
        return str(script)

    def restore(self, message: str) -> str:
        for link, original in self._originals.items():
            message = message.replace(link, original)
        return message


@contextmanager
def plain_paths() -> Iterator[PlainPaths]:
    parent = None if _is_plain(tempfile.gettempdir()) else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield PlainPaths(Path(folder))
