"""The three GPUs: their limits, their `__CUDA_ARCH__`, and the ways to choose one."""

import pytest
import torch

from opbook import BuildError, KernelFault, load_cuda
from tests.programs.running import opbook_run

SOURCE = """
#include <cstdio>
__global__ void architecture(int* y) {
#ifdef __CUDA_ARCH__
  y[0] = __CUDA_ARCH__;
#endif
}
void describe(int* y, int shared_bytes) {
  cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, 0);
  int facts[] = {0, gpu.multiProcessorCount, 0};
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(facts + 2, architecture, 64, 20 << 10);
  cudaMemcpy(y, facts, sizeof facts, cudaMemcpyHostToDevice);
  cudaFuncSetAttribute(architecture, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  architecture<<<1, 1, shared_bytes>>>(y);
}
"""
MAIN = """
int main() {
  int* y;
  cudaMallocManaged(&y, 12), describe(y, 0), cudaDeviceSynchronize();
  printf("%d on %d\\n", y[0], y[1]);
  cudaFree(y);
}
"""


@pytest.mark.parametrize(
    ("gpu", "facts", "shared_kb"),
    [("T4", [750, 40, 3], 64), ("A100", [800, 108, 7], 163), ("H100", [900, 132, 10], 227)],
)
def test_each_has_its_own_limits(gpu, facts, shared_kb):
    describe, y = load_cuda(SOURCE, gpu=gpu).describe, torch.zeros(3, dtype=torch.int32)
    describe(y, shared_kb * 1024)
    assert y.tolist() == facts
    with pytest.raises(KernelFault, match=f"may have {shared_kb * 1024}"):
        describe(y, shared_kb * 1024 + 1)


def test_an_unknown_model_is_refused():
    with pytest.raises(ValueError, match="one of T4, A100, H100, but got 'V100'"):
        load_cuda(SOURCE, gpu="V100")


def test_a_program_runs_on_its_own_model_or_a_later_one(tmp_path):
    (tmp_path / "a.cu").write_text(SOURCE + MAIN)
    assert "800 on 108" in opbook_run(tmp_path, "--gpu", "A100", "nvcc", "a.cu", "-run").output
    assert "800 on 108" in opbook_run(tmp_path, "./a.out").output
    assert "800 on 132" in opbook_run(tmp_path, "--gpu", "H100", "./a.out").output
    assert (
        "built for compute capability 8.0" in opbook_run(tmp_path, "--gpu", "T4", "./a.out").output
    )


def test_only_code_that_is_used_needs_its_instruction():
    text = """
        __device__ inline void put(unsigned at) {
          asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};"
                       ::"r"(at), "r"(threadIdx.x));
        }
        __global__ void kernel(int* y) {
          __shared__ alignas(16) int tile[32];
          USE;
        }
    """
    load_cuda(text.replace("USE", ""), gpu="A100")
    text = text.replace(
        "USE",
        "put(__cvta_generic_to_shared(tile + (7 - threadIdx.x % 8) * 4));"
        "y[threadIdx.x] = tile[threadIdx.x]",
    )
    with pytest.raises(BuildError, match=r"cell.cu:3: .* 9.0, which the A100 lacks. The H100 has"):
        load_cuda(text, gpu="A100")
    y = torch.zeros(32, dtype=torch.int32)
    load_cuda(text, gpu="H100").kernel[1, 32](y)
    assert torch.equal(y.view(8, 4), torch.arange(32, dtype=torch.int32).view(8, 4).flip(0))
