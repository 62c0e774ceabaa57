"""Progress is read from notebooks as a learner saved them."""

import json

import pytest

from opbook.course import show_progress
from opbook.course.notebooks import CourseError, all_lessons
from tests.course import saving
from tests.helpers import ROOT


@pytest.fixture
def lesson():
    """The first lesson, with its second check failing after it printed that it passed."""
    notebook = json.loads(all_lessons()[0].read_bytes())
    checks = [c for c in notebook["cells"] if c["metadata"].get("nbgrader", {}).get("grade")]
    checks[1]["outputs"].append({"output_type": "error", "ename": "E", "evalue": ""})
    return notebook


def duplicated_and_reversed(notebook):
    return saving.plain(notebook | {"cells": notebook["cells"][::-1] * 2})


@pytest.mark.parametrize("save", [saving.plain, duplicated_and_reversed, *saving.HARMLESS])
def test_only_checks_that_passed_count(lesson, save, tmp_path):
    (tmp_path / "a.ipynb").write_bytes(save(lesson))
    (tmp_path / "a.new-123abc.ipynb").write_bytes(save(lesson))
    (tmp_path / "a backup.ipynb").write_bytes(save(lesson))
    (tmp_path / "notes.ipynb").write_bytes(saving.plain(lesson | {"cells": []}))
    shown = "●○●  a.ipynb  next: 00-running-sum\n2 of 3 exercises passed."
    assert repr(show_progress(tmp_path)) == shown


@pytest.mark.parametrize(
    "copy", ["a-Copy1", "a-Copy1-Copy2", "a (1)", "a copy", "a - Copy", "Copy of a", "a.new-123abc"]
)
def test_a_copy_counts_once_and_its_passes_count(copy, tmp_path):
    homework = json.loads((ROOT / "examples" / "homework.ipynb").read_bytes())
    for name in ("a", "another week"):
        (tmp_path / f"{name}.ipynb").write_bytes(saving.plain(homework))
    homework["cells"][4]["outputs"] = [{"output_type": "stream", "text": "cube: passed\n"}]
    (tmp_path / f"{copy}.ipynb").write_bytes(saving.plain(homework))
    assert repr(show_progress(tmp_path)).splitlines() == [
        "●○○  a.ipynb  next: steps",
        "○○○  another week.ipynb  next: cube",
        "1 of 6 exercises passed.",
    ]


@pytest.mark.parametrize("cause", saving.DAMAGED)
def test_a_damaged_notebook_is_named_and_the_rest_are_shown(lesson, cause, tmp_path):
    (tmp_path / "a.ipynb").write_bytes(damaged := saving.DAMAGED[cause](lesson))
    (tmp_path / "b.ipynb").write_bytes(saving.plain(lesson))
    progress = show_progress(tmp_path)
    [problem] = progress.problems
    assert "a.ipynb" in problem and cause in problem and list(progress.passed) == ["b.ipynb"]
    assert (tmp_path / "a.ipynb").read_bytes() == damaged


def test_a_name_stays_text(lesson, tmp_path):
    (tmp_path / '<b>"é" #1.ipynb').write_bytes(saving.plain(lesson))
    (tmp_path / "<i>.ipynb").write_bytes(b"")
    page = show_progress(tmp_path)._repr_html_()
    assert "<b>" not in page and "<i>" not in page
    assert 'href="./%3Cb%3E%22%C3%A9%22%20%231.ipynb"' in page
    with pytest.raises(CourseError, match="is not a folder"):
        show_progress(tmp_path / "missing")
