"""How long the lessons' explorers take to redraw, from a control's change to the finished PNG."""

import importlib.util
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from opbook.bench.measure import Result
from opbook.course.notebooks import all_lessons, scratch_copy

_MOVES = 7
_LAST_CELL = (
    "from opbook.bench.explorers import slowest_redraw; print(slowest_redraw(Out.values()))"
)


def _controls(widget: Any) -> Iterator[Any]:
    """Yield a widget's sliders, boxes and menus, and one field from each grid of them."""
    children = getattr(widget, "children", ())
    for child in widget.fields[:1] if hasattr(widget, "fields") else children:
        yield from _controls(child)
    if hasattr(widget, "disabled") and hasattr(widget, "value"):
        yield widget


def _next_value(control: Any) -> object:
    if hasattr(control, "options"):
        return control.options[(control.index + 1) % len(control.options)]
    if hasattr(control, "max"):
        return control.value + 1 if control.value < control.max else control.min
    return not control.value if isinstance(control.value, bool) else control.value + 1


def slowest_redraw(shown: Iterable[Any]) -> float:
    """Return the median seconds of a move, for the slowest control of the explorers in `shown`."""
    medians = []
    for explorer in [each for each in shown if hasattr(each, "picture")]:
        for control in _controls(explorer):
            times = []
            for _ in range(_MOVES):
                before, started = explorer.picture, time.perf_counter()
                control.value = _next_value(control)
                if explorer.picture is not before:
                    times.append(time.perf_counter() - started)
            medians.append(statistics.median(times))
    return max(medians)


def run(_: torch.device) -> Iterator[Result]:
    if not importlib.util.find_spec("nbclient"):
        print("Redraws are not measured: they need the `course` extra.")
        return
    import nbformat
    from nbclient import NotebookClient

    for path in all_lessons():
        notebook = nbformat.read(path, as_version=4)
        cells = [
            c for c in notebook.cells if c.cell_type == "code" and "nbgrader" not in c.metadata
        ]
        last = max(at for at, cell in enumerate(cells) if "viz.explore" in cell.source)
        notebook.cells = [*cells[: last + 1], nbformat.v4.new_code_cell(_LAST_CELL)]
        with scratch_copy(path.parent) as folder:
            NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
        seconds = float(notebook.cells[-1].outputs[-1].text)
        yield Result(f"slowest redraw in {path.stem}", 1000 * seconds, "ms", at_most=200)
