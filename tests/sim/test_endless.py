"""Endless loops, floods of output, interrupts, and what a call that is cut short leaves behind."""

import ctypes
import os
import re
import sys
import threading
from contextlib import closing

import pytest
import torch

from opbook import KernelFault, _output, load_cpp, load_cuda
from opbook.verification.isolation import Isolated
from opbook.verification.running import Mishap
from tests.sim.test_calls import hearing_interrupts, interrupted

pytestmark = pytest.mark.slow

LOOPS = r"""
#include <cstdio>
#include <iostream>
HELPER float twice(float x) {
  return 2 * x;
}
ENTRY void nested(float* y) {
  for (int i = 0; i < 4;) {  // nested
    for (int j = 0; j < 4; ++j)
      y[j] = twice(y[j]);
  }
}
ENTRY void prints(float* y) {
  while (true) {  // prints

    y[0] += 1;
    printf("again %f\n", y[0]);
  }
}
ENTRY void empty(float* y) {
  y[0] = 1;
  for (;;);  // empty
}
void streams(float* y) {
  for (unsigned i = 9; i >= 0; --i) {  // streams
    (i % 2 ? std::cout : std::cerr) << "again" << std::endl;
  }
}
ENTRY void outer(float* y) {
  while (1) {  // outer
    for (int j = 0; j < 4; ++j) {
      if (y[j] > 0) y[j] = 0;
    }
  }
}
ENTRY void inner(float* y) {
  for (int i = 0; i < 4; ++i) {
    int j = 0;
    while (j < 4) {  // inner
      if (y[j] < 0) ++j;
    }
  }
}
void says(int lines) { while (lines--) puts("0123456789abcde"); }
"""
NAMES = ["nested", "prints", "empty", "streams"]
CUT = "[The output is cut here"


def line_of(name):
    return LOOPS.partition(f"// {name}")[0].count("\n") + 1


@pytest.fixture(scope="module")
def builds():
    cpp = LOOPS.replace("HELPER", "static").replace("ENTRY", "")
    cuda = LOOPS.replace("HELPER", "__device__").replace("ENTRY", "__global__")
    return {"checked": load_cpp(cpp), "fast": load_cpp(cpp, fast=True), "cuda": load_cuda(cuda)}


def call(module, name):
    function = getattr(module, name)
    (function[1, 1] if hasattr(function, "__getitem__") else function)(torch.ones(4))


def assert_is_cut(capfd, size):
    printed = "".join(capfd.readouterr())
    assert size < len(printed) < size + 200 and printed.count(CUT) == 1


@pytest.mark.parametrize("name", [*NAMES, "outer", "inner"])
@pytest.mark.parametrize("build", ["checked", "cuda"])
def test_a_call_names_the_head_of_its_endless_loop(build, name, builds, monkeypatch, capfd):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", str(2**21))
    monkeypatch.setattr("opbook.sim.limits.max_idle_seconds", lambda: 0.2)
    monkeypatch.setattr(_output, "CALL_BYTES", 2048)
    with pytest.raises(KernelFault, match=r"stopped after \d+\.\d s") as caught:
        call(builds[build], name)
    assert (caught.value.kind, caught.value.line) == ("runaway", line_of(name))
    if name in ("prints", "streams"):
        assert_is_cut(capfd, 2048)
    builds[build].says(1)
    assert capfd.readouterr().out == "0123456789abcde\n"


def test_checked_cpp_has_no_limit_unless_one_is_set(monkeypatch):
    monkeypatch.delenv("OPBOOK_MOST_STEPS", raising=False)
    monkeypatch.setattr("opbook.sim.limits.max_idle_seconds", lambda: 0.1)
    source = """#include <ctime>
    int slow() { for (long t = clock(); clock() - t < 500000;); return 1; }"""
    assert load_cpp(source).slow() == 1


def test_checked_cpp_that_goes_on_through_a_tensor_is_no_runaway(monkeypatch):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", str(2**27))
    monkeypatch.setattr("opbook.sim.limits.max_idle_seconds", lambda: 0.1)
    source = """#include <ctime>
    void slow(float* y) {
      for (int i = 39; i >= 0; y[i--] = 1) for (long t = clock(); clock() - t < 10000;);
    }"""
    load_cpp(source).slow(y := torch.zeros(40))
    assert y.sum() == 40


def job(function):
    def run(argument):
        try:
            return function(argument)
        except Exception as error:
            return Mishap.of(error)

    return run


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("build", ["checked", "cuda", "fast"])
def test_a_worker_names_it_before_it_is_killed(build, name, builds, monkeypatch, capfd):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", str(2**60))
    with closing(Isolated(job(lambda name: call(builds[build], name)), 0.3)) as worker:
        mishap = worker(name)
    assert mishap.kind == "hang"
    assert ("in call, line" if build == "fast" else f", line {line_of(name)}: ") in mishap.text
    if name in ("prints", "streams"):
        assert_is_cut(capfd, _output.CHECK_BYTES)


def python_loop(count):
    while count:
        for _ in range(3):
            print("again", file=sys.stderr if count % 2 else sys.stdout)
    print("done")


def test_a_python_loop_is_named_and_workers_share_one_allowance(capfd):
    first = python_loop.__code__.co_firstlineno
    with _output.one_allowance():
        for _ in range(2):
            with closing(Isolated(python_loop, 0.2)) as worker:
                texts = {worker(count).text for count in (1, 2)}
                assert worker(0) is None
    said = f"did not finish in 0.2 s\n  in python_loop, line {first + 1}: while count:"
    assert texts == {said}
    assert_is_cut(capfd, _output.CHECK_BYTES)


def test_a_worker_that_cannot_answer_is_killed_and_the_time_is_true(monkeypatch):
    monkeypatch.setattr("opbook.verification.isolation._GRACE_SECONDS", 1)
    with closing(Isolated(ctypes.PyDLL(None).sleep, 0.1)) as worker:  # it keeps Python's lock
        assert worker(99) == Mishap("hang", "did not finish in 1.1 s")


def test_a_large_result_passes_beside_a_flood(capfd):
    with closing(Isolated(lambda size: print("x" * size) or torch.ones(size), 60)) as worker:
        assert worker(2**23).sum() == 2**23
    assert_is_cut(capfd, _output.CHECK_BYTES)


@pytest.mark.parametrize("build", ["checked", "cuda", "fast"])
def test_a_call_prints_all_that_fits_and_no_more(build, builds, capfd):
    builds[build].says(2**16)
    assert capfd.readouterr().out == "0123456789abcde\n" * 2**16
    builds[build].says(2**16 + 1)
    assert_is_cut(capfd, 2**20)


@pytest.mark.parametrize("name", NAMES)
def test_fast_cpp_can_be_interrupted(name, builds, capfd):
    interrupted(lambda: call(builds["fast"], name))
    capfd.readouterr()
    builds["checked"].says(1)  # on another thread, which would wait for a lock that was left held
    assert capfd.readouterr().out == "0123456789abcde\n"


def test_an_interrupt_gets_control_back_from_fast_cpp_with_threads():
    source = """#include <thread>
    void wait_for(const volatile int* flag) { std::thread([=] { while (!*flag); }).join(); }"""
    wait_for, flag = load_cpp(source, fast=True).wait_for, torch.zeros(1, dtype=torch.int32)
    interrupted(lambda: wait_for(flag))
    wait_for(flag.fill_(1))


def test_a_header_that_can_print_does_not_slow_a_source_that_does_not():
    source = """#include <torch/csrc/stable/ops.h>
    int threads(float* output) { return torch::stable::get_num_threads(); }
    int descriptor() { int copy = dup(1); close(copy); return copy; }"""
    module = load_cpp("#include <unistd.h>\n" + source, fast=True)
    os.close(free := os.dup(1))
    assert module.descriptor() == free  # a relay's pipes would have taken it


@hearing_interrupts()
def test_a_repeated_call_with_threads_stays_on_its_callers_thread():
    source = """#include <thread>
    long caller(const float*, int) { std::thread([] {}).join(); return long(pthread_self()); }"""
    caller, here = load_cpp(source, fast=True).caller, threading.get_ident()
    calls = [(3, 1), (3, 1), (3, 2), (4, 2), (4, 2)]
    assert [caller(torch.ones(n), k) == here for n, k in calls] == [False, True, False, False, True]


HEAP = """
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <vector>
#include <malloc.h>
long in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }
void leaks(float* y) {
  std::vector<std::vector<float>> rows(1000, std::vector<float>(1000));
  if (!y) throw std::invalid_argument("no y");
  new double[500000], malloc(4000000), realloc(calloc(1, 8), 4000000);
  y[1] = 1;
}
static std::vector<std::map<int, std::vector<long>>> kept(1);
long keep(float* y, int key) { kept[0][key].assign(5000, key), y[key] = 1; return 0; }
long handle() { return (long)new std::vector<long>; }
void grow(float* y, long handle) { ((std::vector<long>*)handle)->assign(5000, 3), y[1] = 1; }
long total(long handle) {
  std::vector<long> reuses_freed_memory[] = {std::vector<long>(5000), std::vector<long>(5000)};
  long sum = 0;
  for (auto& entry : kept[0]) for (long value : entry.second) sum += value;
  for (long value : *(std::vector<long>*)handle) sum += value;
  return sum;
}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts with glibc's mallinfo2")
def test_a_fault_frees_what_the_call_allocated_but_not_what_is_still_reachable():
    module, y = load_cpp(HEAP), torch.zeros(1)
    before, handle = module.in_use(), module.handle()
    for fails in (
        lambda: module.keep(y, 2),
        lambda: module.grow(y, handle),
        lambda: module.leaks(y),
    ):
        with pytest.raises(KernelFault):
            fails()
    assert module.in_use() - before < 1_000_000
    assert module.total(handle) == 5000 * (2 + 3)


def test_a_fault_frees_nothing_that_another_library_may_have_freed():
    module = load_cpp("""
    #include <cstdlib>
    #include <sstream>
    #include <string>
    void by_getline(float* y) {
      std::string line(200000, 'x');
      std::istringstream text(std::string(900000, 'y'));
      std::getline(text, line);
      y[1] = 1;
    }""")
    other = load_cpp("""
    #include <cstdlib>
    void by_pointer(float* y) { auto* release = &free; release(malloc(1 << 26)); y[1] = 1; }""")
    for function in (module.by_getline, other.by_pointer) * 3:
        with pytest.raises(KernelFault, match=re.escape("y[1]")):
            function(torch.zeros(1))
