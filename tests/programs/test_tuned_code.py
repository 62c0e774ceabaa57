"""Groups, tensor cores, PTX and NVIDIA's libraries: self-checking programs, and mistakes."""

import re
import subprocess

import pytest

from opbook.toolchain.tools import run_tool
from tests.programs.running import HERE, build, marked_line, run

pytestmark = pytest.mark.slow

PROGRAMS = ("groups", "tensor_cores", "ptx", "libraries", "algorithms")
MISTAKES = HERE / "tuned_mistakes.cu"
TEXT = MISTAKES.read_text()
#: Each case's kind, and what must be in the output.
ERRORS = {
    "tile_is_too_small": ("race", "No __syncthreads"),
    "no_grid_barrier": ("race", "Blocks run in any order"),
    "plain_launch": ("barrier", "needs a launch by cudaLaunchCooperativeKernel"),
    "block_skips_the_barrier": ("barrier", "1 of the 3 blocks end without it"),
    "relaxed_flag": ("race", r"reads data\[1\]"),
    "too_few_arrive": ("barrier", "needs 32 more arrivals"),
    "hinted_load": ("out-of-bounds", r"reads data\[64\]"),
    "never_committed": ("unsynchronized", r"tile\[1\]\[0\], which the asynchronous copy on line"),
    "group_still_in_flight": ("unsynchronized", "may still be writing"),
    "wait_after_the_barrier": ("race", r"thread 1 of block 0 reads tile\[1\]\[0\], which thread 0"),
    "misaligned_copy": ("misaligned", "multiple of 16 bytes"),
    "odd_stride": ("misaligned", "a stride of 24 bytes"),
    "fragment_past_the_end": ("out-of-bounds", "reads data"),
    "half_a_warp": ("mask", "lane 16 does not come"),
    "lanes_disagree": ("mask", "another address or stride"),
    "tile_not_waited_for": ("race", r"reads rows\[0\], which thread 56"),
    "storage_reused": ("race", "writes storage"),
    "range_too_long": ("out-of-bounds", r"reads data\[64\]"),
    "texels_never_written": ("uninitialized", r"texels.data\[3\]"),
    "nodes_not_ordered": ("unsynchronized", "the launch of `increase`"),
    "default_stream_in_a_capture": ("api", "cudaErrorStreamCaptureImplicit"),
    "row_major_leading": ("api", "cublasSgemm fails, because lda is less"),
    "matrix_too_small": ("out-of-bounds", "cublasSgemm is given 284 bytes, of 256"),
    "unwritten_addend": ("uninitialized", r"cublasSgemm reads c.data\[0\]"),
    "one_state_for_all": ("race", r"states\[0\]"),
}


@pytest.mark.parametrize("is_fast", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_passes_its_own_checks(name, is_fast, tmp_path):
    program = build(HERE / f"{name}.cu", tmp_path, is_fast=is_fast, gpu="A100")
    assert run(program, is_fast=is_fast) == (0, "done\n", [])


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("name", [*PROGRAMS, MISTAKES.stem])
def test_it_does_on_a_gpu_too(name, real_nvcc, tmp_path):
    has_libraries = (real_nvcc.home / "include" / "cublas_v2.h").exists()
    options = ["-std=c++17", "-arch=native", *["-lcublas,cublasLt,curand"] * has_libraries]
    run_tool([real_nvcc.path, HERE / f"{name}.cu", *options, "-o", tmp_path / name])
    assert subprocess.check_output(tmp_path / name, text=True) == "done\n"


@pytest.fixture(scope="module")
def mistakes(tmp_path_factory):
    return build(MISTAKES, tmp_path_factory.mktemp("mistakes"), gpu="A100")


def test_every_case_is_listed():
    assert re.findall(r"^CASE\((\w+)\)", TEXT, re.MULTILINE) == list(ERRORS)


@pytest.mark.parametrize("name", ERRORS)
def test_a_mistake_is_named_at_its_line(name, mistakes):
    ran, (kind, said) = run(mistakes, name), ERRORS[name]
    found = [(fault["kind"], fault["severity"], fault["line"]) for fault in ran.faults]
    assert found == [(kind, "error", marked_line(TEXT, name))], ran.output
    assert re.search(said, ran.output), ran.output


def test_the_twins_are_clean(mistakes):
    assert run(mistakes) == (0, "done\n", [])
