"""Each mistake in a whole program is named at its line, once, and the mended twins run clean."""

import re

import pytest

from tests.programs.running import HERE, build, marked_line, run

pytestmark = pytest.mark.slow

SOURCE = HERE / "mistakes.cu"
TEXT = SOURCE.read_text()

EMPTY, UNORDERED = "uninitialized", "unsynchronized"
#: Each case's kind, its count, and what must be in the output.
ERRORS = {
    "never_cleared": (
        EMPTY,
        1,
        r"updates total.data\[0\], which nothing has written(.|\n)*total 3",
    ),
    "copied_from_unwritten": (EMPTY, 32, r"thread 32 of block 0 reads data\[32\]"),
    "host_reads_unwritten": (EMPTY, 1, r"reads x.data\[0\]"),
    "managed_without_a_synchronize": (UNORDERED, 1, r"host code reads y.data\[3\], .* `fill`"),
    "pinned_source_reused": (UNORDERED, 1, r"writes host\[1\], which cudaMemcpyAsync .* reading"),
    "result_read_by_another_thread": (UNORDERED, 1, "may still be writing"),
    "two_streams": (UNORDERED, 1, r"reads data\[5\], which the launch of `fill`"),
    "non_blocking_stream": (UNORDERED, 1, r"cudaMemcpy reads data\[0\]"),
    "wrong_columns": (UNORDERED, 16, r"data\[3\], which cudaMemset2DAsync"),
    "time_asked_too_soon": (UNORDERED, 1, "cudaEventSynchronize first"),
    "freed_in_another_stream": (UNORDERED, 1, r"cudaFreeAsync frees y\[0\]"),
    "wrong_direction": (
        "api",
        1,
        "cudaErrorInvalidValue, because its destination must be in a GPU",
    ),
    "error_kept_but_not_read": ("api", 1, "there is no device 99"),
    "error_read_later": ("api", 1, "does not come from cudaMalloc"),
    "block_too_large": ("launch", 1, "more than 1,024 threads"),
    "copy_too_long": ("out-of-bounds", 1, "cudaMemcpy is given 512 bytes, of 256"),
    "copy_past_a_local_array": ("out-of-bounds", 1, "destination is a local variable"),
    "waits_for_a_later_block": ("runaway", 1, "blocks run one after another"),
    "reference_parameter": ("bad-pointer", 1, "may be the host's"),
    "symbol_taken_for_a_pointer": ("api", 1, "Use cudaMemcpyToSymbol"),
    "index_overflows": ("overflow", 1, r"computes (250000 \* 9000|9000 \* 250000)"),
    "in_a_helper": ("out-of-bounds", 3, r"ten\[10\], but ten has 10 elements(.|\n)*// caller"),
    "used_after_free": ("bad-pointer", 1, r"writes data\[0\] after it was freed on line"),
    "other_devices_memory": ("bad-pointer", 1, "in the memory of device 0"),
    "host_pointer": ("bad-pointer", 1, "as argument 1(.|\n)*cudaErrorIllegalAddress"),
    "warp_in_step": ("race", None, "even one warp need not run in step(.|\n)*sum 2016"),
    "different_values": ("race", 3, r"thread 1 of block 0 writes data\[0\], which thread 0"),
    "different_structs": ("race", 3, "which thread 0 of block 0 writes"),
}
WARNINGS = {
    "same_value": ("race", 3, "Both write the same value"),
    "whole_warp_skips_a_barrier": ("barrier", 1, "thread 32 of block 0 reaches the kernel's end"),
    "lane_has_exited": ("mask", 1, "to read lane 16(.|\n)*next nan"),
    "never_freed": ("leak", 3, "scratch, of 256 bytes, is never freed"),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(SOURCE, tmp_path_factory.mktemp("mistakes"))


def test_every_case_is_listed():
    assert re.findall(r"^CASE\((\w+)\)", TEXT, re.MULTILINE) == [*ERRORS, *WARNINGS]


@pytest.mark.parametrize("name", [*ERRORS, *WARNINGS])
def test_a_mistake_is_named_at_its_line(name, program):
    kind, count, said = {**ERRORS, **WARNINGS}[name]
    ran = run(program, name)
    severity = "error" if name in ERRORS else "warning"
    found = [(f["kind"], f["severity"], f["file"], f["line"]) for f in ran.faults]
    assert found == [(kind, severity, "mistakes.cu", marked_line(TEXT, name))], ran.output
    assert count in (None, ran.faults[0]["count"])
    assert ran.status == (name in ERRORS)
    assert re.search(said, ran.output), ran.output
    assert ran.output.count(f"opbook: {severity}: {ran.faults[0]['message']}") == 1


def test_the_twins_are_clean(program):
    ran = run(program)
    assert (ran.status, ran.faults) == (0, []), ran.output
    assert "total 3" in ran.output and "sum 2016" in ran.output and "next 1" in ran.output


def test_a_fast_build_gives_an_old_reduction_its_usual_answer(tmp_path):
    ran = run(build(SOURCE, tmp_path, is_fast=True), "warp_in_step", is_fast=True)
    assert ran == (0, "sum 2016\n", [])
