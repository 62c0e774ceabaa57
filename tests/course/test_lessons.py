"""One run of each lesson's student edition, with its broken kernel and every answer handed in.

nbval runs the solved lesson.
"""

import ast
import re
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import nbformat
import pytest
from nbclient import NotebookClient

from opbook.course.cells import headings
from opbook.course.edition import write_course
from opbook.course.exercises import exercise_id, grade_id, solutions
from opbook.course.notebooks import all_lessons
from tests.course import answers

every_lesson = pytest.mark.parametrize("path", all_lessons(), ids=lambda path: path.stem)

REFUSALS = ("AssertionError", "VerificationError")
# Python, C++ and CUDA answers have to survive being pickled, as on a Mac or with a GPU.
WITHOUT_A_FORK = ("00", "01", "08", "17")
WITH_FORWARD_GIVEN = ("01-leaky-backward", "16-recompute")

# A first cell that notes what each shown figure holds, and each call of torch's `load`.
SPY = """
import opbook.viz, torch, torch.utils.cpp_extension as _extension
from opbook.verification import isolation as _isolation, plan as _plan, shrinking as _shrinking
_shown, _loads, _load, _as_png = [], [], _extension.load, opbook.viz.Picture._repr_png_
_extension.load = lambda **arguments: _loads.append(arguments) or _load(**arguments)
opbook.viz.Picture._repr_png_ = lambda picture: _shown.append(picture.data) or _as_png(picture)
"""
# Nobody reads these failures, so they are neither made small nor drawn.
HURRIED = """
(_shrinking.Shrinker, "run", lambda _: None),
(opbook.VerificationError, "_show_picture", lambda _: None),
"""
# nbval gives the solution the whole plan. A rule, or pickling, needs only a sample of it.
THINNED = """
(_plan.Plan, "cases", lambda plan, of=_plan.Plan.cases: of(plan)[:40] + of(plan)[40:300:9]),
(_plan.Plan, "second_tries", lambda *_: []),
"""
NO_FORK = '(_isolation, "can_fork", lambda: False),'
# The guide example in top_left and max mode, worked by hand.
SEEN = """
_grad_x = [[1] * 5, [1] * 5, [1, 2, 0, 1, 1], [1] * 5, [1] * 5]
_figures = [{title: t.tolist() for title, t in data.items()} for data in _shown]
assert any(
    any(title.startswith("y") and rows == [[1] * 5] * 5 for title, rows in figure.items())
    and any("gradient" in title and rows == _grad_x for title, rows in figure.items())
    for figure in _figures
), "no figure shows pooling and its gradient map on the guide example"
"""
# tests/viz drives the pooling explorer, which has no `controls`.
EVERY_POSITION = """
_explorer = Out[max(Out)]
assert _explorer.picture
for _control in getattr(_explorer, "controls", {}).values():
    if hasattr(_control, "value"):
        _is_slider = hasattr(_control, "max")
        _values = range(_control.min, _control.max + 1) if _is_slider else (False, True)
        for _control.value in _values:
            assert not _explorer.problem.value, _explorer.problem.value
"""


class Outcome(NamedTuple):
    printed: str
    error: str
    has_warned: bool


class Session:
    """Runs cells in one kernel, and collects those that end in another way than expected."""

    def __init__(self, client):
        self._client, self.surprises = client, []

    def run(self, source):
        cells = self._client.nb.cells
        cells.append(nbformat.v4.new_code_cell(source))
        outputs = self._client.execute_cell(cells[-1], len(cells) - 1).outputs
        return Outcome(
            "".join(output.get("text", "") for output in outputs),
            "".join(f"{o.ename}: {o.evalue}" for o in outputs if o.output_type == "error"),
            any(output.get("name") == "stderr" for output in outputs),
        )

    def expect(self, is_met, wanted, source, outcome):
        if not is_met:
            self.surprises.append(
                f"Expected {wanted}:\n{source}\n--- but got\n{outcome.printed}\n{outcome.error}"
            )

    def run_clean(self, source):
        outcome = self.run(source)
        is_clean = not (outcome.error or outcome.has_warned or "this replaces" in outcome.printed)
        self.expect(is_clean, "no error or warning", source, outcome)

    @contextmanager
    def patched(self, patches):
        self.run_clean(
            "from unittest import mock as _mock\n"
            f"_patches = [_mock.patch.object(*patch) for patch in [{patches}]]\n"
            "for _patch in _patches: _patch.start()"
        )
        yield
        self.run_clean("for _patch in _patches: _patch.stop()")

    def hand_in(self, name, attempt, check):
        self.run_clean(attempt.source)
        outcome = self.run(check)
        if attempt.verdict:
            is_said = outcome.printed.startswith(f"{name}: {attempt.verdict}\n")
            is_met = is_said and not (outcome.error or outcome.has_warned)
        else:
            is_judged = outcome.error.startswith(REFUSALS) and "not checked" not in outcome.error
            is_met = is_judged and attempt.refusal in outcome.error
        wanted = repr(attempt.verdict) if attempt.verdict else f"a refusal with {attempt.refusal!r}"
        self.expect(is_met, f"{wanted} for {name}", attempt.source, outcome)

    def break_kernel(self, broken, later):
        """Run on until the lesson's own assertions notice, and then undo what those cells did."""
        self.run_clean("_state = dict(globals()), torch.get_rng_state(); _loads.clear()")
        # The comment keeps the cache from answering.
        self.run_clean(f"{broken}\n// {uuid.uuid4().hex}")
        outcomes = filter(lambda outcome: outcome.error, map(self.run, later))
        outcome = next(outcomes, Outcome("The lesson ran to its end.", "", False))
        self.expect(outcome.error.startswith(REFUSALS), "a failed assertion", broken, outcome)
        self.run_clean(
            'assert _loads, "the lesson builds nothing with torch\'s load"\n'
            "globals().update(_state[0]); _ = torch.set_rng_state(_state[1])"
        )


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


@every_lesson
def test_no_other_cell_uses_an_answer(path):
    answered, used = set(), set()
    for cell in nbformat.read(path, as_version=4).cells:
        if exercise_id(cell):
            answered |= headings(cell.source).keys()
        elif cell.cell_type == "code" and not grade_id(cell):
            answered -= headings(cell.source).keys()
            if not cell.source.startswith("%%"):
                tree = ast.parse(re.sub(r"(?m)^[%!].*", "", cell.source))
                names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
                answered -= {name.id for name in names if isinstance(name.ctx, ast.Store)}
                used |= answered & {name.id for name in names}
    assert answered and not used


@pytest.mark.full
@every_lesson
def test_a_lesson_runs_unsolved_and_judges_each_answer(path, tmp_path):
    list(write_course(folder := tmp_path / "Zoë's course", [path]))
    cells = nbformat.read(folder / path.name, as_version=4).cells
    cells, solved = [cell for cell in cells if cell.cell_type == "code"], dict(solutions())
    prose = [cell for cell in cells if not grade_id(cell)]
    right, wrong = answers.BROKEN_KERNELS[path.stem]
    [kernel] = [cell for cell in prose if cell.source.startswith("%%") and right in cell.source]
    explorers = [cell for cell in prose if "viz.explore" in cell.source]
    assert explorers
    needed = [kernel, *explorers, *filter(grade_id, cells)]
    last_needed = max(map(cells.index, needed))
    options = {"resources": {"metadata": {"path": folder}}, "timeout": 300, "allow_errors": True}
    client = NotebookClient(nbformat.v4.new_notebook(), shutdown_kernel="immediate", **options)
    with client.setup_kernel():
        session = Session(client)
        session.run_clean(SPY)
        for at, cell in enumerate(cells):
            if at > last_needed and not session.run(SEEN).error:
                break  # nbval runs the rest, which uses no answer
            if cell is kernel:
                later = [each.source for each in prose[prose.index(kernel) + 1 :]]
                with session.patched(HURRIED):
                    session.break_kernel(kernel.source.replace(right, wrong), later)
            if name := exercise_id(cell):
                check = cells[at + 1].source
                if name[:2] in WITHOUT_A_FORK:
                    with session.patched(NO_FORK + THINNED):
                        session.hand_in(name, answers.Attempt(solved[name], "passed"), check)
                # The skeleton comes last, so that the rest of the lesson runs without an answer.
                where = " in backward" if name in WITH_FORWARD_GIVEN else ""
                skeleton = answers.Attempt(cell.source, f"not attempted{where}")
                for attempt in [*answers.attempts(name, solved[name]), skeleton]:
                    with session.patched(HURRIED + THINNED * bool(attempt.refusal)):
                        session.hand_in(name, attempt, check)
            elif not grade_id(cell):
                session.run_clean(cell.source)
            if cell in explorers:
                session.run_clean(EVERY_POSITION)
        session.run_clean(SEEN)
    assert not session.surprises, "\n\n".join(session.surprises)
