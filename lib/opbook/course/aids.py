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


def show_source(what: Callable[..., Any] | Path | str, containing: str = "") -> Listing:
    """List a Python function, the file at a `Path`, or an operator's, such as `ncrelu/rules.h`.

    `containing` picks the top-level definition, with its comment, whose heading holds that text.
    """
    if not isinstance(what, str | Path):
        return Listing(inspect.getsource(what).rstrip(), "python")
    path = what if isinstance(what, Path) else Path(opbook.ops.__file__).parent / what
    text = path.read_text(encoding="utf-8")
    # A definition starts after a blank line, at the left margin.
    for part in re.split(r"\n\n(?=\S)", text) if containing else [text]:
        if any(
            containing in line for line in part.splitlines() if not line.startswith((" ", "//"))
        ):
            return Listing(part.rstrip(), "python" if path.suffix == ".py" else "cpp")
    raise ValueError(f"{what} defines nothing with {containing!r} in its heading")


def time_each(functions: Mapping[str, Callable[[], object]], rounds: int = 5) -> None:
    """Print each function's median time. They take turns, so a busy moment favours none."""
    width = max(map(len, functions))
    for name, seconds in race(dict(functions), torch.device("cpu"), rounds).items():
        print(f"{name:<{width}} {1000 * seconds:9.2f} ms")
