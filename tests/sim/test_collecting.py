"""`collect_faults`, waivers, and memory that lasts from one call to the next."""

import pytest
import torch

from opbook import KernelFault, collect_faults, load_cuda


@pytest.fixture(scope="module")
def cuda():
    return load_cuda("""
    __global__ void sloppy(float* y, float* flag) {
      y[threadIdx.x] = threadIdx.x;
      *flag = 1;
    }
    __global__ void waived(float* flag) { *flag = threadIdx.x; }  // opbook: allow race
    __global__ void waives_another(float* flag) { *flag = 1; }  // opbook: allow overflow
    __global__ void crashes(float* y, float* null) { *y = 1, *null = 1; }
    __global__ void add(const float* x, float* y) { *y += *x; }
    static float* total;
    void begin(bool clears) { cudaMalloc(&total, 4); if (clears) cudaMemset(total, 0, 4); }
    void take(const float* x) { add<<<1, 1>>>(x, total); }
    void finish(float* y) { cudaMemcpy(y, total, 4, cudaMemcpyDeviceToDevice); cudaFree(total); }
    void wrong_way(float* y) { float own; cudaMemcpy(&own, y, 4, cudaMemcpyHostToDevice); }
    void leak() { float* lost; cudaMalloc(&lost, 4); }
    """)


def test_kernels_go_on_and_each_fault_is_listed_once_with_its_count(cuda):
    y, flag = torch.zeros(4), torch.zeros(1)
    with collect_faults() as faults:
        cuda.sloppy[1, 6](y, flag)
        cuda.wrong_way(y)
    found = [(fault.kind, fault.severity, fault.line, fault.count) for fault in faults]
    assert found == [
        ("race", "warning", 4, 5),
        ("out-of-bounds", "error", 3, 2),
        ("api", "error", 14, 1),
    ]
    assert (y.tolist(), flag.item()) == ([0, 1, 2, 3], 1)


def test_outside_the_block_a_released_warning_is_raised_but_never_a_leak(cuda):
    with pytest.raises(KernelFault, match="same value") as caught:
        cuda.sloppy[1, 2](torch.zeros(4), torch.zeros(1))
    assert caught.value.severity == "warning"
    cuda.leak()


def test_a_call_that_must_stop_is_listed_and_changes_nothing(cuda):
    with collect_faults() as outer, collect_faults() as inner:
        cuda.crashes[1, 1](y := torch.zeros(1), None)
        with pytest.raises(KernelFault, match=r"^limit"):
            cuda.crashes[2**20, 1024](y, None)
    assert [fault.kind for fault in inner] == ["null-pointer"] and outer == inner
    assert y.item() == 0


def test_a_waiver_covers_its_own_kind(cuda):
    cuda.waived[1, 2](torch.zeros(1))
    with pytest.raises(KernelFault, match=r"^race"):
        cuda.waives_another[1, 2](torch.zeros(1))


def test_memory_lasts_between_calls_until_it_is_freed(cuda):
    cuda.begin(True)
    for value in (2.0, 3.0):
        cuda.take(torch.tensor([value]))
    cuda.finish(y := torch.zeros(1))
    assert y.item() == 5
    with pytest.raises(KernelFault, match=r"reads total\[0\] after it was freed on line 13"):
        cuda.take(y)
    cuda.begin(False)
    with pytest.raises(KernelFault, match=r"^uninitialized .* reads total\[0\]"):
        cuda.take(y)
