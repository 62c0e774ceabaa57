"""Compile every `.cu` file with nvcc, for an old GPU and a recent one. This runs none of them."""

import importlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opbook import BuildError

CAPABILITIES = (75, 90)


def compile_for(source: Path, capability: int) -> str:
    # The operator's own recipe, so that the flags are those of a real build.
    kernels = importlib.import_module(f"opbook.ops.{source.parent.name}.passes").KERNELS
    recipe = kernels.recipe("cuda", [capability])
    if recipe.source != source:
        raise BuildError(f"{source} is no operator's cuda.cu, so nothing says how to compile it.")
    with tempfile.TemporaryDirectory() as folder:
        recipe.run_compiler("-Werror=all-warnings", "-c", "-o", f"{folder}/kernels.o")
    return f"compiled {source.parent.name}/{source.name} for sm_{capability}"


if __name__ == "__main__":
    sources = sorted((Path(__file__).resolve().parents[1] / "lib").rglob("*.cu"))
    jobs = [(source, capability) for source in sources for capability in CAPABILITIES]
    try:
        with ThreadPoolExecutor(2) as pool:
            for line in pool.map(lambda job: compile_for(*job), jobs):
                print(line)
    except BuildError as error:
        sys.exit(str(error))
