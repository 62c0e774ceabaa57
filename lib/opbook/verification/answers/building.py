"""Loads an answer's file. Its extensions build in their own folder, and keep its line numbers."""

import difflib
import functools
import hashlib
import inspect
import re
import shutil
import sys
import time
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn
from torch.utils import cpp_extension

from opbook.toolchain.cache import cache_root
from opbook.verification.answers.problems import new_module
from opbook.verification.answers.tampering import torchs_functions
from opbook.verification.answers.verdicts import NotChecked
from opbook.verification.running import Mishap
from opbook.verification.sizes import Sizes

#: The builds of so many answers are kept. One takes about 9 MB.
MAX_KEPT = 200
_COMPLAINT = re.compile(r"\berror\b|undefined (reference|symbol)|simulat(or|ed GPU) (lacks|has no)")
_COMMAND = re.compile(r"\[\d+/\d+\] |FAILED: |OPBOOK_FAST=|ninja: |Error building extension")
_MAX_LINES = 12


def with_lines_of(source: str, text: str, path: Path) -> str:
    """Mark each line of `source` with its place in the Python `text` that it is a string of."""
    lines = source.split("\n")
    ours, theirs = ([line.strip() for line in each] for each in (lines, text.split("\n")))
    blocks = difflib.SequenceMatcher(
        lambda line: not line, ours, theirs, False
    ).get_matching_blocks()
    if 2 * sum(block.size for block in blocks) < len(lines):  # it comes from another file
        return source
    name = re.sub(r'[\\"]', r"\\\g<0>", str(path)).replace("\n", "?")
    for number, (start, place, _) in reversed(list(enumerate(blocks[:-1]))):
        if number == 0:
            start, place = 0, max(0, place - start)
        if not (start and lines[start - 1].rstrip().endswith("\\")):
            lines.insert(start, f'#line {place + 1} "{name}"')
    return "\n".join(lines)


def _clear_out(root: Path) -> None:
    for folder in sorted(root.glob("*/"), key=lambda each: -each.stat().st_mtime)[MAX_KEPT:]:
        try:
            with FileLock(folder / "in_use", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            continue


def _does_not_build(error: Exception) -> NotChecked:
    lines = [line for line in str(error).splitlines() if not _COMMAND.match(line)]
    first = next((at for at, line in enumerate(lines) if _COMPLAINT.search(line)), 0)
    lines = [line[:300] for line in lines[first : first + _MAX_LINES]] or [repr(error)[:300]]
    return NotChecked(
        "\n".join(["It does not build: " + re.sub(r"^\S*/", "", lines[0]), *lines[1:]])
    )


class Answer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.build_seconds = 0.0
        #: The answer may catch it, and go on without its kernel.
        self.failed_build: NotChecked | None = None
        self._names: dict[str, Any] = {}

    @functools.cached_property
    def text(self) -> str:
        with tokenize.open(self.path) as file:
            return file.read()

    @functools.cached_property
    def _folder(self) -> Path:
        """Many answers give their extensions the same name."""
        facts = repr((str(self.path), sys.prefix, torch.__version__, self.text))
        root = cache_root() / "answers"
        folder = root / hashlib.sha256(facts.encode(errors="replace")).hexdigest()[:20]
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / "in_use")
        self._lock.acquire()
        folder.touch()
        with FileLock(root / "lock"):
            _clear_out(root)
        return folder

    def _own_build(self, build: Callable[..., Any]) -> Callable[..., Any]:
        def marked(source: str) -> str:
            return with_lines_of(source, self.text, self.path)

        @functools.wraps(build)
        def own_build(*arguments: Any, **options: Any) -> Any:
            given = inspect.signature(build).bind(*arguments, **options).arguments
            if not given.get("build_directory"):
                (folder := self._folder / Path(given["name"]).name).mkdir(exist_ok=True)
                (folder / "lock").unlink(missing_ok=True)  # torch's, which a killed build leaves
                given["build_directory"] = str(folder)
            for kind in ("cpp_sources", "cuda_sources"):
                if sources := given.get(kind):
                    given[kind] = [*map(marked, [sources] if isinstance(sources, str) else sources)]
            started = time.monotonic()
            try:
                return build(**given | {"verbose": False})
            except Exception as error:
                self.failed_build = self.failed_build or _does_not_build(error)
                raise
            finally:
                self.build_seconds += time.monotonic() - started

        return own_build

    def load(self, problems_names: Mapping[str, Any]) -> None:
        """Run the file. As in KernelBench, it can use the problem's names without an import."""
        for name in ("load", "load_inline"):
            setattr(cpp_extension, name, self._own_build(getattr(cpp_extension, name)))
        sys.path.insert(0, str(self.path.parent))
        self.torch_before = torchs_functions()
        inherited = {name: each for name, each in problems_names.items() if name[:2] != "__"}
        self._names = new_module("opbook_answer", self.path, inherited)
        try:
            if "ModelNew" in self.text:
                self._folder  # noqa: B018 (before any fork, which could not take its lock)
                exec(compile(self.text, self.path, "exec"), self._names)
        except (Exception, SystemExit) as error:
            raise self.failed_build or NotChecked(f"Its file {Mishap.of(error).text}") from None
        if "ModelNew" not in self._names:
            raise NotChecked("It defines no ModelNew.")
        self._loaded = dict(self._names)

    def model_class(self, sizes: Sizes, original: Sizes) -> Callable[..., nn.Module]:
        """The file's copies of the problem's sizes follow them."""
        for name, size in sizes.items():
            if type(own := self._loaded.get(name)) is int and own == original[name]:
                self._names[name] = size
        model: Callable[..., nn.Module] = self._names["ModelNew"]
        return model

    def spells_out(self, name: str, size: int) -> bool:
        """Whether its code has this number, other than as a copy of the size or as its default."""
        code = re.sub(r"//.*|#(?!\s*define).*", "", self.text)
        code = re.sub(rf"(?m)^([a-z_]\w*\s*=\s*)+{size}\s*$", "", code)
        code = re.sub(
            rf"(def __init__\([^)]*\b{re.escape(name)}\b[^=,)]*=\s*){size}\b", r"\1", code
        )
        return bool(re.search(rf"(?<![\w.]){size}(?:\.0*)?[fuUlL]*(?![\w.])", code))
