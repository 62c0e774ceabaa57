"""What `verify` returns and what it raises, in words and pictures."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opbook._notebook import show_in_notebook
from opbook.verification.cases import Case, value_kinds
from opbook.verification.description import FLOATING, Description
from opbook.verification.judging import Failure
from opbook.verification.reproducing import reproduction
from opbook.verification.tensors import LAYOUTS, whole_range

_WINDOW = 6  # the most rows and columns that are shown


def _listed(items: Iterable[object]) -> str:
    return ", ".join(str(item).removeprefix("torch.") for item in items)


@dataclass(frozen=True, repr=False)
class Report:
    """A pass: the number of cases, what they covered, and what they did not."""

    level: str
    cases: int
    tried: tuple[str, ...]
    not_tried: tuple[str, ...]

    __module__ = "opbook.verification"

    @classmethod
    def of(
        cls, description: Description, passed: Sequence[Case], left_out: Sequence[tuple[Case, str]]
    ) -> "Report":
        def span(name: str, cases: Iterable[Case]) -> set[int]:
            return {case.sizes[name] for case in cases}

        dtypes = [d for d in description.dtypes if any(case.dtype == d for case in passed)]
        seen = {"random", *(kind for case in passed for kind in case.values.values())}
        sizes = {name: span(name, passed) for name in description.sizes}
        tried = [
            f"{_listed(dtypes)} on {description.device}",
            f"sizes: {_listed(f'{n} {min(s)}..{max(s)}' for n, s in sizes.items()) or 'fixed'}",
            f"values: {_listed(kind for kind in value_kinds(description) if kind in seen)}",
            *(f"{name}: {_listed(map(repr, c))}" for name, c in description.options.items()),
            "changed inputs, and output that was never written",
        ]
        for name, each in zip(description.names, description.inputs, strict=True):
            if each.dtype and not each.dtype.is_floating_point:
                low, high = each.range or whole_range(each.dtype)
                tried.append(f"{name}: {_listed([each.dtype])}, from {low} to {high} only")
        not_tried = []
        if others := [dtype for dtype in FLOATING if dtype not in dtypes]:
            not_tried.append(_listed(others))
        pairs = zip(description.names, description.inputs, strict=True)
        graded = [
            name for name, each in pairs if each.has_gradient and description.includes("gradients")
        ]
        if graded:
            tried.append(f"gradients of {_listed(graded)}, under a random upstream gradient")
        if ungraded := [name for name in description.names if name not in graded]:
            not_tried.append(f"gradients of {_listed(ungraded)}")
        is_full = description.includes("full")
        for was_tried, text in (
            (description.includes("layouts"), f"layouts: {_listed(list(LAYOUTS)[1:])}"),
            (is_full, "inputs that need no gradient, and two calls in flight"),
            (is_full and description.repeatable, "runs that repeat bit for bit"),
        ):
            (tried if was_tried else not_tried).append(text)
        if not description.nonfinite:
            not_tried.append(
                "NaN and infinities as inputs; NaN and overflow in the reference's results"
            )
        for reason in dict.fromkeys(reason for _, reason in left_out):
            cases = [case for case, why in left_out if why == reason]
            lost = [
                f"{n} = {_listed(sorted(s))}" for n in sizes if (s := span(n, cases) - sizes[n])
            ]
            not_tried.append(
                f"{len(cases)} cases {reason}" + (f" ({'; '.join(lost)})" if lost else "")
            )
        not_tried.append("second derivatives, and gradients of parameters that are not inputs")
        return cls(description.level, len(passed), tuple(tried), tuple(not_tried))

    def __repr__(self) -> str:
        lines = [f"Passed at level {self.level}.", "Tried:", *(f"  {line}" for line in self.tried)]
        return "\n".join([*lines, "Not tried:", *(f"  {line}" for line in self.not_tried)])


def _window(failure: Failure) -> tuple[str, dict[str, Tensor]]:
    """Return the index of the part around the first wrong element, and that part of each tensor."""
    if failure.expected is None or failure.got is None or failure.wrong is None:
        return "", {}
    first, shape = failure.wrong.nonzero()[0].tolist(), failure.wrong.shape
    index: list[Any] = first[:-2]
    for position, size in list(zip(first, shape, strict=True))[-2:]:
        start = max(0, min(position - _WINDOW // 2, size - _WINDOW))
        index.append(slice(start, min(size, start + _WINDOW)))
    expected, got = (
        torch.atleast_2d(t[tuple(index)].real.double()) for t in (failure.expected, failure.got)
    )
    # What rounding explains is shown as 0, so that the eye goes to the rest.
    difference = (got - expected).where(torch.atleast_2d(failure.wrong[tuple(index)]), 0)
    words = ", ".join(f"{i.start}:{i.stop}" if isinstance(i, slice) else str(i) for i in index)
    titles = (
        ("first run", "later run")
        if failure.kind in ("unrepeatable", "shared state")
        else ("expected", "got")
    )
    return f"[{words}]", {titles[0]: expected, titles[1]: got, "difference": difference}


def _table(planes: dict[str, Tensor]) -> list[str]:
    blocks = []
    for title, plane in planes.items():
        cells = [[f"{value + 0.0:.4g}" for value in row] for row in plane.tolist()]
        width = max(len(cell) for row in cells for cell in row)
        rows = [title, *(" ".join(cell.rjust(width) for cell in row) for row in cells)]
        blocks.append([row.ljust(max(map(len, rows))) for row in rows])
    return ["  " + "  |  ".join(parts).rstrip() for parts in zip(*blocks, strict=True)]


class VerificationError(AssertionError):
    """The candidate failed. In a notebook this shows itself with a picture.

    Attributes:
        kind: `values`, `shape`, `dtype`, `device`, `no gradient`, `changed input`, `unwritten`,
            `unrepeatable`, `shared state`, `exception`, `crash` or `hang`.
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
        cls, failure: Failure, conditions: Sequence[str], description: Description
    ) -> "VerificationError":
        case = failure.case
        lines = [failure.text[0].upper() + failure.text[1:] + ("" if failure.mishap else ".")]
        if conditions:
            lines.append(f"In the cases tried, it fails only when {', and '.join(conditions)}.")
        facts = [f"{name}={size}" for name, size in case.sizes.items()]
        facts += [f"{name}={value!r}" for name, value in case.options(description).items()]
        lines += ["", f"Smallest case found: {_listed([*facts, case.dtype])}"]
        where, planes = _window(failure)
        if planes and failure.wrong is not None:
            count = f"{int(failure.wrong.sum())} of {failure.wrong.numel()}"
            lines += [
                f"{count} elements differ. This is {failure.subject}{where}:",
                *_table(planes),
            ]
        heading = "To reproduce, with the two functions as `candidate` and `reference`:"
        if failure.kind in ("crash", "hang"):
            heading = f"{heading[:-1]} (expect a {failure.kind}):"
        code = reproduction(failure, description)
        error = cls("\n".join([*lines, "", heading, textwrap.indent(code, "  ")]))
        error.kind, error.conditions, error.reproduction = failure.kind, tuple(conditions), code
        error.inputs = dict(zip(description.names, case.make_inputs(description), strict=True))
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
