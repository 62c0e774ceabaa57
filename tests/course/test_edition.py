"""The student edition: what it leaves out, and that it never costs a learner their work."""

import json
import shutil

import nbformat
import pytest

from opbook.__main__ import main
from opbook.course import edition, exercises
from opbook.course.edition import write_course
from opbook.course.exercises import CourseError, skeleton_of, solutions

FIRST, SECOND = "00_start_here.ipynb", "01_first_operator.ipynb"


@pytest.fixture
def lessons(tmp_path, monkeypatch):
    """A copy of the solved lessons, for a test to publish new versions in."""
    copy = shutil.copytree(exercises.lessons_folder(), tmp_path / "lessons")
    monkeypatch.setattr(edition, "lessons_folder", lambda: copy)
    return copy


@pytest.fixture
def course(tmp_path, lessons):
    list(write_course(folder := tmp_path / "Zoë's course"))
    return folder


def revise(path, words):
    path.write_text(path.read_text().replace("## Summary", f"## Summary, {words}"))


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_edition_is_valid_and_holds_no_solution(course):
    assert (course / "files" / "ncrelu.cpp").is_file()
    names = []
    for path in course.glob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert notebook.metadata.opbook.format == 1
        assert "SOLUTION" not in path.read_text() and ": passed" not in path.read_text()
        graded = [(i, c) for i, c in enumerate(notebook.cells) if "nbgrader" in c.metadata]
        assert len(graded) == 6 and not any(cell.outputs for _, cell in graded)
        for index, answer in graded[::2]:
            task, _, checked = notebook.cells[index - 1 : index + 2]
            names.append(name := answer.metadata.nbgrader.grade_id)
            assert f"`{name}`" in task.source and "<summary>Hint 1" in task.source
            assert "YOUR CODE HERE" in answer.source
            assert f'"{name}"' in checked.source and checked.metadata.nbgrader.points > 0
    assert len(set(names)) == len(names)


def test_the_stub_follows_the_cells_language():
    python = "def f():\n    ### BEGIN SOLUTION\n    return 1\n    ### END SOLUTION"
    cpp = "%%cpp\nint f() {\n  // BEGIN SOLUTION\n  return 1;\n  // END SOLUTION\n}"
    assert skeleton_of(python) == "def f():\n    # YOUR CODE HERE\n    raise NotImplementedError"
    assert skeleton_of(cpp) == '%%cpp\nint f() {\n  // YOUR CODE HERE\n  throw "not attempted";\n}'
    for broken in ("%%cpp\nint f();", cpp.replace("END", "BEGIN"), cpp.replace("END", "")):
        with pytest.raises(CourseError):
            skeleton_of(broken)


def test_only_untouched_files_are_updated(course, lessons):
    revise(course / FIRST, "my notes")
    mine = (course / FIRST).read_bytes()
    assert list(write_course(course)) == []

    for version in ("second version", "third version"):
        for name in (FIRST, SECOND):
            revise(lessons / name, version)
        kept, updated = write_course(course)
        beside = course / kept.rpartition(" ")[2]
        assert kept.startswith(f"kept your {FIRST}") and updated.startswith(f"updated {SECOND}")
        assert version in beside.read_text() and version in (course / SECOND).read_text()
        assert (course / FIRST).read_bytes() == mine
        revise(beside, "more notes")
        before = contents(course)
        assert list(write_course(course)) == [] and contents(course) == before


@pytest.mark.parametrize("record", [None, b"", b"[1]", b'{"format": 1, "delivered": 3}', b"\xff"])
def test_nothing_is_lost_with_the_record(course, record):
    (course / FIRST).write_bytes(b"\xef\xbb\xbf{ half saved")
    (course / ".opbook.json").unlink()
    if record is not None:
        (course / ".opbook.json").write_bytes(record)
    [change] = write_course(course)
    assert change.startswith(f"kept your {FIRST}")
    assert (course / FIRST).read_bytes() == b"\xef\xbb\xbf{ half saved"


def test_a_deleted_lesson_comes_back(course):
    (course / FIRST).unlink()
    assert list(write_course(course)) == [f"wrote {FIRST}"]


def test_what_cannot_be_done_is_refused_before_anything_changes(course, lessons):
    before = contents(course)
    with pytest.raises(CourseError, match="holds the solved lessons"):
        list(write_course(lessons))
    with pytest.raises(CourseError, match="Cannot write the course to"):
        list(write_course(course / FIRST))
    revise(lessons / FIRST, "newer")
    (lessons / SECOND).write_text("{")
    with pytest.raises(CourseError, match=f"{SECOND} is not a whole notebook"):
        list(write_course(course))
    (lessons / SECOND).write_text(json.dumps({"metadata": {"opbook": {"format": 2}}, "cells": []}))
    with pytest.raises(CourseError, match="has format 2"):
        list(write_course(course))
    assert contents(course) == before


def test_the_commands(tmp_path, capsys):
    assert main(["course", str(tmp_path)]) == 0 and (tmp_path / FIRST).is_file()
    capsys.readouterr()
    solved = dict(solutions())["00-running-sum"]
    for flags, expected in (([], skeleton_of(solved)), (["--solution"], solved)):
        assert main(["exercise", "00-running-sum", *flags]) == 0
        assert capsys.readouterr().out == expected + "\n"
    assert main(["exercise", "00-sum"]) == 1
    assert "There are: 00-gate, 00-running-sum" in capsys.readouterr().err
