"""Settings and preprocessors that fit nbgrader to notebooks with C++ in them.

nbgrader still does the grading. A course's `nbgrader_config.py` calls `configure`.
"""

import os
import sysconfig
import unicodedata
from pathlib import Path
from typing import IO, Any

import nbformat
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbconvert.exporters import NotebookExporter
from nbgrader import preprocessors
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment

from opbook.course.exercises import exercise_id, grade_id, unsolved
from opbook.course.notebooks import Cell, Notebook, read_notebook

__all__ = ["configure"]

_MAX_RESTARTS = 4


class _Reader(NotebookExporter):
    def from_file(self, file_stream: IO[str], resources: Any = None, **options: Any) -> Any:
        notebook = nbformat.v4.to_notebook(read_notebook(Path(file_stream.name)))
        return self.from_notebook_node(notebook, resources, **options)


class _ClearSolutions(preprocessors.NbGraderPreprocessor):  # type: ignore[misc]
    """nbgrader's own puts a Python stub into a C++ cell."""

    def preprocess_cell(self, cell: Cell, resources: Any, index: int) -> tuple[Cell, Any]:
        cell["source"] = unsolved(cell)
        return cell, resources


class _Tidy(preprocessors.NbGraderPreprocessor):  # type: ignore[misc]
    """Undoes what copying, moving and deleting cells would cost a student."""

    def preprocess(self, notebook: Notebook, resources: Any) -> tuple[Notebook, Any]:
        where = resources["nbgrader"]
        with Gradebook(where["db_url"]) as book:
            given = book.find_notebook(where["notebook"], where["assignment"])
            sources = {cell.name: cell.source for cell in given.source_cells}
            answers = {cell.name for cell in given.solution_cells}
            points = {c.name: c.max_score for c in given.grade_cells if c.name not in answers}
        cells = self._without_blank_copies(notebook["cells"], sources)
        for name in filter(points.__contains__, sources):
            self._put_after_its_answer(cells, name, sources[name], points[name])
        # nbgrader would leave half the metadata on an earlier copy, or on a cell from another
        # notebook, and then refuse it. A copy would stop the whole class.
        unseen = set(sources)
        for cell in reversed(cells):
            if grade_id(cell) not in unseen:
                cell["metadata"].pop("nbgrader", None)
            unseen.discard(grade_id(cell))
        notebook["cells"] = cells
        return notebook, resources

    def _without_blank_copies(self, cells: list[Cell], sources: dict[str, str]) -> list[Cell]:
        def is_blank(cell: Cell) -> bool:
            return bool(cell["source"].split() == sources.get(exercise_id(cell) or "", "").split())

        attempted = {exercise_id(cell) for cell in cells if not is_blank(cell)} - {None}
        return [cell for cell in cells if not (exercise_id(cell) in attempted and is_blank(cell))]

    def _put_after_its_answer(
        self, cells: list[Cell], name: str, source: str, points: float
    ) -> None:
        last = {grade_id(cell): at for at, cell in enumerate(cells)}
        answer = last.get(name.rpartition("-check")[0])
        if name in last and (answer is None or answer < last[name]):
            return
        self.log.warning("Check %s is missing, or above its answer. Adding it again.", name)
        grading = {"grade_id": name, "points": points, "schema_version": 3}
        grading |= {"grade": True, "locked": True, "solution": False}
        check = nbformat.v4.new_code_cell(source, metadata={"nbgrader": grading})
        cells.insert(len(cells) if answer is None else answer + 1, check)


def _compose_names(notebooks: list[str], **_: object) -> None:
    """A Mac writes ü as u and two dots, and nbgrader would not know the name."""
    for at, path in enumerate(map(Path, notebooks)):
        composed = path.with_name(unicodedata.normalize("NFC", path.name))
        if not composed.exists():
            path.rename(composed)
        elif not composed.samefile(path):
            continue
        notebooks[at] = str(composed)


class _Execute(preprocessors.Execute):  # type: ignore[misc]
    """A cell that kills the kernel or never ends fails alone: the notebook is run again without it.

    An interrupt would not do, since compiled code ignores it.
    """

    def preprocess(self, notebook: Notebook, resources: Any) -> tuple[Notebook, Any]:
        self.interrupt_on_timeout, self.shutdown_kernel = False, "immediate"
        self.store_widget_state = False
        self._lost: dict[int, str] = {}
        while True:
            try:
                super().preprocess(notebook, resources)
                return notebook, resources
            except (CellTimeoutError, DeadKernelError) as error:
                is_slow = isinstance(error, CellTimeoutError)
                why = f"did not finish in {self.timeout} s" if is_slow else "ended the kernel"
                self.log.warning("Cell %d %s. Running the others again.", self._index + 1, why)
                self._lost[self._index] = f"This cell {why}."
                if len(self._lost) >= _MAX_RESTARTS:
                    for index in range(self._index + 1, len(notebook["cells"])):
                        self._lost.setdefault(index, "Too many earlier cells crashed or hung.")

    def on_cell_executed(self, **details: Any) -> None:
        # After `exit()` the kernel lingers, and a later cell would get the blame.
        asked = details["execute_reply"]["content"].get("payload", [])
        if any(request["source"] == "ask_exit" for request in asked):
            raise DeadKernelError("exit() was called")
        super().on_cell_executed(**details)

    def preprocess_cell(self, cell: Cell, resources: Any, index: int) -> tuple[Cell, Any]:
        self._index = index
        if cell["cell_type"] != "code":
            return cell, resources
        if why := self._lost.get(index):
            error = {"ename": "NotRun", "evalue": why, "traceback": [why]}
            cell["outputs"] = [nbformat.v4.new_output("error", **error)]
            return cell, resources
        super().preprocess_cell(cell, resources, index)
        for output in cell["outputs"]:
            # nbgrader gives nothing for a check with a warning in it. A check fails by raising.
            if output.get("name") == "stderr":
                output["name"] = "stdout"
        return cell, resources


def _with(converter: Any, trait: str, theirs: type, *ours: type) -> list[type]:
    steps = list(converter.class_traits()[trait].default())
    at = steps.index(theirs)
    return [*steps[:at], *ours, *steps[at + 1 :]]


def _put_scripts_on_path() -> None:
    """nbgrader starts `alembic` by name, which fails in an environment that is not activated."""
    scripts, folders = sysconfig.get_path("scripts"), os.get_exec_path()
    if scripts not in folders:
        os.environ["PATH"] = os.pathsep.join([scripts, *folders])


def configure(config: Any) -> None:
    """Add opbook's settings to the `c` of an `nbgrader_config.py`."""
    _put_scripts_on_path()
    config.GenerateAssignment.exporter_class = config.Autograde.exporter_class = _Reader
    config.GenerateAssignment.preprocessors = _with(
        GenerateAssignment, "preprocessors", preprocessors.ClearSolutions, _ClearSolutions
    )
    config.Autograde.pre_convert_hook = _compose_names
    config.Autograde.sanitize_preprocessors = _with(
        Autograde, "sanitize_preprocessors", preprocessors.DeduplicateIds, _Tidy
    )
    config.Autograde.autograde_preprocessors = _with(
        Autograde, "autograde_preprocessors", preprocessors.Execute, _Execute
    )
