"""The student edition: what it leaves out, and that it never costs a learner their work."""

import json
import shutil

import nbformat
import pytest

from opbook.__main__ import main
from opbook.course import notebooks
from opbook.course.edition import write_course
from opbook.course.exercises import skeleton_of, solutions
from opbook.course.notebooks import CourseError
from tests.course import saving
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

FIRST, SECOND = "00_start_here.ipynb", "01_first_operator.ipynb"


@pytest.fixture
def lessons(tmp_path, monkeypatch):
    """A copy of the solved lessons, for a test to publish new versions in."""
    copy = shutil.copytree(notebooks.lessons_folder(), tmp_path / "lessons")
    monkeypatch.setattr(notebooks, "lessons_folder", lambda: copy)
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
    assert len(set(names)) == len(names) >= 45
    assert "exercises passed" not in (course / FIRST).read_text()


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
@pytest.mark.full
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
    with pytest.raises(CourseError, match=f"Cannot read .*{SECOND}"):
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
    assert "The lessons have: 00-gate, 00-running-sum" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "numbers"),
    [(["7"], ["07"]), (["00", "11-13", "12"], ["00", "11", "12", "13"]), ([FIRST[:-6]], ["00"])],
)
def test_a_choice_of_lessons(tmp_path, names, numbers):
    assert main(["course", str(tmp_path), *names]) == 0
    assert sorted(path.name[:2] for path in tmp_path.glob("*.ipynb")) == numbers


@pytest.mark.parametrize(
    "words", [["99"], ["9-7"], ["missing.ipynb"], ["0", "--assignment", "../x"], ["--assignment="]]
)
def test_a_bad_choice_writes_nothing(tmp_path, capsys, words):
    assert main(["course", str(tmp_path), *words]) == 1
    assert (
        not contents(tmp_path)
        and words[-1].removeprefix("--assignment=") in capsys.readouterr().err
    )


@pytest.fixture
def homework():
    return json.loads((ROOT / "examples" / "homework.ipynb").read_bytes())


@pytest.fixture
def hand_out(tmp_path):
    """Saves an instructor's notebook, and returns the students' copy of it."""

    def run(content):
        (own := tmp_path / "Übung 1.ipynb").write_bytes(content)
        try:
            list(write_course(tmp_path / "out", [own]))
        finally:
            assert own.read_bytes() == content
        return nbformat.read(tmp_path / "out" / own.name, as_version=4)

    return run


@pytest.mark.parametrize("save", saving.HARMLESS)
def test_an_instructors_notebook_however_it_was_saved(homework, hand_out, save, tmp_path):
    (tmp_path / "files" / "data").mkdir(parents=True)
    (tmp_path / "files" / "data" / "table").write_text("1 2")
    copy = hand_out(save(homework))
    nbformat.validate(copy)
    code = [cell.source for cell in copy.cells if cell.cell_type == "code"]
    assert code[2].endswith('level="forward")') and "seed" not in "".join(code)
    assert code[3].endswith('long n) {\n  // YOUR CODE HERE\n  throw "not attempted";\n}')
    assert (tmp_path / "out" / "files" / "data" / "table").read_text() == "1 2"
    assert list(write_course(tmp_path / "out", [tmp_path / "Übung 1.ipynb"])) == []


@pytest.mark.parametrize("cause", saving.DAMAGED)
def test_a_damaged_notebook_is_named_with_the_cause(homework, hand_out, cause, tmp_path):
    with pytest.raises(CourseError, match=f"Übung 1.ipynb: .*{cause}"):
        hand_out(saving.DAMAGED[cause](homework))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda cells: cells.append(cells[3]), r"cell 12 \(cube\): An earlier cell has the same"),
        (lambda cells: cells[3].update(metadata={}), "cell 4: It holds a solution, but"),
        (lambda cells: cells[4].update(metadata={}), "cell 5: It holds hidden tests, but"),
        (lambda cells: cells[4]["source"].pop(), "BEGIN HIDDEN TESTS has no END"),
    ],
)
def test_a_slip_that_would_give_answers_away_is_refused(homework, hand_out, edit, message):
    edit(homework["cells"])
    with pytest.raises(CourseError, match=message):
        hand_out(saving.plain(homework))


@pytest.mark.parametrize(
    "mistyped",
    [
        str.lower,
        str.title,
        lambda marker: marker.replace(" ", "  "),
        lambda marker: marker.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda marker: marker.replace(" ", "_"),
        lambda marker: marker.replace(" ", ""),
        lambda marker: marker.replace(" ", ": ", 1),
        lambda marker: marker.replace(" ", " (", 1) + ")",
        lambda marker: marker[:-1],
        lambda marker: marker[:-1] + " for this part",
        lambda marker: marker[:-3] + marker[-2] + marker[-3] + marker[-1],
        lambda marker: marker.replace("DD", "D").replace("LU", "LLU").replace("SCH", "SH"),
        lambda marker: " ".join([*marker.split()[1:], marker.split()[0]]),
        lambda marker: marker.replace("BEGIN", "START").replace("END", "END OF"),
    ],
)
@pytest.mark.parametrize(
    ("region", "cell", "line"),
    [
        ("HIDDEN TESTS", 4, "### {}"),
        ("SOLUTION", 3, "    # {}"),
        ("SOLUTION", 6, "  // {}"),
        ("SOLUTION", 1, "### {}"),
        ("MARK SCHEME", 2, "=== {} ==="),
    ],
)
def test_a_mistyped_pair_of_markers_is_refused(
    homework, hand_out, mistyped, region, cell, line, tmp_path
):
    begin, end = (line.format(mistyped(f"{edge} {region}")) for edge in ("BEGIN", "END"))
    homework["cells"][cell]["source"] += [f"\n{begin}\nsecret\n{end}"]
    with pytest.raises(CourseError, match=f"cell {cell + 1}.*Write exactly BEGIN {region},"):
        hand_out(saving.plain(homework))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "### HIDDEN TESTS",
        '"""BEGIN HIDDEN TEST"""',
        "### HIDDEN TESTS BELOW",
        "### BEGIN TESTS HIDDEN",
        "### BEGIN SECRET TESTS",
        "# begin private tests",
    ],
)
def test_hidden_tests_with_only_a_heading_are_refused(homework, hand_out, line):
    homework["cells"][7]["source"] += [f"\n{line}\nsecret"]
    with pytest.raises(CourseError, match="Write exactly BEGIN HIDDEN TESTS"):
        hand_out(saving.plain(homework))


def test_words_that_only_resemble_a_marker_are_delivered(homework, hand_out):
    prose = "## Solution\n### Hidden tests\nEnd solutions with a test.\nThe solution:"
    code = "# the solution\n# start hidden state at 0\nend = solution\n# hidden tests may differ"
    homework["cells"][0]["source"], homework["cells"][1]["source"] = prose, code
    assert [cell.source for cell in hand_out(saving.plain(homework)).cells[:2]] == [prose, code]


def test_an_answer_in_words_is_removed_too(homework, hand_out):
    grading = {"nbgrader": {"grade_id": "why", "solution": True, "grade": True}}
    homework["cells"][0] |= {"metadata": grading, "source": "Because of the cache."}
    assert hand_out(saving.plain(homework)).cells[0].source == "YOUR ANSWER HERE"


def test_an_assignment_is_solved_and_keeps_the_instructors_settings(tmp_path):
    (config := tmp_path / "nbgrader_config.py").write_text("# mine")
    assert main(["course", str(tmp_path), "01", "--assignment", "week 1"]) == 0
    assert "BEGIN SOLUTION" in (tmp_path / "source" / "week 1" / SECOND).read_text()
    assert (tmp_path / "source" / "week 1" / "files" / "ncrelu.h").is_file()
    [beside] = tmp_path.glob("nbgrader_config.new-*.py")
    assert config.read_text() == "# mine" and "configure(c)" in beside.read_text()


def test_two_notebooks_of_one_name_are_refused(tmp_path, homework):
    (own := tmp_path / FIRST).write_bytes(saving.plain(homework))
    with pytest.raises(CourseError, match=f"a second, different {FIRST}"):
        list(write_course(tmp_path / "out", notebooks.choose(["0", str(own)])))
