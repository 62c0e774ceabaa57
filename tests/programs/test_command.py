"""`opbook run`: its ways in, its status and JSON, and what it does to host code."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from opbook.__main__ import main
from tests.programs.running import COMMAND, build, opbook_run, run
from tests.sim.test_calls import hearing_interrupts

pytestmark = pytest.mark.slow

HOST = r"""
#include <cstdio>
#include <fstream>
#include <iostream>
#include <string>
__global__ void speak(int n) {
  const int mine = threadIdx.x;
  printf("kernel %d\n", n + mine);
}
__global__ void put(int* y) { *y = 1; }
__global__ void spin() { for (int i = 0; i < 2;) printf(""); }
__global__ void wait_for_nothing() { for (;;); }
int main(int count, char** arguments) {
  const std::string what = arguments[1];
  printf("printf, ");
  std::cout << "cout\n";
  speak<<<1, 2>>>(count);
  cudaDeviceSynchronize();
  printf("no newline");
  int* y = nullptr;
  if (what == "echo") {
    std::string word;
    std::cin >> word;
    std::ofstream(arguments[2]) << word;
    exit(0);
  }
  if (what == "crash") return *y;
  if (what == "spin") spin<<<1, 1>>>();
  if (what == "stuck") wait_for_nothing<<<1, 1>>>();
  if (what == "threads") speak<<<1 << 20, 1024>>>(0);
  if (what == "memory") cudaMalloc(&y, size_t{4} << 30);
  if (what == "checked" && cudaMemset(&count, 0, 4) != cudaSuccess) exit(7);
  if (what == "null") put<<<1, 1>>>(y);
  return cudaDeviceSynchronize() == cudaErrorIllegalAddress ? 9 : 0;
}
"""
SPOKEN = "printf, cout\nkernel 2\nkernel 3\nno newline"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "host.cu").write_text(HOST)
    return build(folder / "host.cu", folder, "-g")


def test_a_source_is_built_and_run_with_its_arguments_and_stdin(tmp_path):
    (tmp_path / "my homework.cu").write_text(HOST, encoding="utf-8-sig", newline="\r\n")
    ran = opbook_run(tmp_path, "my homework.cu", "echo", "--fast", input="héllo\n")
    spoken = SPOKEN.replace("3", "4").replace("2", "3")
    assert ran == (0, spoken + "opbook: no errors, no warnings.\n", [])
    assert (tmp_path / "--fast").read_text() == "héllo"


@pytest.mark.parametrize(
    ("what", "status", "kind", "line", "said"),
    [
        ("null", 9, "null-pointer", 10, "writes through a null pointer"),
        ("crash", 128 + signal.SIGSEGV, "null-pointer", 27, "reads through a null pointer"),
        ("spin", 1, "runaway", 11, "raise OPBOOK_MOST_STEPS"),
        ("threads", 1, "limit", 30, "1073741824 threads.* `opbook run --fast`"),
        ("memory", 1, "limit", 31, "`opbook run --fast`"),
        pytest.param("stuck", 1, "runaway", 12, "never to leave", marks=pytest.mark.full),
    ],
)
def test_output_survives_a_fault_and_comes_first(what, status, kind, line, said, host, monkeypatch):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", "100000")
    ran = run(host, what)
    assert (ran.status, [(f["kind"], f["line"]) for f in ran.faults]) == (status, [(kind, line)])
    # Only the stuck launch lasts long enough to show its progress.
    output = re.sub(r"opbook: `wait_for_nothing` has run 0 of 1 blocks .*\n", "", ran.output)
    assert output.startswith(SPOKEN + "opbook: error: ") and re.search(said, output)


def test_an_error_that_the_program_reads_is_no_finding_but_is_explained(host):
    ran = run(host, "checked")
    assert (ran.status, ran.faults) == (7, [])
    assert "the last runtime call that failed: api, line 32 of host.cu: cudaMemset" in ran.output


@hearing_interrupts()
def test_a_long_launch_shows_its_progress_and_output_survives_an_interrupt(host):
    environment = {**os.environ, "OPBOOK_MOST_STEPS": str(2**60)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, host, "spin"], env=environment, **pipes) as child:
        progress = child.stderr.readline()
        child.send_signal(signal.SIGINT)
        output, summary = child.communicate()
    assert re.match(r"opbook: `spin` has run 0 of 1 blocks .* `opbook run --fast`", progress)
    assert (child.returncode, output) == (128 + signal.SIGINT, SPOKEN)
    assert summary.startswith("opbook: no errors")


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_a_signal_ends_a_program_while_malloc_holds_its_lock(tmp_path):
    (tmp_path / "locked.cu").write_text("""
    #include <csignal>
    #include <malloc.h>
    #include <pthread.h>
    #include <unistd.h>
    __global__ void idle() {}
    int main() {
      pthread_t other;  // with only one thread, malloc takes no lock
      pthread_create(&other, nullptr, [](void*) { return pause(), (void*)0; }, nullptr);
      idle<<<1, 1>>>(), alarm(20);
      const auto write = [](void*, const char*, size_t) -> ssize_t { return raise(SIGTERM); };
      stderr = fopencookie(nullptr, "w", {nullptr, write}), setbuf(stderr, nullptr);
      malloc_stats();  // which prints with the lock held
    }
    """)
    assert run(build(tmp_path / "locked.cu", tmp_path)).status == 128 + signal.SIGTERM


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_in_a_kernel_and_prints_its_variables(host):
    steps = ["start plain", "break host.cu:8 if threadIdx.x == 1", "continue"]
    steps += ["print threadIdx", "print mine"]
    command = ["gdb", "-batch", "-nx", *(part for step in steps for part in ("-ex", step)), host]
    said = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    assert "$1 = {x = 1, y = 0, z = 0}\n$2 = 1\n" in said


def test_a_script_gets_its_faults_raised_and_they_reach_the_json(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys, torch, opbook
module = opbook.load_cuda("__global__ void number(int* y) { y[threadIdx.x] = threadIdx.x; }")
try:
    module.number[1, int(sys.argv[1])](torch.zeros(4, dtype=torch.int32))
except opbook.KernelFault:
    print("caught")
""")
    ran = opbook_run(tmp_path, "script.py", 5)
    (fault,) = ran.faults
    assert ran.status == 0 and "caught\nopbook: 1 error, no warnings." in ran.output
    assert "writes y[4]" in fault.pop("message")
    place = {"file": "cell.cu", "line": 1, "kernel": "number"}
    assert fault == {"kind": "out-of-bounds", "severity": "error", "count": 1, **place}


def test_a_source_that_does_not_build_fails_with_the_compilers_message(tmp_path):
    (tmp_path / "broken.cu").write_text("int main() {\n  return missing;\n}\n")
    ran = opbook_run(tmp_path, "broken.cu")
    assert (ran.status, ran.faults) == (1, []) and "broken.cu:2:" in ran.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "say what to run"),
        (["missing.cu"], "there is no file missing.cu"),
        (["--gpus", "0", "true"], "--gpus must be from 1 to 16"),
        (["--json", "/no/such/folder/x", "true"], "--json must be a file that can be written"),
    ],
)
def test_bad_arguments(arguments, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    assert said in capsys.readouterr().err


def test_a_command_that_is_not_there(capsys):
    assert main(["run", "no-such-command"]) == 127
    assert "cannot run no-such-command" in capsys.readouterr().err


def test_the_command_starts_without_torch():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "true"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "opbook.sim.running" in imported and " torch" not in imported


def test_a_source_that_needs_another_file_is_told_how_to_name_both(tmp_path):
    (tmp_path / "a.cu").write_text("int other(); int main() { return other(); }")
    (tmp_path / "b.cu").write_text("int other() { return 7; }")
    alone = subprocess.run([*COMMAND, "a.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert "`opbook run nvcc a.cu OTHERS -run`" in alone.stderr
    assert opbook_run(tmp_path, "nvcc", "a.cu", "b.cu", "-run").status == 7


def test_memory_keeps_its_name_under_a_macro_that_repeats_the_call(tmp_path):
    (tmp_path / "twice.cu").write_text("""
    #define CHECK(call) if (call != cudaSuccess) puts(cudaGetErrorString(call))
    int main() {
      int* kept;
      CHECK(cudaMalloc(&kept, 8));
    }""")
    assert "kept, of 8 bytes, is never freed" in opbook_run(tmp_path, "twice.cu").output
