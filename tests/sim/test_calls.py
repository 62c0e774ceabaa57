"""Tensors on their way in and out, and the process around a call."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from opbook import KernelFault, load_cpp, load_cuda

SOURCE = """
__global__ void gather(const float* x, float* y, int stride) {
  y[threadIdx.x] = x[threadIdx.x * stride];
}
__global__ void quad(const float4* x, float* y) { *y = x->w; }
__global__ void spin(float* y, bool is_empty) {
  y[threadIdx.x] = 5;
  if (is_empty) for (;;);
  for (;;) __syncthreads();
}
__global__ void forgets_to_start_at_zero(float* y) {
  float sum;
  *y = sum += 1;
}
"""


@pytest.fixture(scope="module")
def cuda():
    return load_cuda(SOURCE)


def test_views_keep_their_strides_and_offsets_and_the_rest_is_untouched(cuda):
    x, y = torch.arange(12.0).view(4, 3), torch.zeros(6)
    cuda.gather[1, 4](x[:, 1], y[1:5], 3)
    assert y.tolist() == [0, 1, 4, 7, 10, 0]


def test_a_view_ends_where_it_ends_though_its_storage_goes_on(cuda):
    both = torch.arange(8.0)
    with pytest.raises(KernelFault, match=r"reads x\[4\], but x has 4 elements, in shape \(2, 2\)"):
        cuda.gather[1, 3](both[:4].view(2, 2), both[4:], 2)
    with pytest.raises(KernelFault, match=r"reads x\[0\], but x has 0 elements"):
        cuda.gather[1, 1](torch.ones(0), both, 1)


def test_overlapping_arguments_still_overlap(cuda):
    x = torch.arange(4.0)
    cuda.gather[1, 4](x, x, 1)
    with pytest.raises(KernelFault) as caught:
        cuda.gather[1, 3](x[1:], x, 1)
    assert [(a.kind, a.thread[0]) for a in caught.value.accesses] == [("read", 0), ("write", 1)]


def test_alignment_follows_the_storage_offset_as_on_a_gpu(cuda):
    x, y = torch.arange(9.0), torch.zeros(1)
    cuda.quad[1, 1](x[4:], y)
    assert y.item() == 7
    with pytest.raises(KernelFault, match="multiple of 16 bytes"):
        cuda.quad[1, 1](x[1:], y)


def test_a_fault_leaves_the_tensors_alone_and_can_be_pickled(cuda):
    y = torch.zeros(4)
    with pytest.raises(KernelFault) as caught:
        cuda.gather[1, 5](torch.ones(5), y, 1)
    assert y.tolist() == [0] * 4
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.kind, copy.line, copy.index) == (
        str(caught.value),
        "out-of-bounds",
        3,
        4,
    )


def test_a_local_variable_does_not_start_at_zero_by_luck(cuda):
    cuda.forgets_to_start_at_zero[1, 1](y := torch.zeros(1))
    assert not abs(y.item()) < 1e30


def test_a_fault_in_a_header_is_given_the_line_that_led_there(tmp_path):
    (tmp_path / "zoë's.h").write_text(
        "template <class T>\n__device__ T at(const T* x, int i) {\n  return x[i];  // ☂\n}\n"
    )
    source = tmp_path / "my kernel.cu"
    text = '#include "zoë\'s.h"\n__global__ void f(float* y) {\n  y[0] = at(y, 9);\n}'
    source.write_text(text, encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(KernelFault) as caught:
        load_cuda(source).f[1, 1](torch.ones(1))
    assert (caught.value.file, caught.value.line) == ("my_kernel.cu", 3)
    listing = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert listing == ["3 | y[0] = at(y, 9);", "zoë's.h:3 | return x[i];  // ☂"]


@contextmanager
def hearing_interrupts():
    # A shell's background job starts with this signal ignored, and the call would never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@hearing_interrupts()
def interrupted(call):
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        call()
    timer.join()


@pytest.mark.parametrize("is_empty", [False, True])
def test_an_interrupt_stops_a_launch_and_the_next_one_runs(is_empty, cuda, monkeypatch):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", str(2**60))
    y = torch.zeros(2)
    interrupted(lambda: cuda.spin[1, 2](y, is_empty))
    assert y.tolist() == [0, 0]
    cuda.gather[1, 2](torch.ones(2), y, 1)
    assert y.tolist() == [1, 1]


def test_threads_take_turns_while_another_builds(cuda):
    def copies(seed):
        if seed == 0:  # its initializers run while the others simulate
            fresh = f"__device__ int seen = {time.time_ns() % 10**9}; {SOURCE}"
            return bool(load_cuda(fresh).gather)
        x, y = torch.full([1024], seed * 1.0), torch.zeros(1024)
        for _ in range(300):
            cuda.gather[1, 1024](x, y, 1)
        return y.equal(x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(copies, range(4)))


def copy_ones(kernel):
    kernel[1, 2](torch.ones(2), y := torch.zeros(2), 1)
    assert y.tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_launch(cuda):
    copy_ones(cuda.gather)
    child = multiprocessing.get_context("fork").Process(target=copy_ones, args=[cuda.gather])
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    copy_ones(pickle.loads(pickle.dumps(cuda.gather)))


@pytest.fixture(scope="module")
def cpp():
    return load_cpp("""
        #include <algorithm>
        #include <atomic>
        #include <string>
        #include <memory>
        #include <thread>
        #include <unistd.h>
        #include <vector>
        void fill(float* y, long i) { y[i] = 1; }
        void copy(float* y, long n) { std::vector<float> v(n); std::copy(v.begin(), v.end(), y); }
        void local(float* y, long i) { float own[4] = {}; y[0] = own[i]; }
        void in_vector(float* y, long i) { y[0] = std::vector<float>(4)[i]; }
        void divide(float* y, long i) { y[0] = 8 / (4 - i); }
        void wild(float* y, long i) { if (i > 3) *(volatile float*)(i << 40) = 1; }
        void null(float* y, long i) { *(i > 3 ? nullptr : y) = 1; }
        void recurse(float* y, long i) { if (i) recurse(y, i > 3 ? i : i - 1); }
        void in_libc(float* y, long i) { std::sprintf(i > 3 ? (char*)i : (char*)y, "%ld", i); }
        void terminate(float* y, long i) noexcept { if (i > 3) std::vector<int>().at(i); }
        void in_a_thread(float* y, long i) { std::thread([=] { y[i] = 1; }).join(); }
        void heap(float* y, long n) { auto* t = new float[3]; while (n) t[--n] = 1; delete[] t; }
        void into(float* y, long n) { std::vector<float> v(3); std::copy(y, y + n, v.begin()); }
        void twice(float* y, long i) { void* p = malloc(5000); free(p); if (i > 3) free(p); }
        long churn(long n) {
          std::vector<std::string> words;
          for (long i = 0; i < n; ++i) words.push_back(std::string(i % 99, '\\xcb') + "!");
          return std::count(words.begin(), words.end(), "!");
        }
        long count(long n) {
          auto total = std::make_shared<std::atomic<long>>(0);
          auto add = [=] { for (long i = 0; i < n; ++i) ++*total; };
          std::thread other(add);
          add(), other.join();
          return *total;
        }
        void forever(bool sleeps) { for (volatile int i = 0;;) if (sleeps) sleep(99); }
    """)


@pytest.mark.parametrize(
    ("name", "bad", "kind", "line", "element"),
    [
        ("fill", 4, "out-of-bounds", 9, ("y", 4)),
        ("fill", -(10**7), "out-of-bounds", 9, ("y", -(10**7))),
        ("copy", 5, "out-of-bounds", 10, ("y", 4)),
        ("local", 4, "out-of-bounds", 11, ("own", 4)),
        ("in_vector", 4, "out-of-bounds", 12, None),
        ("divide", 4, "division-by-zero", 13, None),
        ("wild", 4, "bad-pointer", 14, None),
        ("null", 4, "null-pointer", 15, None),
        ("recurse", 4, "stack-overflow", 16, None),
        ("in_libc", 4, "null-pointer", None, None),
        ("terminate", 4, "crash", None, None),
        ("in_a_thread", 4, "out-of-bounds", 19, ("y", 4)),
        ("heap", 4, "out-of-bounds", 20, None),
        ("into", 4, "out-of-bounds", 21, None),
        ("twice", 4, "bad-pointer", 22, None),
    ],
)
def test_cpp_is_checked_too(name, bad, kind, line, element, cpp):
    with pytest.raises(KernelFault) as caught:
        getattr(cpp, name)(torch.zeros(4), bad)
    fault = caught.value
    assert (fault.kind, fault.thread) == (kind, None)
    assert line is None or fault.line == line
    assert (fault.array, fault.index) == (element or (None, None))
    getattr(cpp, name)(torch.zeros(4), 3)


def test_checked_cpp_keeps_its_threads_atomics_and_containers(cpp):
    assert cpp.churn(990) == 10
    assert cpp.count(20_000) == 40_000


@pytest.mark.parametrize("sleeps", [False, True])
def test_checked_cpp_can_be_interrupted(sleeps, cpp):
    interrupted(lambda: cpp.forever(sleeps))
    assert cpp.count(1) == 2


def test_a_fast_build_checks_nothing():
    both, source = torch.zeros(2), "void fill(float* y, int i) { y[i] = 1; }"
    load_cpp(source, fast=True).fill(both[:1], 1)
    assert both.tolist() == [0, 1]


def test_a_launcher_takes_none_for_its_stream(device):
    module = load_cuda("""
    __global__ void number(int* y) { y[threadIdx.x] = threadIdx.x; }
    void launch(int* y, cudaStream_t stream, int n) { number<<<1, n, 0, stream>>>(y); }
    """)
    y = torch.zeros(4, dtype=torch.int32, device=device)
    module.launch(y, None, 3)
    assert y.tolist() == [0, 1, 2, 0]
    with pytest.raises(TypeError, match=r"`cudaStream_t stream` takes None, .* but got 7"):
        module.launch(y, 7, 3)
