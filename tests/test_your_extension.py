"""What docs/your-extension.md promises of an extension with a bug. The page runs a sound one."""

import shutil

import pytest
import torch

import opbook
from tests.helpers import ROOT, run_python
from tests.programs.running import opbook_run


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples" / "row_dot", tmp_path / "row_dot")


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def line_of(path, text):
    return path.read_text(encoding="utf-8").partition(text)[0].count("\n") + 1


@pytest.mark.full
def test_verify_catches_a_binding_that_ignores_strides(example):
    edit(example / "binding.cpp", "b.contiguous()", "b")
    # In a new process, because one process can register the operator only once.
    code = """
    import torch, opbook, row_dot
    from opbook.course import torch_build_folder

    with torch_build_folder() as folder:
        operator = row_dot.build(folder)
    try:
        opbook.verify(operator, lambda a, b: (a * b).sum(1), ["N C"] * 2, dtypes=[torch.float32])
    except opbook.VerificationError as error:
        print(error.kind, error.conditions)
    """
    said = run_python(code, cwd=example.parent)
    assert said.startswith("values") and "`b` is not contiguous" in said


@pytest.mark.full
def test_its_own_test_passes_under_opbook_run_and_fails_without_a_barrier(example):
    script = shutil.copy(ROOT / "examples" / "test_row_dot.py", example.parent)
    assert opbook_run(example.parent, script)[::2] == (0, [])
    edit(source := example / "kernels.cu", "__syncthreads();", "")
    ran = opbook_run(example.parent, script)
    [fault] = ran.faults
    assert (ran.status, fault["kind"], fault["file"]) == (1, "race", "kernels.cu")
    assert fault["line"] == line_of(source, "] = sum;")
    # The README shows this very fault.
    shown = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert fault["message"].partition("\n")[0] in shown


def test_load_cuda_takes_its_kernel_file_with_an_include_folder(example):
    kernels = opbook.load_cuda(example / "kernels.cu", include_dirs=[example / "include"])
    kernels.launch_row_dot(torch.ones(2, 3), torch.ones(2, 3), y := torch.empty(2), 2, 3, None)
    assert y.tolist() == [3, 3]


MIXED = """#ifndef KERNELS_ONLY
#include <ATen/core/Tensor.h>
#endif
namespace {
template <class T>
__global__ void fill(T* y) { y[threadIdx.x] = 1; }
}
#ifndef KERNELS_ONLY
void fill_cuda(at::Tensor y) { fill<<<1, y.numel()>>>(y.data_ptr<float>()); }
#endif
"""


def test_a_file_with_guarded_launchers_is_simulated_and_a_fault_quotes_it(tmp_path):
    (tmp_path / "mixed.cu").write_text(MIXED)
    with pytest.raises(opbook.BuildError, match="lacks PyTorch's C"):
        opbook.load_cuda(tmp_path / "mixed.cu")
    text = '#define KERNELS_ONLY\n#include "mixed.cu"\nvoid run(float* y) { fill<<<1, 4>>>(y); }'
    with pytest.raises(opbook.KernelFault, match=r"mixed.cu:6 \| __global__ void fill"):
        opbook.load_cuda(text, include_dirs=[tmp_path]).run(torch.empty(3))
