"""A check judges the answer's cell as it last ran, and notes its verdict. In a real kernel."""

import json
import os
import subprocess
import uuid

import pytest
from jupyter_client.manager import start_new_kernel

from opbook.course import show_progress
from opbook.course.exercises import skeleton_of, solutions
from tests.course import saving
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

SET_UP = """%load_ext opbook
import torch
from opbook.course import check
small = dict(inputs=["N"], sizes={"N": (1, 2)}, level="forward", dtypes=[torch.float32])
def filled(fill, x):
    y = torch.empty_like(x)
    fill(x, y, len(x))
    return y
"""
LOOP = "for (int i = 0; i < n; ++i) y[i] = -x[i];"
PARAMETERS = "(const float* x, float* y, int n)"
ANSWERS = {
    "python": "def negate(x, y, n):\n    # YOUR CODE HERE\n    y.copy_(-x)\n",
    "cpp": f"%%cpp\nvoid negate{PARAMETERS} {{\n  // YOUR CODE HERE\n  {LOOP}\n}}",
    "cuda": f"%%cuda\n__global__ void negate{PARAMETERS} {{\n  // YOUR CODE HERE\n  {LOOP}\n}}",
}
STUBS = {
    "python": "raise NotImplementedError",
    "cpp": 'throw "not attempted";',
    "cuda": 'assert(!"not attempted");',
}


def check_of(language, name="it"):
    call = "negate[1, 1]" if language == "cuda" else "negate"
    return f'check("{name}", lambda x: filled({call}, x), lambda x: 0 - x, **small)'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("course")


@pytest.fixture(scope="module")
def run(folder):
    """Runs a cell with the metadata that a front end sends. Returns what it printed or raised."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "lib")}
    manager, client = start_new_kernel(env=env, cwd=folder)

    def run_cell(code, **metadata):
        request = client.session.msg("execute_request", {"code": code, "silent": False})
        client.shell_channel.send(request | {"metadata": metadata})
        said = ""
        while True:
            message = client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
                content = message["content"]
                said += content.get("text", "") + content.get("evalue", "")
                if content.get("execution_state") == "idle":
                    return said

    assert run_cell(SET_UP) == ""
    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture(params=["with ids", "without ids"])
def answer(request, run):
    """Runs each text as the same cell."""
    metadata = {"cellId": uuid.uuid4().hex} if request.param == "with ids" else {}
    return lambda text: run(text, **metadata)


@pytest.mark.parametrize(
    ("language", "old", "new", "words"),
    [
        ("python", "negate", "minus", "`negate`, which its cell no longer defines"),
        ("cpp", "negate", "minus", "`negate`, which its cell no longer defines"),
        ("cuda", "negate", "minus", "`negate`, which its cell no longer defines"),
        ("cpp", "void", "void other() {}\nstatic void", "which its cell no longer defines"),
        ("cpp", "%%", "# my answer\n%%", "`%%cpp` must be the cell's first line"),
        ("cuda", "%%", "// my answer\n%%", "`%%cuda` must be the cell's first line"),
        ("cuda", "%%", "import torch\n\n%%", "`%%cuda` must be the cell's first line"),
        ("cpp", "%%", "\N{ZERO WIDTH SPACE}%%", "line 1 has a zero width space"),
        ("cuda", "%%cuda", "%%cuda\N{WORD JOINER}", "line 1 has a word joiner"),
        ("cpp", "x[i];", "x[i]", "The cell of `negate` did not build"),
        ("cpp", f"negate{PARAMETERS}", f"minus{PARAMETERS} {{ oops }}", "ended in BuildError"),
        ("cpp", "%%cpp\n", "", "ended in SyntaxError"),
        ("cpp", "%%cpp", "%%ccp", "ended in UsageError"),
        ("cpp", "%%cpp", "%%cpp -O3", "ended in UsageError"),
        ("cpp", "%%cpp", "%%cpp mine", "which its cell no longer defines"),
        ("python", "(-x)", "(-x", "ended in SyntaxError"),
        ("python", "def", "1 / 0\ndef", "ended in ZeroDivisionError"),
    ],
)
@pytest.mark.full
def test_an_earlier_version_never_passes(run, answer, language, old, new, words):
    answer(ANSWERS[language])
    answer(ANSWERS[language].replace(old, new))
    for _ in range(2):
        said = run(check_of(language))
        assert said.startswith("it: not checked.") and words in said
    answer(ANSWERS[language])
    assert run(check_of(language)) == "it: passed\n"


def test_a_wrapper_that_holds_an_earlier_version_is_refused(run, answer):
    answer(ANSWERS["python"])
    run("import functools; held = functools.partial(filled, negate)")
    answer(ANSWERS["python"].replace("-x", "x"))
    assert "holds an earlier version of `negate`" in run('check("it", held, torch.neg, **small)')


def test_other_cells_leave_an_answer_alone(run):
    run(ANSWERS["cpp"], cellId="answer")
    run(ANSWERS["cpp"].replace("negate", "minus"), cellId="a try")
    run("%%cpp\nvoid clone() { oops }", cellId="a try")
    assert run('text = """\n%%cpp\n"""; print(len(text))') == "7\n"
    assert run(check_of("cpp").replace(", x)", ", x).clone()")) == "it: passed\n"


def test_a_cell_that_was_changed_and_not_run_is_refused(run):
    run(text := ANSWERS["python"], cellId="answer")
    assert run(check_of("python"), opbook={"cells": [text]}) == "it: passed\n"
    assert "changed or removed after it ran" in run(check_of("python"), opbook={"cells": ["x"]})


def test_a_comment_above_the_magic_is_named_on_a_first_run_too(run):
    cell = "# a comment\n" + ANSWERS["cpp"].replace("negate", "unseen")
    assert "must be the cell's first line" in run(cell)
    assert "must be the cell's first line" in run("unseen()")


@pytest.mark.parametrize("language", ANSWERS)
def test_a_stub_under_an_answer_is_named_and_one_alone_is_not_attempted(run, language):
    work = "y.copy_(-x)" if language == "python" else LOOP
    indent = "    " if language == "python" else "  "
    run(ANSWERS[language].replace(work, f"{work}\n{indent}{STUBS[language]}"))
    assert f"the stub's line `{STUBS[language]}` is still in" in run(check_of(language))
    run(ANSWERS[language].replace(work, STUBS[language]))
    assert run(check_of(language)) == "it: not attempted\n"


def test_a_lessons_stub_is_named_wherever_the_answer_stands(run):
    skeleton = skeleton_of(dict(solutions())["00-gate"])
    check = 'check("00-gate", lambda x: gate(x, x, x), torch.clone, **small)'
    for source in (f"{skeleton}\n    return x", skeleton.replace("# YOUR", "y = x\n    # YOUR")):
        run(source)
        assert "the stub's line" in run(check)
    run(skeleton)
    assert run(check) == "00-gate: not attempted\n"


def test_a_pass_counts_without_its_output_until_the_check_fails(run, folder):
    homework = json.loads((ROOT / "examples" / "homework.ipynb").read_bytes())
    (folder / "same id, another check.ipynb").write_bytes(saving.plain(homework))
    homework["cells"][4] |= {"source": (check := check_of("python", "cube")), "outputs": []}
    (folder / "cleared.ipynb").write_bytes(saving.on_windows(homework))
    for text, is_passed in [(ANSWERS["python"], True), (ANSWERS["python"].replace("-", ""), False)]:
        run(text)
        run(check)
        assert [row["cube"] for row in show_progress(folder).passed.values()] == [is_passed, False]


def test_git_ignores_the_notes_of_passes(run, folder):
    run(ANSWERS["python"])
    run(check_of("python", "cube"))
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    ignored = subprocess.check_output(["git", "status", "--short", "--ignored"], cwd=folder)
    assert b"!! .opbook-passed/" in ignored and b"?? .opbook-passed" not in ignored
