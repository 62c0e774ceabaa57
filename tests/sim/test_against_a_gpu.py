"""The simulator's results and verdicts, held against a real GPU's and compute-sanitizer's.

test_language.py runs there too, through the `device` fixture.
"""

import runpy
import subprocess

import pytest
import torch
from filelock import FileLock

import opbook
from opbook.toolchain import Recipe
from opbook.toolchain.cache import cache_root
from opbook.toolchain.tools import find_sanitizer
from tests.helpers import ROOT
from tests.sim.planted import PLANTED, SOURCE, launch

pytestmark = pytest.mark.gpu

says_clean = runpy.run_path(str(ROOT / "scripts" / "sanitize_cuda.py"))["says_clean"]

MAIN = """
#include <stdio.h>
#include <string.h>
int main(int, char** arguments) {
  float *x, *y;
  %s
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
"""
CASE = """
  if (!strcmp(arguments[1], "{name}")) {{
    cudaMalloc(&x, 4 * {n}), cudaMemset(x, 0, 4 * {n});
    cudaMalloc(&y, 4 * {n}), cudaMemset(y, 0, 4 * {n});
    {name}<<<{shape}>>>(x, y, {n});
  }}
"""
FINDINGS = {
    "out-of-bounds": ("out of bounds", "out-of-range"),
    "misaligned": ("misaligned",),
    "race": ("race reported",),
}


def standalone(is_mended):
    """A fault spoils its process's use of the GPU, so each kernel gets a small process."""
    cases = "".join(
        CASE.format(name=name, n=planted.n, shape=", ".join(map(str, planted.shape)))
        for name, planted in PLANTED.items()
        if planted.tool
    )
    source = cache_root() / f"planted_{is_mended}.cu"
    with FileLock(source.with_suffix(".lock")):
        source.write_text("#define MENDED\n" * is_mended + SOURCE.read_text() + MAIN % cases)
        recipe = Recipe.for_source(source)
        program = source.with_name(f"planted-{recipe.key()}")
        if not program.exists():
            recipe.run_compiler("-o", str(program))
    return program


@pytest.fixture(scope="module")
def programs():
    return [standalone(is_mended) for is_mended in (False, True)]


@pytest.mark.parametrize("name", PLANTED)
def test_each_mended_twin_gives_the_same_result(name):
    torch.testing.assert_close(launch(name, True, "cuda").cpu(), launch(name, True), rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in PLANTED if PLANTED[name].tool])
@pytest.mark.hardware
def test_compute_sanitizer_finds_the_same_fault_and_passes_the_twin(name, programs):
    command = [find_sanitizer(), "--tool", PLANTED[name].tool]
    planted, mended = (
        subprocess.run([*command, program, name], capture_output=True, text=True).stdout.lower()
        for program in programs
    )
    assert any(words in planted for words in FINDINGS[PLANTED[name].kind]), planted
    assert "no error" in mended and says_clean(mended) and "race reported" not in mended, mended


@pytest.mark.hardware
def test_a_cell_uses_the_current_stream_and_one_device():
    kernel = opbook.load_cuda("__global__ void add(const float* x, float* y) { *y += *x; }").add
    x, y = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
    kernel[1, 1](x, y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[1, 1](x, y)
    graph.replay(), graph.replay()
    assert y.item() == 3
    with pytest.raises(ValueError, match="`x` is on cpu and `y` is on cuda:0"):
        kernel[1, 1](x.cpu(), y)
    with opbook.backend("sim"), pytest.raises(ValueError, match="takes CPU tensors"):
        opbook.ops.ncrelu(x[None])
