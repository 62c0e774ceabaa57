"""A `%%cuda` cell with a `main`."""

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

from opbook import KernelFault, collect_faults

CELL = r"""#include <cstdio>
__global__ void number(int* y) { y[threadIdx.x] = threadIdx.x; }
int main(int count, char** arguments) {
  int *y, *host;
  cudaStream_t streams[2];
  cudaMalloc(&y, 8 * sizeof(int)), cudaMallocHost(&host, 8 * sizeof(int));
  for (int half = 0; half < 2; ++half) {
    cudaStreamCreate(&streams[half]);
    number<<<1, half ? atoi(arguments[1]) : 4, 0, streams[half]>>>(y + 4 * half);
    cudaMemcpyAsync(host + 4 * half, y + 4 * half, 16, cudaMemcpyDeviceToHost, streams[half]);
  }
  cudaDeviceSynchronize();
  printf("%s %d\n", arguments[count - 1], host[7]);
  cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, 0), cudaDeviceReset();
  return count > 3 || gpu.major != 9;
}
"""


def test_it_is_run_with_its_arguments_and_its_kernels_are_still_exported(capsys):
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "opbook")
    shell.run_cell_magic("cuda", "program --gpu H100 -- 4 'two words'", CELL)
    assert capsys.readouterr().out == "Built number, main\ntwo words 3\n"
    program = shell.user_ns["program"]
    program.number[1, 2](y := torch.zeros(2, dtype=torch.int32))
    assert y.tolist() == [0, 1]
    # The second kernel runs while the first one's result is being copied.
    assert [(work.kind, work.line, work.stream, work.start) for work in program.main.timeline] == [
        ("kernel", 10, 1, 0),
        ("to host", 11, 1, 1),
        ("kernel", 10, 2, 1),
        ("to host", 11, 2, 2),
    ]

    with pytest.raises(KernelFault, match="1 error") as caught:
        program.main(5)
    assert (caught.value.kind, caught.value.line, caught.value.index) == ("out-of-bounds", 3, 8)
    assert capsys.readouterr().out.endswith("5 3\n")
    with collect_faults() as faults:
        program.main(6)
    assert [(fault.kind, fault.count) for fault in faults] == [("out-of-bounds", 2)]
    with pytest.raises(RuntimeError, match="main ended with status 1"):
        program.main(4, "and", "more")
