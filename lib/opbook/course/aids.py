"""Shows library source from its file, and times functions, in forms that nbval can compare."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import opbook.ops
from opbook.bench.measure import race


@dataclass(frozen=True, repr=False)
class Listing:
    code: str
    language: str

    def __repr__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f"```{self.language}\n{self.code}\n```"


def show_source(what: Callable[..., Any] | str, containing: str = "") -> Listing:
    """List a Python function, or part of an operator's file such as `directional_pool/rules.h`.

    The part is the top-level definition, with its comment, whose first lines hold `containing`.
    """
    if not isinstance(what, str):
        return Listing(inspect.getsource(what).rstrip(), "python")
    text = (Path(opbook.ops.__file__).parent / what).read_text(encoding="utf-8")
    # A definition starts after a blank line, at the left margin.
    for part in re.split(r"\n\n(?=\S)", text) if containing else [text]:
        if any(
            containing in line for line in part.splitlines() if not line.startswith((" ", "//"))
        ):
            return Listing(part.rstrip(), "python" if what.endswith(".py") else "cpp")
    raise ValueError(f"{what} defines nothing with {containing!r} in its heading")


def time_each(functions: Mapping[str, Callable[[], object]], rounds: int = 5) -> None:
    """Print each function's median time. They take turns, so a busy moment favours none."""
    width = max(map(len, functions))
    for name, seconds in race(dict(functions), torch.device("cpu"), rounds).items():
        print(f"{name:<{width}} {1000 * seconds:9.2f} ms")
