"""The counts, each worked out by hand, and the accesses behind them."""

import pytest
import torch

import opbook

SOURCE = """
#include <cuda_fp16.h>
template <int kPadding>
__global__ void transpose(const float* x, float* y) {
  __shared__ float tile[32][32 + kPadding];
  tile[threadIdx.y][threadIdx.x] = x[32 * threadIdx.y + threadIdx.x];
  __syncthreads();
  y[32 * threadIdx.y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
void both_transposes(const float* x, float* y) {
  transpose<0><<<1, dim3(32, 32)>>>(x, y);
  transpose<1><<<1, dim3(32, 32)>>>(x, y);
}
__device__ float load(const float* x, int i) { return x[i]; }
__device__ float first_of(float4 v) { return v.x; }
__global__ void strided(const float* x, int stride) { float v = x[threadIdx.x * stride]; }
__global__ void quads(const float4* x, int) { first_of(x[threadIdx.x]); }
__global__ void halves(float* x, int) { ((half*)x)[threadIdx.x] = __float2half(1); }
__global__ void add_in_place(float* x, int) { x[threadIdx.x] += 1; }
__global__ void atomic(float* x, int) { atomicAdd(x, 1); }
__global__ void two_branches(const float* x, int) {
  if (threadIdx.x % 2) load(x, threadIdx.x); else load(x, threadIdx.x);
  load(x, threadIdx.x);
}
__global__ void taking_turns(const float* x, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x % rounds == round) load(x, threadIdx.x);
  }
}
// A thread reads in each of 4 rounds, or with `in_turn` in just one of them.
__global__ void rounds(const float* x, bool in_turn, int meeting) {
  for (int round = 0; round < 4; ++round) {
    if (!in_turn || threadIdx.x % 4 == round) load(x, threadIdx.x);
    if (meeting == 1) __syncthreads();
    if (meeting == 2) __syncwarp();
    if (meeting == 3) __shfl_xor_sync(~0u, round, 1);
  }
}
__global__ void uneven_loop(const float* x, int) {
  for (int k = 0; k <= threadIdx.x / 8; ++k) load(x, threadIdx.x);
  load(x, threadIdx.x);
}
__global__ void early_continue(const float* x, int) {
  for (int i = 0; i < 4;) {
    float v = x[32 * i++ + threadIdx.x];
    if (threadIdx.x % 2) continue;
    v += 1;
  }
}
__global__ void branch_at_a_loops_end(const float* x, int) {
  for (int round = 0; round < 2; ++round) {
    float sum = 0;
    for (int i = 0; true;) {
      sum += x[32 * i + threadIdx.x];
      if (++i == 4 - threadIdx.x / 16) break;
      if (threadIdx.x % 2) sum += 1;
    }
  }
}
template <class T>
__device__ void bank(int stride) {
  extern __shared__ float pool[];
  T* cells = reinterpret_cast<T*>(pool);
  const T zero = {};
  if (stride || threadIdx.x == 0) cells[threadIdx.x * stride] = zero;
  __syncthreads();
  T value = cells[threadIdx.x * stride];
}
__global__ void banks(int bytes, int stride) {
  if (bytes == 1) bank<char>(stride);
  if (bytes == 4) bank<float>(stride);
  if (bytes == 8) bank<double>(stride);
  if (bytes == 16) bank<float4>(stride);
}
template <class T>
__global__ void swap_pairs(const T* x, T* y, int stride) {
  __shared__ T cells[1024];
  cells[threadIdx.x * stride] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = cells[(threadIdx.x ^ 1) * stride];
}
void profiled(float* x, float* y) {
  swap_pairs<float><<<1, 32>>>(x + 1, y, 8);
  swap_pairs<char><<<1, 32>>>((char*)x, (char*)y, 8);
  for (int stride = 1; stride < 3; ++stride) {
    swap_pairs<double><<<1, 32>>>((double*)x, (double*)y, stride);
    swap_pairs<float4><<<1, 32>>>((float4*)x, (float4*)y, stride);
  }
}
"""


@pytest.fixture(scope="module")
def cuda():
    return opbook.load_cuda(SOURCE)


@pytest.fixture(scope="module")
def transposes(cuda):
    x, y = torch.randn(32, 32), torch.empty(32, 32)
    with opbook.trace() as trace:
        cuda.both_transposes(x, y)
    assert y.equal(x.T)
    return trace.launches


def test_padding_removes_a_transposes_conflicts(transposes):
    assert [(t.sectors, t.bank_conflicts) for t in transposes] == [(256, 992), (256, 0)]
    assert [tuple(row) for row in transposes[0].by_line()] == [
        (6, "x", "read", 32, 128, 0),
        (6, "tile", "write", 32, 0, 0),
        (8, "tile", "read", 32, 0, 992),
        (8, "y", "write", 32, 128, 0),
    ]
    assert "256 sectors, 992 bank conflicts" in repr(transposes[0])


def test_accesses_come_by_thread_line_and_phase(transposes):
    launch = transposes[1]
    assert (launch.kernel, launch.grid, launch.block) == ("transpose", (1, 1, 1), (32, 32, 1))
    assert (len(launch.accesses), launch.phases) == (4096, 2)
    reads = launch.accesses.where("tile", "read")
    assert {(a.line, a.phase, a.block) for a in reads} == {(8, 1, (0, 0, 0))}
    assert {a.thread: a.index for a in reads} == {
        (x, y, 0): 33 * x + y for x in range(32) for y in range(32)
    }
    assert list(launch.accesses.where(request=reads[-1].request)) == list(reads[-32:])
    with pytest.raises(ValueError, match=r"no array 'z'\. It touched: x, tile, y"):
        launch.accesses.where("z")


@pytest.mark.parametrize(
    ("name", "threads", "start", "argument", "sectors"),
    [
        ("strided", 32, 0, 1, 4),
        ("strided", 32, 1, 1, 5),
        ("strided", 32, 0, 2, 8),
        ("strided", 32, 0, 8, 32),
        ("strided", 32, 0, 0, 1),
        ("strided", 33, 0, 0, 2),
        ("quads", 32, 0, 0, 16),
        ("halves", 32, 0, 0, 2),
        ("add_in_place", 32, 0, 0, 8),
        ("atomic", 64, 0, 0, 2),
        # Lanes part at a branch, and meet again after it.
        ("two_branches", 32, 0, 0, 4 + 4 + 4),
        ("taking_turns", 32, 0, 4, 4 * 4),
        ("uneven_loop", 32, 0, 0, 4 + 3 + 2 + 1 + 4),
        ("early_continue", 32, 0, 0, 4 * 4),
        ("branch_at_a_loops_end", 32, 0, 0, 2 * (3 * 4 + 2)),
    ],
)
def test_sectors(name, threads, start, argument, sectors, cuda):
    with opbook.trace() as trace:
        getattr(cuda, name)[1, threads](torch.zeros(300)[start:], argument)
    assert trace.launches[0].sectors == sectors


@pytest.mark.parametrize(
    ("size", "stride", "extra_passes"),
    [
        (4, 0, 0),
        (4, 1, 0),
        (4, 2, 1),
        (4, 3, 0),
        (4, 8, 7),
        (4, 32, 31),
        (1, 1, 0),
        (1, 8, 1),
        (8, 1, 0),
        (8, 2, 2),
        (16, 1, 0),
        (16, 2, 4),
    ],
)
def test_bank_conflicts(size, stride, extra_passes, cuda):
    with opbook.trace() as trace:
        cuda.banks[1, 32, 4096](size, stride)
    assert trace.launches[0].bank_conflicts == 2 * extra_passes  # the write, and the read


def test_counts_equal_those_that_nsight_compute_read_from_an_h100(cuda):
    with opbook.trace() as trace:
        cuda.profiled(torch.zeros(128), torch.zeros(128))
    counts = [(launch.sectors, launch.bank_conflicts) for launch in trace.launches]
    assert counts == [(9, 14), (2, 2), (16, 0), (32, 0), (16, 4), (32, 8)]


@pytest.mark.parametrize(
    ("in_turn", "meeting", "depth", "shuffles", "syncs"),
    [
        (False, 0, 4, 0, 0),
        (True, 0, 1, 0, 0),
        (True, 1, 4, 0, 4),
        (True, 2, 4, 0, 4),
        (True, 3, 4, 4, 0),
    ],
)
def test_depth_follows_waits_and_blocks_do_not_add_up(
    in_turn, meeting, depth, shuffles, syncs, cuda
):
    with opbook.trace() as trace:
        cuda.rounds[3, 32](torch.zeros(32), in_turn, meeting)
    [launch] = trace.launches
    assert (launch.depth, launch.max_shuffles, launch.max_syncs) == (depth, shuffles, syncs)


def test_steps_grow_with_a_loop_that_reads_no_more(cuda):
    with opbook.trace() as trace:
        for rounds in (1000, 10):
            cuda.taking_turns[1, 32](torch.zeros(32), rounds)
    long, short = trace.launches
    assert len(long.accesses) == len(short.accesses)
    assert long.max_steps > 1000 > short.max_steps > 10


def test_traces_nest_and_end(cuda):
    x = torch.zeros(1)
    with opbook.trace() as outer:
        cuda.strided[1, 1](x, 0)
        with opbook.trace() as inner:
            cuda.strided[2, 1](x, 0)
            cuda.banks[1, 1](0, 0)
    cuda.strided[3, 1](x, 0)
    assert [launch.sectors for launch in outer.launches] == [1, 2, 0]
    assert inner.launches == outer.launches[1:]
    assert (inner.launches[1].phases, inner.launches[1].by_line()) == (0, [])
