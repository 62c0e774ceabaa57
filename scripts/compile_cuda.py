"""Compile all CUDA with nvcc, for an old GPU and a recent one: files, and the lessons' cells.

With --link, which needs a CUDA build of torch, each is also built by `load`, linked and loaded.
Neither needs a GPU, and no kernel runs.
"""

import functools
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from opbook import BuildError, load_cuda
from opbook.course.notebooks import all_lessons, read_notebook
from opbook.loading.libraries import CELL_FLAGS
from opbook.loading.programs import Main
from opbook.loading.sources import Source
from opbook.ops._native import TYPES
from opbook.toolchain import Recipe, build_library
from opbook.toolchain.recipe import TORCH_HEADERS

ROOT = Path(__file__).resolve().parents[1]
CAPABILITIES = (75, 90)

Build = Callable[[str, Recipe], object]


def compile_only(_: str, recipe: Recipe, *options: str) -> None:
    recipe.run_compiler(*options, "-c", "-o", os.devnull)


def operator(source: Path, build: Build) -> None:
    # The operator's own recipe, so that the flags are those of a real build.
    kernels = importlib.import_module(f"opbook.ops.{source.parent.name}.passes").KERNELS
    if source.name != "cuda.cu":
        raise BuildError(f"{source} is no operator's cuda.cu, so nothing says how to compile it.")
    if build is compile_only:
        build = lambda _, recipe: compile_only("", recipe, "-Werror=all-warnings")  # noqa: E731
    kernels.cuda(list(TYPES)).build_for_gpu(build, CAPABILITIES)


def cell(source: str | Path, build: Build) -> None:
    """Build what `load_cuda` would for a CUDA tensor. A program is built as it stands."""
    headers = [source.parent / "include"] if isinstance(source, Path) else []
    text = source.read_text() if isinstance(source, Path) else source
    gpu, capabilities = ("A100", (80, 90)) if "needs an A100" in text else ("T4", CAPABILITIES)
    exports = vars(load_cuda(source, headers, gpu=gpu)).values()
    is_program = isinstance(source, Path) and any(isinstance(each, Main) for each in exports)
    function = next((each for each in exports if not isinstance(each, Main)), None)
    if function and not is_program:
        function._libraries.build_for_gpu(build, capabilities)
        return
    plan = functools.partial(
        Recipe.for_source,
        capabilities=capabilities,
        nvcc_flags=CELL_FLAGS,
    )
    with Source.read(source, headers, ".cu").recipe(plan) as recipe:
        build(recipe.source.stem, recipe)


def torch_cells(_: Build) -> None:
    """They are only compiled, and as one file, since nvcc takes long over torch's headers."""
    cells = [c["source"] for lesson in all_lessons() for c in read_notebook(lesson)["cells"]]
    texts = [text.partition("\n")[2] for text in cells if text.startswith("%%cuda --torch")]
    includes = dict.fromkeys(re.findall(r"(?m)^#include .*\n", "".join(texts)))
    spaces = [f"namespace cell_{number} {{\n{text}\n}}\n" for number, text in enumerate(texts)]
    flags = ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", "--expt-relaxed-constexpr"]
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "cells.cu")).write_text("".join([*includes, *spaces]))
        front_end = TORCH_HEADERS / "torch/csrc/api/include"
        compile_only("", Recipe.for_source(source, [front_end], CAPABILITIES[:1], nvcc_flags=flags))


def jobs() -> Iterator[tuple[str, Callable[[Build], None]]]:
    yield "the cells with --torch", torch_cells
    for top, job in (
        ("lib/opbook/ops", operator),
        ("lib/opbook/bench", cell),
        ("tests", cell),
        ("examples", cell),
    ):
        for source in sorted((ROOT / top).rglob("*.cu")):
            yield str(source.relative_to(ROOT)), functools.partial(job, source)
    for lesson in all_lessons():
        for number, content in enumerate(read_notebook(lesson)["cells"]):
            magic, newline, text = content["source"].partition("\n")
            if magic.startswith("%%cuda") and "--torch" not in magic:
                yield f"{lesson.name}, cell {number}", functools.partial(cell, newline + text)


if __name__ == "__main__":
    links = "--link" in sys.argv[1:]
    if links and not torch.version.cuda:
        sys.exit(f"--link needs a CUDA build of torch, and this is {torch.__version__}.")
    done = f"linked against torch {torch.__version__}" if links else "compiled"
    with ThreadPoolExecutor(2) as pool:
        builds = {
            name: pool.submit(job, build_library if links else compile_only) for name, job in jobs()
        }
        for name, build in builds.items():
            if error := build.exception():
                pool.shutdown(cancel_futures=True)
                sys.exit(f"{name}: {error}")
            print(f"{name}: {done}", flush=True)
