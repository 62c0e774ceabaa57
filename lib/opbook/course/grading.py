"""Settings and preprocessors that fit nbgrader to notebooks with C++ in them.

nbgrader still does the grading. A course's `nbgrader_config.py` calls `configure`.
"""

import copy
import uuid
from pathlib import Path
from typing import IO, Any

import nbformat
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbconvert.exporters import NotebookExporter
from nbgrader import preprocessors
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment

from opbook.course.exercises import exercise_id, has_stub, is_check, unsolved
from opbook.course.notebooks import Cell, Notebook, read_notebook

__all__ = ["configure"]

_MOST_RESTARTS = 4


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
    """Undoes what copying and moving cells would cost a student, who ran them in another order."""

    def preprocess(self, notebook: Notebook, resources: Any) -> tuple[Notebook, Any]:
        attempted = {exercise_id(c) for c in notebook["cells"] if not has_stub(c["source"])}
        cells = [
            cell
            for cell in notebook["cells"]
            if not (exercise_id(cell) in attempted - {None} and has_stub(cell["source"]))
        ]
        last_answer = {exercise_id(cell): at for at, cell in enumerate(cells)}
        notebook["cells"] = []
        for at, cell in enumerate(cells):
            notebook["cells"].append(cell)
            if (name := exercise_id(cell)) and last_answer[name] == at:
                # A check above its answer is repeated below it, and the last copy is marked.
                for check in filter(is_check, cells[:at]):
                    if check["metadata"]["nbgrader"]["grade_id"].startswith(f"{name}-check"):
                        notebook["cells"].append(copy.deepcopy(check))
                        notebook["cells"][-1]["id"] = uuid.uuid4().hex
        return notebook, resources


class _KeepLastCopies(preprocessors.NbGraderPreprocessor):  # type: ignore[misc]
    """Makes plain cells of earlier copies, and of cells that were pasted from other notebooks.

    nbgrader leaves half their metadata, and then refuses it. A copy would stop the whole class.
    """

    def preprocess(self, notebook: Notebook, resources: Any) -> tuple[Notebook, Any]:
        where = resources["nbgrader"]
        with Gradebook(where["db_url"]) as book:
            source = book.find_notebook(where["notebook"], where["assignment"])
            wanted = {cell.name for cell in source.source_cells}
        for cell in reversed(notebook["cells"]):
            name = cell["metadata"].get("nbgrader", {}).get("grade_id")
            if name in wanted:
                wanted.remove(name)
            else:
                cell["metadata"].pop("nbgrader", None)
        return notebook, resources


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
                if len(self._lost) >= _MOST_RESTARTS:
                    for index in range(self._index + 1, len(notebook["cells"])):
                        self._lost.setdefault(index, "Too many earlier cells crashed or hung.")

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


def configure(config: Any) -> None:
    """Add opbook's settings to the `c` of an `nbgrader_config.py`."""
    config.GenerateAssignment.exporter_class = config.Autograde.exporter_class = _Reader
    config.GenerateAssignment.preprocessors = _with(
        GenerateAssignment, "preprocessors", preprocessors.ClearSolutions, _ClearSolutions
    )
    config.Autograde.sanitize_preprocessors = _with(
        Autograde, "sanitize_preprocessors", preprocessors.DeduplicateIds, _Tidy, _KeepLastCopies
    )
    config.Autograde.autograde_preprocessors = _with(
        Autograde, "autograde_preprocessors", preprocessors.Execute, _Execute
    )
