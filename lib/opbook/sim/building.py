"""Builds a source that Python is to call, so that the engine sees its every access."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opbook.sim import models, runtime
from opbook.sim.compiler import pipeline
from opbook.sim.compiler.assembly import C_PREFIX
from opbook.sim.compiler.tables import Traits
from opbook.sim.program import Program
from opbook.toolchain import BuildError, Recipe, build_library
from opbook.toolchain.tools import find_compiler


@dataclass(frozen=True)
class InstrumentedRecipe(Recipe):
    """A `.cu` file for the simulator, or a `.cpp` file for its bounds checks."""

    #: The file whose lines faults are given in, if `source` only includes it.
    main: str = ""
    gpu: str = models.DEFAULT

    @classmethod
    def of(
        cls, source: Path, include_dirs: Sequence[Path] = (), gpu: str | None = None
    ) -> "InstrumentedRecipe":
        compiler = find_compiler()
        return cls(
            source.absolute(),
            tuple(folder.absolute() for folder in include_dirs),
            (*compiler.flags, *pipeline.CHECKED, "-fPIC", "-D_GLIBCXX_ASSERTIONS"),
            compiler,
            nvcc=None,
            link_flags=(),  # the hooks are in the engine, and are found on loading
            main=source.name,
            gpu=models.chosen(gpu),
        )

    @property
    def is_cuda(self) -> bool:
        return self.source.suffix == ".cu"

    def _compilation(self) -> pipeline.Compilation:
        folders = self.include_flags() + ["-isystem", str(self.system_dir)] * (not self.is_cuda)
        return pipeline.Compilation(
            self.compiler,
            Path(self.source.name),
            self.source.parent,
            self.flags,
            tuple(folders),
            Traits(
                self.is_cuda,
                is_fast=False,
                is_standalone=False,
                has_per_thread_streams=False,
                capability=models.capability(self.gpu),
            ),
            main=self.source.with_name(self.main),
        )

    def run_compiler(self, *options: str) -> str:
        return self._compilation().run_preprocessor(*options)[0]

    def check_syntax(self) -> None:
        self._compilation().check_syntax()

    def file_to_load(self, build_dir: Path) -> Path:
        description = json.dumps(json.dumps({"is_cuda": self.is_cuda, "main": self.main}))
        symbol = f"{C_PREFIX}opbook_description"
        text = self._compilation().to_assembly()
        text += f".data\n.globl {symbol}\n{symbol}: .asciz {description}\n"
        file = build_dir / f"{self.source.stem}.s"
        file.write_text(text, encoding="utf-8", errors="surrogateescape")
        return file

    def key(self) -> str:
        makers = [Path(__file__), *sorted(Path(pipeline.__file__).parent.rglob("*.py"))]
        digest = hashlib.sha256(f"{super().key()} {self.main} {self.gpu}".encode())
        for file in [*makers, *pipeline.header_files()]:
            digest.update(file.read_bytes())
        return digest.hexdigest()[:20]


def build_program(name: str, recipe: InstrumentedRecipe) -> Program:
    """Build `recipe`, unless it is cached, and load it into the engine."""
    runtime.load()
    try:
        return Program(build_library(name, recipe)._name)
    except BuildError as error:
        if missing := re.search(r"undefined symbol: (\w+)", str(error)):
            name = runtime.demangle(missing[1])
            raise BuildError(f"`{name}` is declared, but never defined.") from None
        raise
