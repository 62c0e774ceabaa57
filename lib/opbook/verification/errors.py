"""What `verify` raises, in words and pictures."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opbook._notebook import show_in_notebook
from opbook.verification.cases import Stock
from opbook.verification.judging import Failure
from opbook.verification.report import listed
from opbook.verification.reproducing import ready_to_paste, reproduction
from opbook.verification.running import Subject

_WINDOW = 6  # the most rows and columns that are shown


def _window(failure: Failure) -> tuple[str, dict[str, Tensor]]:
    """Return the index of the part around the first wrong element, and that part of each tensor."""
    if failure.expected is None or failure.got is None or failure.wrong is None:
        return "", {}
    first, shape = failure.wrong.nonzero()[0].tolist(), failure.wrong.shape
    index: list[Any] = first[:-2]
    for position, size in list(zip(first, shape, strict=True))[-2:]:
        start = max(0, min(position - _WINDOW // 2, size - _WINDOW))
        index.append(slice(start, min(size, start + _WINDOW)))
    expected, got = (torch.atleast_2d(t[tuple(index)]) for t in (failure.expected, failure.got))
    part = ""
    if expected.is_complex():  # the part that is further off
        apart = (got - expected).nan_to_num(1)
        part = ".real" if apart.real.abs().max() >= apart.imag.abs().max() else ".imag"
        expected, got = (getattr(t, part[1:]) for t in (expected, got))
    expected, got = expected.double(), got.double()
    # What rounding explains is shown as 0, so that the eye goes to the rest.
    difference = (got - expected).where(torch.atleast_2d(failure.wrong[tuple(index)]), 0)
    words = ", ".join(f"{i.start}:{i.stop}" if isinstance(i, slice) else str(i) for i in index)
    titles = ("first run", "later run") if failure.kind == "unrepeatable" else ("expected", "got")
    return f"[{words}]{part}", {titles[0]: expected, titles[1]: got, "difference": difference}


def _table(planes: dict[str, Tensor]) -> list[str]:
    blocks = []
    for title, plane in planes.items():
        cells = [[f"{value + 0.0:.4g}" for value in row] for row in plane.tolist()]
        width = max(len(cell) for row in cells for cell in row)
        rows = [title, *(" ".join(cell.rjust(width) for cell in row) for row in cells)]
        blocks.append([row.ljust(max(map(len, rows))) for row in rows])
    return ["  " + "  |  ".join(parts).rstrip() for parts in zip(*blocks, strict=True)]


def differences(failure: Failure) -> list[str]:
    """Return lines that show the values around the first wrong element, if there is one."""
    where, planes = _window(failure)
    if not planes or failure.wrong is None:
        return []
    count = f"{int(failure.wrong.sum())} of {failure.wrong.numel()}"
    return [f"{count} elements differ. This is {failure.subject}{where}:", *_table(planes)]


class VerificationError(AssertionError):
    """The candidate failed. In a notebook this shows itself with a picture.

    Attributes:
        kind: `values`, `shape`, `dtype`, `device`, `no gradient`, `changed input`, `unwritten`,
            `unrepeatable`, `shared state`, `stale`, `exception`, `crash` or `hang`.
        conditions: What the failing cases share, such as "`guide` is not contiguous".
        inputs: The tensors of the smallest failing case, by name.
        options: Its keyword arguments.
        reproduction: Python that fails in the same way, given `candidate` and `reference`.
    """

    __module__ = "opbook"

    kind: str
    conditions: tuple[str, ...]
    inputs: dict[str, Tensor]
    options: dict[str, Any]
    reproduction: str
    _failure: Failure
    _was_rendered = False

    @classmethod
    def of(
        cls, failure: Failure, conditions: Sequence[str], candidate: Subject, reference: Subject
    ) -> "VerificationError":
        case, description = failure.case, reference.description
        lines = [failure.text[0].upper() + failure.text[1:] + ("" if failure.mishap else ".")]
        if conditions:
            lines.append(f"In the cases tried, it fails only when {', and '.join(conditions)}.")
        if failure.job.is_seeded:
            lines.append(
                "The reference draws random numbers, and the candidate must draw the same."
            )
        facts = [f"{name}={size}" for name, size in case.sizes.items()]
        facts += [f"{name}={value!r}" for name, value in case.options(description).items()]
        is_typed = any(each.dtype is None for each in description.inputs.values()) or case.mode
        dtype = case.dtype if is_typed else None
        lines += [
            "",
            f"Smallest case found: {listed(filter(None, [*facts, dtype, case.mode]))}",
            *differences(failure),
        ]
        expect = f" (expect a {failure.kind})" * (failure.kind in ("crash", "hang"))
        heading = f"To reproduce{expect}, paste this, or call `reproduce` with the two functions:"
        code = reproduction(failure, candidate, reference)
        error = cls("\n".join([*lines, "", heading, ready_to_paste(code, candidate, reference)]))
        error.kind, error.conditions, error.reproduction = failure.kind, tuple(conditions), code
        error.inputs = Stock(description).inputs(case)
        error.options, error._failure = case.options(description), failure
        return error

    def _show_picture(self) -> None:
        where, planes = _window(self._failure)
        if planes:
            difference = {"difference": planes.pop("difference")}
            caption = f"{self._failure.subject}{where}"
            show_in_notebook(lambda viz: viz.grids(planes, difference, caption, same_scale=True))

    def _ipython_display_(self) -> None:
        self._show_picture()
        print(self)

    def _render_traceback_(self) -> list[str]:
        # IPython's hook, for an error that nobody caught. It is called again for the history.
        if not self._was_rendered:
            self._was_rendered = True
            self._show_picture()
        return [f"VerificationError: {self}", *getattr(self, "__notes__", [])]
