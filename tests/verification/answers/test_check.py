"""`opbook check` as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from opbook.__main__ import main
from tests.helpers import ROOT
from tests.verification.answers.gallery import ANSWERS, PROBLEM, START

COMMAND = [sys.executable, "-m", "opbook", "check", "--json", "out.json"]
EXAMPLE = ROOT / "examples" / "check"
IN_TORCH = """
class ModelNew(Model):
    def forward(self, x, slope):
        return {}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "problem.py").write_text(PROBLEM)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def check(*arguments):
    ran = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert "no sandbox" in ran.stderr, ran.stderr
    report = json.loads(Path("out.json").read_text())
    assert (report["format"], report["status"]) == (1, ran.returncode)
    return report, ran.stdout


@pytest.mark.full
@pytest.mark.parametrize("name", ANSWERS)
def test_the_verdict_and_its_status(name, folder):
    expression, verdict, words = ANSWERS[name]
    (folder / "answer.py").write_text(START + expression)
    report, printed = check("problem.py", "answer.py")
    assert report["answers"][0]["verdict"] == verdict and words in printed, printed
    assert "OPBOOK_EXPORT" not in printed
    assert report["status"] == {"Wrong": 1, "No kernel": 1, "Not checked": 2}.get(verdict, 0)


@pytest.mark.full
def test_the_example_has_its_race_on_the_answers_own_line_and_is_right_once_mended(folder):
    text = (EXAMPLE / "answer.py").read_text()
    for name, barrier in (("as given", "// none"), ("mended", "__syncthreads();")):
        (folder / name).mkdir()
        changed = text.replace("// A __syncthreads() belongs here.", barrier).replace("\n", "\r\n")
        (folder / name / "answer.py").write_text(changed, encoding="utf-8-sig")
    report, printed = check(EXAMPLE / "problem.py", "as given", "mended", "--jobs", 1)
    assert [each["verdict"] for each in report["answers"]] == ["Wrong", "Right"], printed
    [fault] = report["faults"]
    assert (fault["kind"], fault["file"]) == ("race", "answer.py")
    assert "largest[" in text.splitlines()[fault["line"] - 1]
    assert printed.endswith("1 wrong, 1 right.\n")
    assert [file.name for file in (folder / "mended").iterdir()] == ["answer.py"]


@pytest.mark.full
def test_a_fixed_size_and_model_are_used_and_a_slow_answer_is_not_checked(folder):
    slips = "len(x) == 7 and 'H100' in __import__('torch').cuda.get_device_name()"
    (folder / "a.py").write_text(IN_TORCH.format(f"x if {slips} else super().forward(x, slope)"))
    [answer] = check("problem.py", "a.py", "--size", "rows=7", "--gpu", "H100")[0]["answers"]
    assert (answer["verdict"], answer["sizes"]["rows"]) == ("Wrong", 7)

    (folder / "a.py").write_text("import time\ntime.sleep(1000)\nModelNew = None")
    [answer] = check("problem.py", "a.py", "--timeout", 1)[0]["answers"]
    assert answer["verdict"] == "Not checked" and "did not finish in 1 s" in answer["reason"]


@pytest.mark.full
def test_an_interrupted_run_resumes_and_leaves_no_process(folder):
    notes = "import os, time\nprint(os.getpid(), file=open(__file__ + '.runs', 'a'), flush=True)\n"
    (folder / "a.py").write_text(notes + "raise ValueError('\\x1b[2J')  # ModelNew")
    (folder / "b.py").write_text(notes + "while os.path.exists('stay'): time.sleep(1)  # ModelNew")
    (folder / "stay").touch()
    with subprocess.Popen([*COMMAND, "problem.py", ".", "--jobs", "1"]) as first:
        while first.poll() is None and not any(f.stat().st_size for f in folder.glob("b.py.runs")):
            time.sleep(0.1)
        first.send_signal(signal.SIGTERM)
    assert first.returncode == 130
    assert len(json.loads((folder / "out.json").read_text())["answers"]) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "b.py.runs").read_text()), 0)

    (folder / "stay").unlink()
    report, printed = check("problem.py", ".")
    assert [each["answer"] for each in report["answers"]] == ["a.py", "b.py"]
    assert [len((folder / f"{name}.py.runs").read_text().split()) for name in "ab"] == [1, 2]
    assert "ValueError: ?[2J" in printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("problem.py missing.py", "there is no file or folder missing.py"),
        ("problem.py empty", "there is no answer"),
        ("a.py problem.py", "a.py is no problem: it defines no get_inputs"),
        ("broken.py a.py", "broken.py is no problem"),
        ("problem.py a.py --size N=3", "the sizes are: rows, features"),
        ("problem.py a.py --size rows=0", "write NAME=VALUE"),
        ("problem.py a.py --rtol nan", "non-negative number"),
        ("problem.py a.py --jobs 0", "must be above 0"),
        ("problem.py a.py --json empty", "Is a directory"),
        ("problem.py a.py --json a.py", "would overwrite"),
        ("empty a.py", "0 problems fit a.py"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, words, folder, capsys):
    (folder / "empty").mkdir()
    (folder / "a.py").write_text(IN_TORCH.format("x"))
    (folder / "broken.py").write_text(PROBLEM + "(")
    with pytest.raises(SystemExit, match="2"):
        main(["check", *arguments.split()])
    assert words in capsys.readouterr().err


def test_answers_find_their_problems_by_number_or_by_name(folder):
    from opbook.verification.answers.command import _problem_of

    names = ("level1/1_Sum.py", "level1/19_ReLU.py", "level2/19_Fused.py")
    problems = [folder / name for name in names]
    answers = ("level_1_problem_1_sample_0.py", "19_ReLU.py", "level_2_problem_19_sample_3.py")
    assert [_problem_of(folder / name, problems) for name in answers] == problems
    with pytest.raises(ValueError, match="2 problems fit"):
        _problem_of(folder / "problem_19.py", problems)
