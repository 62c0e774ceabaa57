"""What makes an extension's build quick, and keeps it apart from a real one."""

import os
import time
from pathlib import Path

import pytest

from opbook.device import compiling, precompiled
from opbook.sim import nvcc
from opbook.sim.compiler.pipeline import Compilation
from opbook.sim.nvcc_options import parse
from opbook.toolchain import BuildError
from opbook.toolchain.recipe import TORCH_HEADERS
from tests.helpers import run_python
from tests.programs.running import opbook_run


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("#include <torch/types.h>\n#include <cuda.h>\n#include <torch/extension.h>", "extension"),
        ('\ufeff/* a\n b */\r\n// #include <torch/all.h>\r\n#include "own.h"\r\nint x;', "types"),
        ("#define AT_NO_THIS\n#include <torch/types.h>", None),
        ("#if 0\n#include <torch/types.h>\n#endif", None),
        ('#include "unknown.h"\n#include <torch/types.h>', None),
    ],
)
def test_a_header_is_precompiled_only_if_nothing_before_it_could_change_it(text, header, tmp_path):
    (tmp_path / "own.h").write_text("#ifndef OWN\n#define OWN\n#include <torch/types.h>\n#endif")
    (source := tmp_path / "kernel.cu").write_text(text, encoding="utf-8")
    assert precompiled.heavy_header(source) == (header and f"torch/{header}.h")


def test_old_headers_and_those_past_the_size_are_cleared_out(tmp_path, monkeypatch):
    def left_of(**days):
        for name, age in days.items():
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "prelude.h.gch").write_bytes(bytes(10))
            os.utime(tmp_path / name, (time.time() - age * 24 * 3600,) * 2)
        precompiled._clear_out(tmp_path)
        return sorted(path.name for path in tmp_path.iterdir())

    assert left_of(a=3, b=1, c=40, d=2) == ["a", "b", "d"]
    monkeypatch.setattr(precompiled, "MAX_BYTES", 25)
    assert left_of() == ["b", "d"]
    monkeypatch.setattr(precompiled, "MAX_BYTES", 5)
    assert left_of() == ["b"]


BINDING = """#include "own.h"
#define PYBIND11_MODULE(name, m) extern "C" int JOIN(PyInit_, name)()
#define JOIN(a, b) a##b
"""


def test_a_binding_is_compiled_again_unless_only_its_modules_name_changed(tmp_path, monkeypatch):
    def is_compiled(name):
        line = f"-MMD -MF b.d -DTORCH_EXTENSION_NAME={name} -I{TORCH_HEADERS} -c b.cpp -o b.o"
        compiling.adapt(options := parse(line.split()))
        compiled.clear()
        nvcc.build(options, False)
        assert f"PyInit_{name}\0".encode() in Path("b.o").read_bytes()
        assert "own.h" in Path("b.d").read_text()
        Path("b.d").unlink()  # as ninja does
        return bool(compiled)

    compiled, own = [], Compilation.to_assembly
    monkeypatch.setattr(Compilation, "to_assembly", lambda *a: compiled.append(a) or own(*a))
    monkeypatch.chdir(tmp_path)
    Path("b.cpp").write_text(BINDING + "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { return kOne; }")
    Path("own.h").write_text("const int kOne = 1;")
    assert [is_compiled(name) for name in ("m", "m_v1", "m_v2")] == [True, False, False]
    Path("own.h").write_text("const int kOne = 1; namespace TORCH_EXTENSION_NAME {}")
    assert [is_compiled(name) for name in ("m_v3", "m_v4")] == [True, True]


@pytest.mark.parametrize(
    ("code", "tried"),
    [
        ("int x;", ["kernels"]),
        ("PYBIND11_MODULE(a, m) {}", ["binding"]),
        ("torch::nn::Linear x;", ["torch's"]),
        ("using namespace torch; nn::Linear x;", ["kernels", "torch's"]),
    ],
)
def test_a_lean_header_comes_first_and_torchs_own_has_the_last_word(
    code, tried, tmp_path, monkeypatch
):
    def to_assembly(compilation, *_):
        first = Path(compilation.preprocessor_flags[1])
        headers.append(first.name if first.parent.name == "lean" else "torch's")
        if "nn::" in code and headers[-1] != "torch's":
            raise BuildError("error: 'nn' has not been declared")
        return ""

    headers = []
    monkeypatch.setattr(Compilation, "to_assembly", to_assembly)
    monkeypatch.setattr(precompiled, "with_prelude", lambda compilation, _: compilation)
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(f"#include <torch/extension.h>\n{code}")
    compiling.adapt(options := parse(f"-I{TORCH_HEADERS} -c k.cu".split()))
    nvcc.build(options, False)
    assert headers == tried


STABLE = """#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

__global__ void count(float* total) { *total += 1; }

void run(torch::stable::Tensor total, int64_t threads) {
  void* stream;
  aoti_torch_get_current_cuda_stream(total.get_device_index(), &stream);
  count<<<1, threads, 0, (cudaStream_t)stream>>>((float*)total.data_ptr());
}
STABLE_TORCH_LIBRARY(stable, m) { m.def("count(Tensor(a!) total, int threads) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(stable, CUDA, m) { m.impl("count", TORCH_BOX(&run)); }
"""
SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("stable", ["stable.cu"], extra_compile_args={"nvcc": ["-DUSE_CUDA"]})
builder = BuildExtension.with_options(no_python_abi_suffix=True)
setup(name="stable", ext_modules=[extension], cmdclass={"build_ext": builder},
      script_args=["build_ext", "--inplace"])

import sys, torch
torch.ops.load_library("stable.so")
with torch.cuda.stream(torch.cuda.Stream()):
    try:
        torch.ops.stable.count(torch.zeros(1).cuda(), 32)
    except RuntimeError:
        if "--catch" not in sys.argv:
            raise
"""


@pytest.mark.full
def test_setup_py_with_the_stable_abi_under_opbook_run(tmp_path):
    (tmp_path / "stable.cu").write_text(STABLE)
    (tmp_path / "setup.py").write_text(SETUP)
    assert opbook_run(tmp_path, "--fast", "setup.py")[::2] == (0, [])
    # No later build, real or simulated, takes that library for its own.
    assert (tmp_path / "stable.so").stat().st_mtime < (tmp_path / "stable.cu").stat().st_mtime
    for arguments, status in ((["setup.py"], 1), (["setup.py", "--catch"], 0)):
        ran = opbook_run(tmp_path, *arguments)
        assert ran.status == status and ran.output.count("simulated.") == 1, ran.output
        assert [(f["kind"], f["file"], f["line"]) for f in ran.faults] == [("race", "stable.cu", 5)]


@pytest.mark.full
def test_load_builds_in_folders_that_no_real_build_uses():
    code = """
    import opbook
    from torch.utils import cpp_extension

    print(cpp_extension._get_build_directory("same", False))
    for fast in (False, True):
        opbook.simulate_gpu(fast=fast)
        print(cpp_extension._get_build_directory("same", False))
    """
    assert len(set(run_python(code).splitlines())) == 3
