"""From a recipe to a loaded library, through the cache."""

import ctypes
from pathlib import Path

from opbook.toolchain import progress
from opbook.toolchain.cache import Entry
from opbook.toolchain.errors import BuildError
from opbook.toolchain.recipe import Recipe
from opbook.toolchain.torch_load import load_with_torch


def build_library(name: str, recipe: Recipe) -> ctypes.CDLL:
    """Load the library for `recipe`, building it first if the cache has no whole copy.

    Libraries export plain C functions and register nothing with torch, so any number of versions
    of one source can live in a process.
    """
    key = recipe.key()
    entry = Entry(f"{name}-{key}")

    def build(build_dir: Path) -> Path:
        library = load_with_torch(recipe, build_dir)
        if recipe.key() != key:  # or the new code would be kept under the old code's key
            raise BuildError(f"A source of {name} changed while it was being built: try again.")
        return library

    with entry.in_use():
        if not entry.is_whole():
            with progress.building(name):
                entry.fill(build)
        return ctypes.CDLL(str(entry.library))
