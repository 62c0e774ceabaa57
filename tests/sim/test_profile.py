"""A profile's counts, against numbers that were worked out by hand."""

import json

import pytest
import torch

import opbook
from opbook.sim import registers
from tests.programs.running import opbook_run

SOURCE = """\
#include <mma.h>
struct Loose { float x, y, z, w; };
struct alignas(16) Tight { float x, y, z, w; };
struct Doubles { double x, y; };
template <class T> __device__ void move(const float* x, float* y) {
  ((T*)y)[threadIdx.x] = ((const T*)x)[threadIdx.x];
}
__global__ void loose(const float* x, float* y) { move<Loose>(x, y); }
__global__ void tight(const float* x, float* y) { move<Tight>(x, y); }
__global__ void doubles(const float* x, float* y) { move<Doubles>(x, y); }
__global__ void vectors(const float* x, float* y) { move<float4>(x, y); }
__global__ void transpose(const float* x, float* y) {
  __shared__ float tile[32][32];  // <b>$1 and $2</b>
  tile[threadIdx.y][threadIdx.x] = x[32 * threadIdx.y + threadIdx.x];
  __syncthreads();
  y[32 * threadIdx.y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
__global__ void strided(const float* x, float* y) {
  y[32 * threadIdx.x + threadIdx.y] = x[32 * threadIdx.y + threadIdx.x];
}
__global__ void count(float* y) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, __shfl_xor_sync(~0u, 1.f, 1));
  if (threadIdx.x % 4 == 0) {
    y[threadIdx.x] = 1;
  }
}
__global__ void long_loop(const float* x, float* y, int rounds) {
  float sum = 0;
  for (int i = 0; i < rounds; ++i) {
    if (threadIdx.x % 2 == i % 2) sum += x[threadIdx.x];
    sum += x[8 * threadIdx.x];
  }
  y[threadIdx.x] = sum;
}
__global__ void product(const half* x, float* y) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, x, 16), load_matrix_sync(b, x, 16), fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  store_matrix_sync(y, c, 16, mem_row_major);
}
__global__ void idle(float* y) {}
"""


@pytest.fixture(scope="module")
def cuda():
    return opbook.load_cuda(SOURCE)


@pytest.fixture
def without_nvcc(monkeypatch):
    monkeypatch.setattr(registers, "_real_nvcc", lambda: None)


def profiled(launch, *arguments):
    with opbook.profile() as report:
        launch(*(arguments or (torch.rand(1024), torch.empty(1024))))
    [kernel] = report.kernels
    return kernel


def line_with(kernel, text):
    [line] = [line for line in kernel.lines if text in line.text]
    return line


@pytest.mark.parametrize(
    ("name", "requests", "sectors"),
    [("loose", 4, 64), ("doubles", 2, 32), ("tight", 1, 16), ("vectors", 1, 16)],
)
def test_an_access_is_as_wide_as_its_types_alignment(name, requests, sectors, cuda):
    with opbook.trace() as trace:
        kernel = profiled(getattr(cuda, name)[1, 32])
    assert (kernel.requests, kernel.sectors, kernel.fewest_sectors) == (
        2 * requests,
        2 * sectors,
        32,
    )
    assert kernel.bytes_per_request == 512 / requests
    assert trace.launches[0].sectors == 2 * sectors


def test_lanes_barriers_and_atomics(cuda):
    kernel = profiled(cuda.count[1, 64], torch.empty(64))
    added = line_with(kernel, "atomicAdd")
    assert (added.atomics, added.shuffles, added.shared_requests, added.bank_conflicts) == (
        64,
        2,
        2,
        62,
    )
    assert line_with(kernel, "y[threadIdx.x]").active_lanes == 8
    assert kernel.barriers == line_with(kernel, "__syncthreads").barriers == 1


def test_the_worst_line_is_named(cuda, without_nvcc):
    tiled, strided = profiled(cuda.transpose[1, (32, 32)]), profiled(cuda.strided[1, (32, 32)])
    assert (tiled.worst_line.line, tiled.bank_conflicts, tiled.shared_passes) == (16, 992, 1056)
    assert "Line 16 is the worst: a request to shared memory takes 32 passes" in str(tiled)
    assert "Line 19 is the worst: it takes 1,152 sectors where 256 would hold" in str(strided)
    assert "Registers and spills are unknown: nvcc is not installed" in str(tiled)
    assert ["1,152", "256", "0.222×", "sectors"] in map(
        str.split, str(strided.beside(tiled)).split("\n")
    )
    for page in (tiled._repr_html_(), strided.beside(tiled)._repr_html_()):
        assert "  __shared__ float tile[32][32];  // &lt;b&gt;$1" in page


def test_it_has_no_limit_of_a_trace(cuda):
    rounds = 50_000  # over 2^22 accesses, in one stretch between barriers
    kernel = profiled(cuda.long_loop[1, 64], torch.rand(512), torch.empty(64), rounds)
    half, whole = line_with(kernel, "i % 2"), line_with(kernel, "8 * threadIdx.x")
    assert (half.requests, half.sectors, half.fewest_sectors) == (
        2 * rounds,
        8 * rounds,
        4 * rounds,
    )
    assert (whole.requests, whole.sectors, whole.active_lanes) == (2 * rounds, 64 * rounds, 32)


def test_launches_of_one_shape_are_added_up(cuda):
    x, y = torch.rand(1024), torch.empty(1024)
    with opbook.profile() as report:
        for block in (32, 32, 64):
            cuda.tight[1, block](x, y)
        cuda.product[1, 32](x.half(), y)
    assert [(k.launches, k.sectors) for k in report.kernels] == [(2, 64), (1, 64), (1, 64)]
    assert (report["product"].products, report["product"].active_lanes) == (1, 32)
    with pytest.raises(KeyError, match="2 forms or shapes"):
        report["tight"]
    with pytest.raises(KeyError, match="These were: tight, product"):
        report["wide"]


@pytest.mark.parametrize(
    ("launch", "limited_by", "occupancy", "waves"),
    [
        ((80, 32), "blocks", 0.5, 1 / 8),
        ((80, 320), "threads", 30 / 32, 2 / 3),
        ((80, 32, 30_000), "shared memory", 1 / 16, 1),
    ],
)
def test_occupancy(launch, limited_by, occupancy, waves, cuda, without_nvcc):
    kernel = profiled(cuda.idle[launch], None)
    assert (kernel.limited_by, kernel.occupancy, kernel.waves) == (limited_by, occupancy, waves)


def test_registers_and_spills_come_from_ptxas(real_nvcc):
    module = opbook.load_cuda("""
        #include <cuda_fp16.h>
        template <int kLive, int kThreads>
        __global__ void __launch_bounds__(kThreads) hoard(volatile float* x, half* y) {
          float held[kLive];
          _Pragma("unroll") for (int i = 0; i < kLive; ++i) held[i] = x[i];
          _Pragma("unroll") for (int i = kLive; i--;) x[kLive + threadIdx.x] = held[i];
        }
        void both(float* x, half* y) {
          hoard<140, 64><<<1, 64>>>(x, y), hoard<140, 1024><<<1, 64>>>(x, y);
        }
    """)
    with opbook.profile() as report:
        module.both(torch.rand(204), None)
    roomy, cramped = report.kernels
    assert 140 < roomy.registers <= 168 and roomy.spilled_bytes == 0
    assert (roomy.limited_by, roomy.occupancy) == ("registers", 12 / 32)
    assert cramped.registers <= 64 and cramped.spilled_bytes > 4 * (140 - 64)


def test_the_command_profiles_a_program(tmp_path):
    main = "int main() { float* y; cudaMalloc(&y, 256); for (int i : {1, 2}) count<<<1, 64>>>(y); }"
    (tmp_path / "a.cu").write_text("#include <initializer_list>\n" + SOURCE + main)
    ran = opbook_run(tmp_path, "--profile", "a.cu")
    assert ran.status == 0 and "Line 26 of a.cu is the worst" in ran.output, ran.output
    [kernel] = json.loads((tmp_path / "faults.json").read_text())["profile"]
    assert (kernel["kernel"], kernel["launches"], kernel["atomics"]) == ("count", 2, 128)
    assert [line["line"] for line in kernel["lines"] if line["barriers"]] == [25]
