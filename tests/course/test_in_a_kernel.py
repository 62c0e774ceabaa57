"""The magic and the build's progress line, in a real Jupyter kernel."""

import os
import sysconfig
import threading

import pytest
from jupyter_client.manager import start_new_kernel

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a cell on a cold cache, and returns its messages as (type, content)."""
    cache = tmp_path_factory.mktemp("cache")
    env = os.environ | {"TORCH_EXTENSIONS_DIR": str(cache), "PYTHONPATH": str(ROOT / "lib")}
    # As in an environment that nobody has activated.
    env["PATH"] = os.pathsep.join(
        p for p in os.get_exec_path() if p != sysconfig.get_path("scripts")
    )
    manager, client = start_new_kernel(env=env)

    def run_cell(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, timeout=120)
        pairs = [(message["msg_type"], message["content"]) for message in messages]
        return [pair for pair in pairs if pair[0] not in ("status", "execute_input")]

    assert run_cell("%load_ext opbook") == []
    run_cell.interrupt = manager.interrupt_kernel
    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def printed(messages):
    return "".join(content["text"] for kind, content in messages if kind == "stream")


def raised(messages):
    [error] = [content for kind, content in messages if kind == "error"]
    return error["evalue"]


def test_a_cell_defines_its_functions_or_a_module(run):
    assert (
        printed(run("%%cpp\nint one() { return 1; }\nint two() { return 2; }"))
        == "Built one, two\n"
    )
    run("%%cpp other\nint one() { return 100; }")
    assert printed(run("print(one(), two(), other.one())")) == "1 2 100\n"
    assert "takes one Python name" in printed(run("%%cpp -O3\nint f() { return 1; }"))


def test_an_error_has_the_cells_line_number_and_no_python_frames(run):
    for _ in range(2):
        [error] = [c for kind, c in run("%%cpp\nint f() {\n  return oops;\n}") if kind == "error"]
        [shown] = error["traceback"]
        assert shown.startswith("BuildError: ") and "cell.cpp:3:" in shown


def test_a_cell_that_no_longer_builds_takes_its_old_functions_away(run):
    run("%%cpp\nint one() { return 1; }\nint two() { return 2; }")
    run("%%cpp other\nint one() { return 100; }")
    run("two = 'mine now'")
    run("%%cpp\nint one() { return 1 }\nint two() { return 2; }")
    assert printed(run("print(two, other.one())")) == "mine now 100\n"
    assert "The cell of `one` did not build" in raised(run("one()"))
    run("%%cpp other\nint one() { return 100 }")
    assert "The cell of `other` did not build" in raised(run("other.one()"))


def test_a_kernel_that_takes_a_name_in_use_is_warned_of_once(run):
    run("from opbook.course import check")
    cell = "%%cpp\nint check() { return 1; }\nint sum() { return 2; }"
    messages = run(cell)
    assert "replaces the notebook's own `check`" in printed(messages)
    assert "replaces Python's own `sum`" in printed(messages)
    assert all(content.get("name") != "stderr" for _, content in messages)
    assert printed(run(cell)) == "Built check, sum\n"
    assert printed(run("del sum; print(sum([1, 2]))")) == "3\n"


def test_progress_shows_and_then_leaves_nothing_that_tests_or_graders_see(run):
    code = "import time; from opbook.toolchain.progress import building\n"
    first, *updates = run(code + "with building('it'): time.sleep(1.3)")
    assert (first[0], first[1]["data"]) == ("display_data", {})
    assert {kind for kind, _ in updates} == {"update_display_data"}
    assert updates[0][1]["data"]["text/plain"].startswith("Building it...")
    assert updates[-1][1]["data"] == {}


def test_a_cells_function_is_isolated_and_a_failure_has_a_picture(run):
    run("import ctypes, opbook, torch; _ = torch.randn(1000, 1000).exp()")
    run("def crashes(x): return x.clone() if len(x) < 9 else ctypes.string_at(8)")
    [(kind, error)] = run("opbook.verify(crashes, torch.clone, ['N'], isolate=True)")
    assert kind == "error" and "SIGSEGV" in error["evalue"] and "N is at least 9" in error["evalue"]

    messages = run("opbook.verify(torch.neg, torch.clone, ['N'], isolate=True)")
    assert [kind for kind, _ in messages] == ["display_data", "error"]
    (_, picture), (_, error) = messages
    assert "expected; got; difference" in picture["data"]["text/plain"]
    assert picture["data"]["image/png"] and error["ename"] == "VerificationError"


def test_a_fault_has_the_cells_line_and_a_picture_and_the_stop_button_works(run):
    cell = """%%cuda
        __global__ void count(float* y, bool spins) {
          *y += 1;
          while (spins) continue;
        }"""
    assert printed(run(cell)) == "Built count\n"
    run("import os, torch; os.environ['OPBOOK_MOST_STEPS'] = str(2**60); y = torch.zeros(1)")
    (_, picture), (_, error) = run("count[1, 2](y, False)")
    assert picture["data"]["image/png"]
    [shown] = error["traceback"]
    assert shown.startswith("KernelFault: race in `count`, line 3") and "3 | *y += 1;" in shown

    threading.Timer(1, run.interrupt).start()
    [(_, error)] = run("count[1, 1](y, True)")
    assert error["ename"] == "KeyboardInterrupt"
    assert printed(run("count[1, 1](y, False); print(y.item())")) == "1.0\n"


def test_the_exercise_magic_lists_a_skeleton_or_a_solution(run):
    def listed(line):
        [(_, shown)] = run(line)
        return shown["data"]["text/markdown"]

    assert "YOUR CODE HERE" in listed("%exercise 07-gate")
    assert "blockIdx" not in listed("%exercise 07-gate")
    assert "blockIdx" in listed("%exercise 07-gate --solution")
    assert "blockIdx" in listed("show_exercise('07-gate', solution=True)")
    assert "YOUR CODE HERE" in printed(run("!opbook exercise 07-gate"))
    assert "takes an exercise's id" in printed(run("%exercise"))
    assert "The lessons have: 07-gate, " in printed(run("%exercise 07-gates"))


def test_the_exercise_magic_keeps_an_instructors_solution(run):
    run(f"import os; os.chdir({str(ROOT / 'examples')!r})")
    said = printed(run("%exercise cube --solution"))
    assert "only they have the solution" in said and "grad_y" not in said
