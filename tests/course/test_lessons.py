"""Long sweeps that run every lesson: with each answer of `answers.py`, and with a broken kernel."""

import itertools
import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell

from opbook.course.edition import write_course
from opbook.course.exercises import exercise_id, solutions
from opbook.course.notebooks import all_lessons, lessons_folder
from opbook.toolchain.cache import cache_root
from tests.course import answers

every_lesson = pytest.mark.parametrize("path", all_lessons(), ids=lambda path: path.stem)

REFUSALS = ("AssertionError", "VerificationError")

# A first cell that notes what each shown figure holds, and each call of torch's `load`.
SPY = """
import opbook.viz, torch.utils.cpp_extension as _extension
_shown, _loads, _load, _as_png = [], [], _extension.load, opbook.viz.Picture._repr_png_
_extension.load = lambda **arguments: _loads.append(arguments) or _load(**arguments)
opbook.viz.Picture._repr_png_ = lambda picture: _shown.append(picture.data) or _as_png(picture)
"""
# The guide example in top_left and max mode, worked by hand.
VERDICT = """
_grad_x = [[1] * 5, [1] * 5, [1, 2, 0, 1, 1], [1] * 5, [1] * 5]
_figures = [{title: t.tolist() for title, t in data.items()} for data in _shown]
assert any(
    any(title.startswith("y") and rows == [[1] * 5] * 5 for title, rows in figure.items())
    and any("gradient" in title and rows == _grad_x for title, rows in figure.items())
    for figure in _figures
), "no figure shows pooling and its gradient map on the guide example"
assert any("opbook_exports" in a["sources"][0] for a in _loads), "the lesson builds no cell"
for _explorer in [w for w in Out.values() if hasattr(w, "controls")]:
    for _control in filter(lambda c: hasattr(c, "value"), _explorer.controls.values()):
        _is_slider = hasattr(_control, "max")
        _values = range(_control.min, _control.max + 1) if _is_slider else (False, True)
        for _control.value in _values:
            assert not _explorer.problem.value, _explorer.problem.value
"""


def execute(notebook, folder, **options):
    resources = {"metadata": {"path": folder}}
    return NotebookClient(notebook, resources=resources, timeout=300, **options).execute()


@pytest.fixture
def folder(tmp_path):
    """A place to run a lesson that has its files, and that no other test writes to."""
    shutil.copytree(lessons_folder() / "files", tmp_path / "Zoë's course" / "files")
    return tmp_path / "Zoë's course"


def text_of(cell):
    return "".join(output.get("text", "") for output in cell.get("outputs", []))


def test_every_lesson_has_a_broken_kernel():
    assert answers.BROKEN_KERNELS.keys() == {path.stem for path in all_lessons()}


@pytest.mark.parametrize("table", ["WRONG_ANSWERS", "LAZY_ANSWERS", "OTHER_RIGHT_ANSWERS"])
def test_every_exercise_has_an_answer_of_each_kind(table):
    answered = {name for name, entries in getattr(answers, table).items() if entries}
    assert answered == dict(solutions()).keys()


def test_every_answer_fits_its_cell():
    for name, solved in solutions():
        sources = [solved, *(attempt.source for attempt in answers.attempts(name, solved))]
        assert len(set(sources)) == len(sources), name


@every_lesson
def test_a_lesson_names_its_prerequisites_and_is_on_the_map(path):
    opening = nbformat.read(path, as_version=4).cells[0].source
    [line] = [line for line in opening.splitlines() if line.startswith("**Before this:**")]
    needed = re.findall(r"\]\((\w+\.ipynb)\)", line)
    earlier = [lesson.name for lesson in all_lessons() if lesson < path]
    assert set(needed) <= set(earlier) and bool(needed) == bool(earlier)
    assert not earlier or f"]({path.name}) |" in all_lessons()[0].read_text(encoding="utf-8")


@pytest.mark.full
@every_lesson
def test_the_student_edition_runs_unsolved_and_judges_each_answer(path, tmp_path, monkeypatch):
    # The cells are built afresh. For the first lesson so is everything else, as for a new learner.
    shared, own = cache_root(), tmp_path / "cold" / "opbook"
    own.mkdir(parents=True)
    for checksum in shared.glob("*/sha256") if not path.name.startswith("00") else ():
        if not checksum.parent.name.startswith(("cell-", "pool-")):  # lesson 14's is a file
            ignored = shutil.ignore_patterns("build_*")
            shutil.copytree(checksum.parent, own / checksum.parent.name, ignore=ignored)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(own.parent))
    list(write_course(tmp_path))
    notebook = nbformat.read(tmp_path / path.name, as_version=4)
    solved, cells, judged = dict(solutions()), [new_code_cell(SPY)], {}
    for cell, following in itertools.pairwise([*notebook.cells, None]):
        if name := exercise_id(cell):
            for attempt in answers.attempts(name, solved[name]):
                cells += [new_code_cell(attempt.source), new_code_cell(following.source)]
                judged[len(cells) - 1] = name, attempt
            # The skeleton comes last, so that the rest of the lesson runs without an answer.
            judged[len(cells) + 1] = name, answers.Attempt(cell.source, verdict="not attempted")
        cells.append(cell)
    notebook.cells = [*cells, new_code_cell(VERDICT)]
    surprises = []
    for index, cell in enumerate(execute(notebook, tmp_path, allow_errors=True).cells):
        outputs = cell.get("outputs", [])
        errors = [f"{o.ename}: {o.evalue}" for o in outputs if o.output_type == "error"]
        name, attempt = judged.get(index, ("A cell", answers.Attempt(cell.source)))
        if attempt.refusal is not None:
            is_expected = any(e.startswith(REFUSALS) and attempt.refusal in e for e in errors)
        else:
            said = not attempt.verdict or text_of(cell).startswith(f"{name}: {attempt.verdict}")
            is_expected = said and not errors and all(o.get("name") != "stderr" for o in outputs)
        if not is_expected:
            wanted = attempt.verdict or attempt.refusal
            got = "\n".join([text_of(cell), *errors])
            surprises.append(f"{name}, expected {wanted!r}:\n{attempt.source}\n--- got\n{got}")
    assert not surprises, "\n\n".join(surprises)


@pytest.mark.full
@every_lesson
def test_a_lesson_fails_when_its_kernel_is_broken(path, folder):
    notebook = nbformat.read(path, as_version=4)
    # Without the exercises, so that it is the lesson's own assertions that notice.
    notebook.cells = [cell for cell in notebook.cells if "nbgrader" not in cell.metadata]
    right, wrong = answers.BROKEN_KERNELS[path.stem]
    [kernel] = [c for c in notebook.cells if c.source.startswith("%%") and right in c.source]
    kernel.source = kernel.source.replace(right, wrong)
    with pytest.raises(CellExecutionError) as caught:
        execute(notebook, folder)
    assert caught.value.ename in REFUSALS


@pytest.mark.full
@pytest.mark.parametrize("number", ["00", "01", "08"])
def test_checks_pass_where_the_worker_cannot_be_a_fork(number, folder):
    """As on a Mac, or with a GPU: Python, C++ and CUDA answers have to survive being pickled."""
    [path] = lessons_folder().glob(f"{number}_*.ipynb")
    notebook = nbformat.read(path, as_version=4)
    no_fork = "import opbook; opbook.verification.isolation.can_fork = lambda: False"
    notebook.cells.insert(0, new_code_cell(no_fork))
    cells = execute(notebook, folder).cells
    for answer, checked in itertools.pairwise(cells):
        if name := exercise_id(answer):
            assert text_of(checked) == f"{name}: passed\n"
