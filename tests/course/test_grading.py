"""An instructor's week on a cold cache: assign, autograde and export, with the real commands."""

import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import unicodedata

import pytest

from tests.course import saving
from tests.helpers import ROOT

pytestmark = pytest.mark.full

WEEK, SHEET = "Woche 1 ü", "Übung 1.ipynb"
CELL_SECONDS = 30

# Each student's changes to the solved answers, and the marks they deserve, of 4, 2 and 3.
ANSWERS = {
    "right": ([("3 * x * x", "3 * x**2")], (4, 2, 3)),
    "partly right": (
        [
            ("3 * x * x * grad_y", "3 * x * x"),
            ("x[i - 1]", "y[i - 1]"),
            ("blockIdx.x * blockDim.x + ", ""),  # which passes the check that students can see
        ],
        (1, 0, 0),
    ),
    "delegating": (
        [
            ("class Cube", "from opbook.ops import ncrelu\nncrelu(torch.ones(1, 1))\nclass Cube"),
            ("x * x * x", "x * x * ncrelu(x[None, None]).sum(1)[0]"),
        ],
        (0, 2, 3),
    ),
    "crashing": ([("for (long i", "*(volatile int*)8 = 1;\n  for (long i")], (4, 0, 3)),
    "never ending": ([("++i) y[i]", "i += *(volatile long*)&n - n) y[i]")], (4, 0, 3)),
}
FEEDBACK = {
    "blank": "steps: not attempted",
    "partly right": "cube: 1 of 4 points",
    "delegating": "not your own yet",
    "crashing": "SIGSEGV",
    "never ending": "did not finish in",
    "kills the kernel": f"This cell did not finish in {CELL_SECONDS} s",
}


def code(source):
    return {"cell_type": "code", "metadata": {}, "source": source}


def grade_id(cell):
    return cell["metadata"].get("nbgrader", {}).get("grade_id")


def answered(released, slips=()):
    """Return the released notebook with the instructor's answers, changed by `slips`."""
    solved = json.loads((ROOT / "examples" / "homework.ipynb").read_bytes())["cells"]
    names = ("cube", "steps", "positive")
    sources = {grade_id(c): "".join(c["source"]) for c in solved if grade_id(c) in names}
    for right, wrong in slips:
        [name] = [name for name in names if right in sources[name]]
        sources[name] = sources[name].replace(right, wrong)
    cells = [c | {"source": sources.get(grade_id(c), c["source"])} for c in released["cells"]]
    return released | {"cells": cells}


def submissions(released):
    """Yield each student's name, file and marks."""
    for student, (slips, marks) in ANSWERS.items():
        yield student, saving.plain(answered(released, slips)), marks
    yield "blank", saving.plain(released), (0, 0, 0)

    # Outside a check, nothing stands between the student's code and the kernel.
    cells = answered(released)["cells"]
    cells[2:2] = [
        code("exit()"),
        code("import ctypes; ctypes.string_at(8)"),
        code("%%cpp --fast\nvoid spin() { for (volatile int i = 0;;) i = i; }"),
        code("spin()"),
    ]
    yield "kills the kernel", saving.plain(released | {"cells": cells}), (4, 2, 3)

    warns = ("return x * x * x", "print('hm', file=__import__('sys').stderr); return x * x * x")
    title, imports, *rest = answered(released, [warns])["cells"]
    cube, steps, positive = rest[:3], rest[3:6], rest[6:]
    blank_steps = released["cells"][6]
    pasted = code("1 / 0") | {"metadata": {"nbgrader": {"grade_id": "other", "solution": True}}}
    cells = [title, imports, *positive[::-1], pasted, *steps[:2], blank_steps, steps[2]]
    untidy = json.loads(saving.without_ids(released | {"cells": [*cells, *cube, cube[2]]}))
    yield "Zoë Untidy", saving.on_windows(untidy), (4, 2, 3)
    cells = [cell for cell in answered(released)["cells"] if grade_id(cell) != "cube-check"]
    cells = [cell | {"metadata": {}} if "steps" in str(grade_id(cell)) else cell for cell in cells]
    yield "on a Mac with parts lost", saving.plain(released | {"cells": cells}), (4, 2, 3)
    yield "damaged", saving.plain(released)[:900], None


@pytest.fixture
def course(tmp_path):
    (tmp_path / "my class").mkdir()
    return tmp_path / "my class"


@pytest.fixture
def run(course, tmp_path):
    """Run a module in the class folder, as from an environment that nobody has activated."""
    folders = [folder for folder in os.get_exec_path() if folder != sysconfig.get_path("scripts")]
    environment = os.environ | {
        "PATH": os.pathsep.join(folders),
        "PYTHONPATH": ROOT / "lib",
        "TORCH_EXTENSIONS_DIR": tmp_path / "cold",
        "JUPYTER_CONFIG_DIR": tmp_path,
    }

    def run(*command, status=0):
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=course, env=environment, capture_output=True
        )
        assert done.returncode == status, done.stderr.decode()
        return done.stderr.decode()

    return run


def test_an_assignment_is_generated_unactivated_and_a_mistyped_marker_stops_it(course, run):
    run("opbook", "course", ".", "01", "--assignment", "week1")
    run("nbgrader", "generate_assignment", "week1")
    [released] = (course / "release" / "week1").glob("*.ipynb")
    assert "SOLUTION" not in released.read_text(encoding="utf-8")

    [source] = (course / "source" / "week1").glob("*.ipynb")
    notebook = json.loads(source.read_bytes())
    notebook["cells"].append(code("### Begin hidden test\nsecret\n### End hidden test"))
    source.write_bytes(saving.plain(notebook))
    log = run("nbgrader", "generate_assignment", "week1", "--force", status=1)
    assert "Write exactly BEGIN HIDDEN TESTS" in log and not released.exists()


def test_each_submission_gets_the_marks_it_deserves(course, run, tmp_path):
    from nbgrader.api import Gradebook

    sheet = shutil.copy(ROOT / "examples" / "homework.ipynb", tmp_path / SHEET)
    run("opbook", "course", ".", sheet, "--assignment", WEEK)
    run("nbgrader", "generate_assignment", WEEK)
    text = (course / "release" / WEEK / SHEET).read_text(encoding="utf-8")
    assert not any(secret in text for secret in ("SOLUTION", "HIDDEN", "417", "3 * x"))
    assert r"throw \"not attempted\";" in text and r"assert(!\"not attempted\");" in text

    files, deserved = {}, {}
    for student, content, marks in submissions(json.loads(text)):
        path = course / "submitted" / student / WEEK / SHEET
        path.parent.mkdir(parents=True)
        spelling = "NFD" if "Mac" in student else "NFC"
        path.with_name(unicodedata.normalize(spelling, SHEET)).write_bytes(content)
        files[path], deserved[student] = content, marks
    # The right answers come first, while the cache is cold.
    run("nbgrader", "autograde", WEEK, "--student", "right")
    # Only this student's limit is short, so that no other's marks depend on the machine's speed.
    limit = f"--Execute.timeout={CELL_SECONDS}"
    run("nbgrader", "autograde", WEEK, "--student", "kills the kernel", limit)
    log = run("nbgrader", "autograde", WEEK, status=1)
    assert f"submitted/damaged/{WEEK}/{SHEET}: its JSON is damaged or cut short" in log
    assert all(path.read_bytes() == content for path, content in files.items())

    for student, words in FEEDBACK.items():
        assert words in (course / "autograded" / student / WEEK / SHEET).read_text("utf-8")

    del deserved["damaged"]
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as book:
        given = {
            student: tuple(
                book.find_grade(f"{name}-check", SHEET[:-6], WEEK, student).auto_score
                for name in ("cube", "steps", "positive")
            )
            for student in deserved
        }
    assert given == deserved
    run("nbgrader", "export")
    with (course / "grades.csv").open(encoding="utf-8") as file:
        totals = {row["student_id"]: float(row["score"]) for row in csv.DictReader(file)}
    assert totals == {student: sum(marks) for student, marks in deserved.items()} | {"damaged": 0}
