"""The checkout as a whole: its notebooks, its test set-up, its documents and its installer."""

import doctest
import importlib
import json
import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_is_stored_so_that_nbval_compares_all_of_it(path):
    text = path.read_text(encoding="utf-8")
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not re.search(r"nbval[-_](skip|ignore|raises)|raises-exception", text, re.IGNORECASE)
    assert path.stat().st_size < 500_000
    figures = [o for cell in cells for o in cell["outputs"] if "image/png" in o.get("data", {})]
    assert figures and all(figure["metadata"]["image/png"]["alt"] for figure in figures)


@pytest.mark.full
def test_nbval_masks_timings_but_not_numbers_and_an_xfail_fails(tmp_path):
    def cell(code, text):
        output = nbformat.v4.new_output("stream", text=text)
        return nbformat.v4.new_code_cell(code, execution_count=1, outputs=[output])

    cells = [
        cell("print('took 12.50 ms')", "took  9.75 ms\n"),
        cell("print('sum 12.50')", "sum 12.51\n"),
        cell("import time; time.sleep(60)", ""),
        cell("assert False", ""),
    ]
    (tmp_path / "notebooks").mkdir()
    for name in ("conftest.py", "notebooks/sanitize.cfg"):
        shutil.copy(ROOT / name, tmp_path / name)
    kernel = {"kernelspec": {"name": "someone-elses", "display_name": "Theirs"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "a.ipynb")
    command = [sys.executable, "-m", "pytest", "-v", "--nbval", "--nbval-cell-timeout=3"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"Cell \d (PASSED|FAILED|XFAIL)", report) == ["PASSED"] + ["FAILED"] * 3


def test_git_ignores_no_source_and_pytest_skips_no_folder(pytestconfig):
    files = [p for top in ("lib/opbook", "tests", "notebooks") for p in (ROOT / top).rglob("*.*")]
    written = {"__pycache__", ".ipynb_checkpoints", ".hypothesis", "my_pool", "my_extension"}
    sources = [path for path in files if written.isdisjoint(path.parts)]
    ignored = subprocess.run(
        ["git", "check-ignore", "--no-index", *sources], cwd=ROOT, capture_output=True
    )
    assert (ignored.returncode, ignored.stdout) == (1, b"")
    folders = {folder for path in sources for folder in path.relative_to(ROOT).parts[:-1]}
    assert not folders & set(pytestconfig.getini("norecursedirs"))


@pytest.mark.parametrize(
    "name",
    [
        "opbook.loading.modules",
        "opbook.ops.directional_pool",
        "opbook.nn.densenet",
        "opbook.nn.qrnn",
        "opbook.nn.sync_batch_norm",
        "opbook.ops.batch_norm",
        "opbook.ops.conv2d_depthwise",
        "opbook.ops.dgmm",
        "opbook.ops.im2col",
        "opbook.ops.linear_scan",
        "opbook.ops.ncrelu",
        "opbook.verification.api",
    ],
)
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(name))
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize(
    "path",
    [
        # That page builds against ATen's headers, which is slow.
        pytest.param(page, id=page.stem, marks=[pytest.mark.full] * (page.stem == "your-extension"))
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    ],
)
def test_a_documents_links_lead_somewhere_and_its_examples_run(path):
    text = path.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (path.parent / target).exists(), target
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {"__name__": "__main__"})  # each alone, as if pasted into a new file


@pytest.fixture
def installer():
    return runpy.run_path(str(ROOT / "scripts" / "setup_venv.py"))["main"].__globals__


def test_setup_names_a_missing_compiler_or_header(installer, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(installer["sysconfig"], "get_path", lambda _: str(tmp_path))
    installer["check_machine"]()
    assert "python3-dev" in capsys.readouterr().out
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(SystemExit, match=r"No C\+\+ compiler was found: install"):
        installer["main"]()


@pytest.mark.parametrize(
    ("has_gpu", "works", "tries"),
    [(True, "", 0), (False, "+cpu", 1), (False, "https", 2), (False, "no", 2)],
)
def test_setup_prefers_the_cpu_build_and_goes_on_without_it(
    installer, has_gpu, works, tries, monkeypatch
):
    installs = []

    def succeeds(*command, quiet=False):
        if command[0] == "nvidia-smi":
            return has_gpu
        installs.append(command)
        return works in command[-1]

    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setitem(installer, "succeeds", succeeds)
    installer["install_cpu_torch"]()
    assert len(installs) == tries
    assert all({"torch==2.13.0+cpu", "--retries=0"} <= set(command) for command in installs)
