"""Each rule against a kernel that keeps it, and kernels that break only that rule."""

import pytest
import torch

import opbook
from opbook.course.rules import Work, assert_needs

COPIES = (
    "plain",
    "in_fours",
    "one_thread",
    "one_block",
    "one_warp",
    "rereading",
    "in_turns",
    "searching",
    "idle",
    "atomic",
    "two_writers",
    "scattered",
    "clashing",
    "backwards",
    "every_third",
)
SUMS = ("by_shuffles", "lane_by_lane", "half_by_lanes", "by_turns", "through_y", "through_shared")

SOURCE = f"""
enum {{ {", ".join(COPIES + SUMS)} }};

// 4 blocks of 64 threads copy 1,024 floats.
__global__ void copy(const float* x, float* y, int style) {{
  __shared__ float column[64][32];
  const int t = threadIdx.x, at = 64 * blockIdx.x + t;
  if (style == in_fours) ((float4*)y)[at] = ((const float4*)x)[at];
  for (int i = 0; style == one_thread && at == 0 && i < 1024; ++i) y[i] = x[i];
  for (int i = t; style == one_block && at < 64 && i < 1024; i += 64) y[i] = x[i];
  for (int i = at - t + t % 32; style == one_warp && t < 32 && i < 1024; i += 256) {{
    y[i] = x[i], y[i + 32] = x[i + 32];
  }}
  for (int i = 0; style == searching && i < 1024; ++i) if (i % 256 == at) y[i] = x[i];
  for (int i = 768 + at; style == backwards && i >= 0; i -= 256) y[i] = x[i];
  for (int i = 4 * at; style == scattered && i < 4 * at + 4; ++i) y[i] = x[i];
  for (int i = at / 3; style == every_third && at % 3 == 0 && i < 1024; i += 86) y[i] = x[i];
  for (int i = at; i < 1024; i += 256) {{
    if (style == plain || style == two_writers) y[i] = x[i];
    for (int k = 0; style == rereading && k < 8; ++k) y[i] = x[i];
    for (int k = 0; style == in_turns && k < 8; ++k) {{
      if (t % 8 == k) y[i] = x[i];
      __syncthreads();
    }}
    if (style == atomic) atomicExch(&y[i], x[i]);
    if (style == clashing) column[t][0] = x[i], y[i] = column[t][0];
    __syncthreads();
    if (style == two_writers) y[i ^ 1] = x[i ^ 1];
  }}
}}

// One warp sums 32 floats.
__global__ void total(const float* x, float* y, int style) {{
  __shared__ float cell;
  float own = x[threadIdx.x], sum = own;
  for (int k = 1; style == lane_by_lane && k < 32; ++k) sum += __shfl_sync(~0u, own, k);
  if (style == half_by_lanes) sum = 0;
  for (int k = 0; style == half_by_lanes && k < 16; ++k) sum += __shfl_xor_sync(~0u, own, k);
  const int first = style == half_by_lanes ? 16 : 1;
  for (int k = first; style != lane_by_lane && style != by_turns && k < 32; k *= 2) {{
    sum += __shfl_xor_sync(~0u, sum, k);
  }}
  for (int k = 0; style == by_turns && k < 32; ++k) {{
    if (threadIdx.x == k) *y = own + (k ? *y : 0);
    __syncwarp();
  }}
  if (threadIdx.x == 1 && style == through_y) *y = sum;
  if (threadIdx.x == 1 && style == through_shared) cell = sum;
  __syncwarp();
  if (threadIdx.x > 0 || style == by_turns) return;
  *y = style == through_y ? *y + 0.f : style == through_shared ? cell : sum;
}}
"""


@pytest.fixture(scope="module")
def work_of():
    cuda = opbook.load_cuda(SOURCE)

    def run(style, x):
        y = torch.zeros(1024 if style in COPIES else 1)
        launch = cuda.copy[4, 64] if style in COPIES else cuda.total[1, 32]
        launch(x, y, (COPIES + SUMS).index(style))
        if style != "idle":
            torch.testing.assert_close(y, x if style in COPIES else x.sum(0, keepdim=True))
        return y

    return lambda style: Work(lambda x: run(style, x), torch.rand(1024 if style in COPIES else 32))


RULES = {
    "even_shares": (2048,),
    "gathers": (),
    "no_shared_memory": (),
    "no_bank_conflicts": (),
    "reads_at_most": (1024,),
    "sectors_at_most": (256,),
}


@pytest.mark.parametrize("style", ["plain", "in_fours", "backwards"])
def test_a_good_copy_keeps_every_rule(style, work_of):
    work = work_of(style)
    for rule, arguments in RULES.items():
        getattr(work, f"assert_{rule}")(*arguments)


def test_a_good_pass_and_a_good_tree_keep_their_rules(work_of):
    work_of("backwards").assert_one_pass_from_the_end()
    work_of("by_shuffles").assert_tree()
    work_of("by_shuffles").assert_only_shuffles()


@pytest.mark.parametrize(
    ("style", "rule", "words"),
    [
        ("one_thread", "even_shares", "thread 0 of block 0 .* makes 2,048 .* even share is 8"),
        ("one_block", "even_shares", "one block .* touches 2,048 of the 2,048 cells"),
        ("one_warp", "even_shares", "one warp .* touches 512 of its block's 512 cells"),
        ("every_third", "even_shares", "idle: 86 of 256 do all the work"),
        ("rereading", "even_shares", "repeats work: it makes 16,384 accesses"),
        ("in_turns", "even_shares", "take turns: 64 accesses"),
        ("searching", "even_shares", "do not search"),
        ("idle", "even_shares", "do not write the result"),
        ("atomic", "gathers", "uses atomics"),
        ("two_writers", "gathers", r"several threads write y\[0\]"),
        ("clashing", "no_shared_memory", "uses shared memory"),
        ("clashing", "no_bank_conflicts", "1,984 bank conflicts"),
        ("rereading", "reads_at_most", "makes 8,192 reads"),
        ("scattered", "sectors_at_most", "moves 1,024 sectors"),
        ("plain", "one_pass_from_the_end", "not one pass from the end"),
        ("lane_by_lane", "tree", "takes in 32 values"),
        ("half_by_lanes", "tree", "takes in 17 values"),
        ("by_turns", "tree", "wait for each other 33 times"),
        ("by_turns", "only_shuffles", "makes no shuffle"),
        ("through_y", "only_shuffles", "pass values through `y`"),
        ("through_shared", "only_shuffles", "uses shared memory"),
    ],
)
def test_a_broken_rule_is_named(style, rule, words, work_of):
    work = work_of(style)
    with pytest.raises(AssertionError, match=words):
        getattr(work, f"assert_{rule}")(*RULES.get(rule, ()))


def test_spare_threads_are_not_idle():
    source = "__global__ void few(float* x) { if (threadIdx.x < 9) x[threadIdx.x] *= 2; }"
    few = opbook.load_cuda(source).few
    Work(lambda x: few[1, 32](x) or x, torch.rand(9)).assert_even_shares(18)


def test_too_many_reads_are_counted_by_array(work_of):
    with pytest.raises(AssertionError, match=r"8,192 reads of global memory \(8,192 of `x`\)"):
        work_of("rereading").assert_reads_at_most(1024)


def test_a_float4_counts_as_four_reads(work_of):
    with pytest.raises(AssertionError, match="makes 1,024 reads"):
        work_of("in_fours").assert_reads_at_most(1023)


def test_an_answer_must_launch_a_kernel():
    with pytest.raises(AssertionError, match="launches no kernel"):
        Work(torch.clone, torch.rand(4))


def test_work_that_overflows_the_trace_is_refused_as_repeated(work_of, monkeypatch):
    monkeypatch.setattr(opbook.sim.limits, "MAX_ACCESSES", 10_000)
    with pytest.raises(AssertionError, match="repeats work"):
        work_of("rereading")


def summed(x):
    return x.cumsum(0)


def test_a_token_call_does_not_count():
    x = torch.rand(8) + 1
    assert_needs(lambda x: 2 * summed(x), x, summed=torch.clone)
    with pytest.raises(AssertionError, match="`summed` does not do the work"):
        assert_needs(lambda x: x.cumsum(0) + 0 * summed(x), x, summed=torch.clone)
    assert summed is not torch.clone
