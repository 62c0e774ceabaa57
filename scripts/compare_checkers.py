"""Print a table of which checker catches which bug of the tests' gallery.

`allclose`, `gradcheck` and `opcheck` get what people usually give them: one random, contiguous
input with every size 8, and the first choice of each option. `allclose` compares outputs in
float32, and the gradients of their sum.
"""

import functools
import itertools
import runpy
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import opbook
from opbook.verification import make_tensor, shrinking

BUGS = runpy.run_path(str(Path(__file__).parents[1] / "tests/verification/gallery.py"))["BUGS"]
_numbers = itertools.count()


def one_input(bug: Any, dtype: torch.dtype) -> list[torch.Tensor]:
    tensors = []
    for seed, each in enumerate(
        i if isinstance(i, opbook.Input) else opbook.Input(i) for i in bug.inputs
    ):
        sizes = dict.fromkeys(each.size_names(), 8)
        shape, ends = each.shape_for(sizes), each.range_for(sizes)
        tensor = make_tensor(shape, each.dtype or dtype, range=ends, seed=seed).clone()
        tensors.append(tensor.requires_grad_(each.has_gradient))
    return tensors


def first_options(bug: Any) -> dict[str, Any]:
    return {name: choices[0] for name, choices in bug.settings.get("options", {}).items()}


def by_allclose(bug: Any) -> None:
    def results(function: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        inputs = one_input(bug, torch.float32)
        y, leaves = function(*inputs, **first_options(bug)), [t for t in inputs if t.requires_grad]
        return [y, *torch.autograd.grad(y.sum(), leaves, materialize_grads=True)]

    pairs = zip(results(bug.candidate), results(bug.reference), strict=True)
    assert all(torch.allclose(got, expected, atol=1e-6) for got, expected in pairs)


def by_gradcheck(bug: Any) -> None:
    candidate = functools.partial(bug.candidate, **first_options(bug))
    torch.autograd.gradcheck(candidate, one_input(bug, torch.float64), check_undefined_grad=False)


def by_opcheck(bug: Any) -> None:
    """Register the bug as an operator, with the reference for its fake kernel."""
    inputs = one_input(bug, torch.float32)
    name, arguments = f"bug{next(_numbers)}", ", ".join(f"Tensor x{i}" for i in range(len(inputs)))
    forward = getattr(bug.candidate, "forward", bug.candidate)
    operator = torch.library.custom_op(
        f"gallery::{name}",
        lambda *t: forward(*t, **first_options(bug)).clone(),
        mutates_args=(),
        schema=f"({arguments}) -> Tensor",
    )
    operator.register_fake(lambda *t: bug.reference(*t, **first_options(bug)).clone())
    # opcheck does not judge a gradient's values, so the inputs ask for none.
    torch.library.opcheck(operator, tuple(t.detach() for t in inputs))


def by_verify(bug: Any) -> None:
    opbook.verify(bug.candidate, bug.reference, bug.inputs, **bug.settings)


def catches(checker: Callable[[Any], None], bug: Any) -> bool:
    try:
        checker(bug)
    except Exception:
        return True
    return False


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shrinking._SECONDS = 0  # only the verdict counts here
    checkers = [by_allclose, by_gradcheck, by_opcheck, by_verify]
    rows = {name: [catches(checker, bug) for checker in checkers] for name, bug in BUGS.items()}
    print(
        "| The candidate | `allclose` | `gradcheck` | `opcheck` | `verify` |\n|---|---|---|---|---|"
    )
    for name, row in rows.items():
        print(f"| {name} | {' | '.join('caught' if caught else '' for caught in row)} |")
    totals = (f"**{sum(column)}**" for column in zip(*rows.values(), strict=True))
    print(f"| **Caught, of {len(rows)}** | {' | '.join(totals)} |")
