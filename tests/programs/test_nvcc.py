"""The stand-in for nvcc, under a Makefile as people write them."""

import shutil
import subprocess

import pytest

from opbook import BuildError
from opbook.sim import nvcc
from opbook.sim.nvcc_options import parse
from tests.programs.running import build, opbook_run, run

PROJECT = {
    "include/shared.h": """
#include <cuda_runtime.h>
__host__ __device__ inline void put(float* y, int i, float value) {
  y[i] = value;
}
void scale_all(float* y, int threads);
""",
    "factor.cu": """
__constant__ float factor = FACTOR;
__device__ float scaled(float x) { return factor * x; }
""",
    "kernels.cu": """
#include "shared.h"
extern __constant__ float factor;
__device__ float scaled(float x);
__global__ void scale(float* y) { put(y, threadIdx.x, scaled(factor)); }
void scale_all(float* y, int threads) { scale<<<1, threads>>>(y); }
""",
    "main.cpp": """
#include <cstdio>
#include <cstdlib>
#include "shared.h"
int main(int, char** arguments) {
  float *y, host[4];
  put(host, 0, 0);  // so that this file has a copy with no hooks, which the linker sees first
  cudaMalloc(&y, sizeof host);
  scale_all(y, atoi(arguments[1]));
  cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
  printf("result %g\\n", host[3]);
  return cudaFree(y);
}
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES CXX CUDA)
find_package(CUDAToolkit 12 REQUIRED)
find_package(CUDA REQUIRED)  # the older way
add_executable(app main.cpp kernels.cu factor.cu)
set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON CXX_STANDARD 17)
target_include_directories(app PRIVATE include)
target_compile_definitions(app PRIVATE FACTOR=3)
target_link_libraries(app CUDA::cudart CUDA::cublas)
""",
    "Makefile": """
FLAGS = -O3 -std=c++14 -arch=sm_80 -gencode arch=compute_90,code=sm_90 -lineinfo --use_fast_math \\
        -Xcompiler -Wall,-Wextra -Iinclude -I/usr/local/cuda/include -D FACTOR=3
test: app
\tnvcc --version
\t./app 4
\t./app 6
\t./app 5
app: main.o kernels.o factor.o
\tnvcc -rdc=true $^ -L/usr/local/cuda/lib64 -lcudart -lcublas -lm -o $@
main.o: main.cpp
\t$(CXX) -std=c++17 -Iinclude -c $< -o $@
%.o: %.cu
\tnvcc $(FLAGS) -rdc=true -MMD -c $<
""",
}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "include").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_make_builds_and_runs_a_project_of_several_files(project):
    ran = opbook_run(project, "make", "-j2")
    assert ran.output.count("result 9") == 3 and "release 12.8" in ran.output
    found = [(f["kind"], f["file"], f["line"], f["kernel"], f["count"]) for f in ran.faults]
    assert (ran.status, found) == (1, [("out-of-bounds", "shared.h", 4, "scale", 3)])
    assert "called on line 5 of kernels.cu" in ran.faults[0]["message"]
    assert ran.output.endswith("  error: out-of-bounds at shared.h:4 in `scale`, 3 times\n")
    assert "include/shared.h" in (project / "kernels.d").read_text()


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_finds_the_toolkit_and_builds_the_same_project(project):
    for command in (["cmake", "-B", "out"], ["cmake", "--build", "out"]):
        ran = opbook_run(project, *command)
        assert ran.status == 0, ran.output
    ran = opbook_run(project, "out/app", 5)
    assert "result 9" in ran.output
    assert [(f["kind"], f["file"], f["line"]) for f in ran.faults] == [
        ("out-of-bounds", "shared.h", 4)
    ]


def test_a_shared_library_cpp_beside_it_and_a_default_stream_for_each_thread(tmp_path):
    (tmp_path / "library.cu").write_text("""
    __global__ void put(int* y) { *y = 7; }
    void start(int* y) { put<<<1, 1>>>(y); }
    """)
    (tmp_path / "caller.cpp").write_text("""#include <cuda_runtime.h>
    void start(int* y);
    int main() {
      int* y;
      cudaStream_t other;
      cudaMallocManaged(&y, 4), cudaStreamCreate(&other), start(y);
      cudaMemsetAsync(y, 0, 4, other);  // which would wait for the legacy stream
      cudaFree(y);
    }""")
    options = ["-shared", "-Xcompiler=-fPIC", "--default-stream", "per-thread"]
    library = build(tmp_path / "library.cu", tmp_path, *options).rename(tmp_path / "libown.so")
    program = build(tmp_path / "caller.cpp", tmp_path, str(library))
    found = [(f["kind"], f["file"], f["line"]) for f in run(program).faults]
    assert found == [("unsynchronized", "caller.cpp", 7)]

    # Started by itself, it still prints what it finds.
    alone = subprocess.run([program], capture_output=True, text=True, env={})
    assert alone.returncode == 0 and "unsynchronized, line 7 of caller.cpp" in alone.stderr
    assert "built with checks, and keeps them" in run(program, is_fast=True).output


def test_two_libraries_can_each_have_dynamic_shared_memory(tmp_path):
    libraries = []
    for name in "ab":
        (source := tmp_path / f"{name}.cu").write_text(f"""
        __global__ void put_{name}() {{ extern __shared__ int cells[]; cells[0] = 1; }}
        void {name}() {{ put_{name}<<<1, 1, 4>>>(); }}""")
        library = build(source, tmp_path, "-shared", "-Xcompiler=-fPIC")
        libraries.append(str(library.rename(tmp_path / f"lib{name}.so")))
    (tmp_path / "caller.cpp").write_text("void a(), b(); int main() { a(), b(); }")
    assert run(build(tmp_path / "caller.cpp", tmp_path, *libraries))[::2] == (0, [])


def test_a_library_may_have_its_own_rsqrt_as_torch_does(tmp_path):
    (tmp_path / "ops.cpp").write_text("namespace ops { int rsqrt(int x) { return x; } }")
    (tmp_path / "main.cu").write_text("""namespace ops { int rsqrt(int); }
    int main() { return ops::rsqrt(rsqrt(4.0) != 0.5 || rsqrt(4.0f) != rsqrtf(4)); }""")
    assert run(build(tmp_path / "main.cu", tmp_path, str(tmp_path / "ops.cpp"))).status == 0


@pytest.mark.parametrize(
    ("line", "given"),
    [
        (["-o", "a"], [("o", "a")]),
        (
            ["--output-file=a", "-DN=1,M", "-I", "x y"],
            [("o", "a"), ("D", "N=1"), ("D", "M"), ("I", "x y")],
        ),
        (["-lm", "-lineinfo", "-O2"], [("l", "m"), ("lineinfo", ""), ("O", "2")]),
        (["--compiler-options", "'-fPIC' -g"], [("Xcompiler", "-fPIC"), ("Xcompiler", "-g")]),
    ],
)
def test_options_are_read_in_all_their_spellings(line, given):
    assert parse(line).given == given


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--no-such-option a.cu", "lacks the option `--no-such-option`"),
        ("-ptx a.cu", "`-ptx`: the simulator lacks"),
        ("a.cu -o", "`-o` needs a value"),
        ("missing.cu", "there is no file missing.cu"),
        ("-O2", "no input file"),
    ],
)
def test_what_cannot_be_done_is_named(line, said):
    with pytest.raises(BuildError, match=said):
        nvcc.main(parse(line.split()))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("__global__ void k() { __shared__ float a[8000], b[8000]; }", "64,000 bytes of static"),
        ("#if __CUDA_ARCH__\nusing T = int;\n#else\nusing T = long;\n#endif", "`__CUDA_ARCH__`"),
    ],
)
def test_a_program_that_would_differ_from_nvccs_is_refused(source, said, tmp_path):
    (tmp_path / "a.cu").write_text(source)
    with pytest.raises(BuildError, match=rf"a\.cu:\d: error: .*{said}"):
        build(tmp_path / "a.cu", tmp_path, "-c")


def test_calls_for_a_profiler_do_nothing_and_a_header_that_is_not_used_does_no_harm(tmp_path):
    (tmp_path / "profiled.cu").write_text("""#include <cublas_v2.h>
    #include <cuda_profiler_api.h>
    #include <nvtx3/nvToolsExt.h>
    int main() {
      nvtxRangePushA("all");
      printf("%d %d", cudaProfilerStart(), cudaProfilerStop());
      nvtxRangePop();
    }""")
    assert run(build(tmp_path / "profiled.cu", tmp_path)) == (0, "0 0", [])
