"""Each way to install, into a new environment, and used from outside the checkout.

They install what is committed, as a stranger would get it.
"""

import os
import re
import runpy
import subprocess
import sys

import pytest

from opbook.course.notebooks import all_lessons, read_notebook
from tests.helpers import ROOT

pytestmark = pytest.mark.install

URL = ROOT.as_uri().replace("file://", "git+file://localhost")  # an older pip wants a host
RUN_LESSON = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
notebook.cells[:0] = map(nbformat.v4.new_code_cell, sys.argv[2:])
nbclient.NotebookClient(notebook).execute()
print(notebook)
"""
LIST_FILES = """
import importlib.util, pathlib
package = pathlib.Path(importlib.util.find_spec("opbook").origin).parent
files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
print(*sorted(path.relative_to(package) for path in files))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a program of a new environment that has only torch, in an empty folder."""
    venv, folder = tmp_path / "venv", tmp_path / "my work"
    folder.mkdir()
    # Or pip compiles thousands of modules that nothing here imports.
    monkeypatch.setenv("PIP_COMPILE", "false")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    runpy.run_path(str(ROOT / "scripts" / "setup_venv.py"))["install_cpu_torch"](venv)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{environment['PATH']}"

    def run(program, *arguments):
        command = [venv / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    run.folder, run.environment = folder, environment
    run("pip", "install", "torch", "--constraint", ROOT / "constraints.txt")
    return run


def assert_carries_everything(run):
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", "lib", "notebooks"]
    committed = subprocess.check_output(command, cwd=ROOT, text=True)
    expected = committed.replace("lib/opbook/", "").replace("notebooks/", "lessons/").split()
    assert set(run("python", "-c", LIST_FILES).split()) == set(expected)


def test_a_wheel_alone_and_then_in_a_hosted_notebook(run, tmp_path):
    run.environment["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "cold")  # as a new learner's is
    run("pip", "wheel", URL, "--no-deps")
    [wheel] = run.folder.glob("opbook-*.whl")
    run("pip", "install", wheel)
    assert_carries_everything(run)
    run("opbook", "doctor")
    ncrelu = "import opbook, torch; print(opbook.ops.ncrelu(torch.tensor([[2., -3]])).tolist())"
    assert "[[2.0, 0.0, 0.0, -3.0]]" in run("python", "-c", ncrelu)

    # What a host has before its user comes. Colab's ipywidgets is version 7.
    run("pip", "install", "ipykernel", "nbclient", "ipywidgets==7.7.1")
    before = set(run("pip", "freeze").splitlines())
    assert any(line.startswith("torch") for line in before)
    run("opbook", "course", "uploaded", "01")
    manual = (ROOT / "docs" / "installing.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"```ipython\n(.*?)```", manual, re.DOTALL)
    recipe = recipe.replace("SOURCE", wheel.as_uri())
    [lesson] = (run.folder / "uploaded").glob("01_*.ipynb")
    assert "01-any-rank: not attempted" in run("python", "-c", RUN_LESSON, lesson, recipe)
    assert before <= set(run("pip", "freeze").splitlines())


def test_lesson_14s_package_without_opbook_and_then_a_git_url(run):
    for cell in read_notebook(all_lessons()[14])["cells"]:
        if file := re.fullmatch(r"%%writefile (\S+)\n(.*)", cell["source"], re.DOTALL):
            (run.folder / file[1]).parent.mkdir(parents=True, exist_ok=True)
            (run.folder / file[1]).write_text(file[2])
    run("pip", "install", "--upgrade", "setuptools", "numpy")
    run("pip", "install", "./my_pool", "--no-build-isolation")
    assert "opbook" not in run("pip", "freeze")
    assert "[1.0, 2.0, 0.0, 1.0, 1.0]" in run("python", "my_pool/test_my_pool.py")

    run("pip", "install", f"opbook[course] @ {URL}", "--constraint", ROOT / "constraints.txt")
    assert_carries_everything(run)
    assert re.search(r"opbook v\S+ .*enabled", run("jupyter", "labextension", "list"))
    run("opbook", "course", ".")
    assert len(list(run.folder.glob("*.ipynb"))) == len(all_lessons())
    assert "07-gate: not attempted" in run("python", "-c", RUN_LESSON, all_lessons()[7].name)
