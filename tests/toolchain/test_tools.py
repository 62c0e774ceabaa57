"""Missing, misplaced and unusual tools, and what the doctor says of them."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from opbook import BuildError, doctor, load_cpp
from opbook.__main__ import main
from opbook.ops import _native
from opbook.ops.directional_pool.passes import KERNELS
from opbook.toolchain import Recipe, recipe, tools
from opbook.toolchain.torch_load import torch_build_folder

pytestmark = pytest.mark.slow

SEVEN = "int seven() { return 7; }"


@pytest.fixture
def hide(tmp_path, monkeypatch):
    """Takes programs off PATH. Returns the environment's own folder of scripts, which is empty."""

    def without(*hidden):
        path, scripts = tmp_path / "path", tmp_path / "scripts"
        path.mkdir(), scripts.mkdir()
        for folder in filter(os.path.isdir, os.environ["PATH"].split(os.pathsep)):
            for program in Path(folder).iterdir():
                if program.name not in hidden and not (path / program.name).is_symlink():
                    (path / program.name).symlink_to(program.absolute())
        monkeypatch.setenv("PATH", str(path))
        real = tools.sysconfig.get_path
        monkeypatch.setattr(
            tools.sysconfig,
            "get_path",
            lambda name, *a, **k: str(scripts) if name == "scripts" else real(name, *a, **k),
        )
        return scripts

    return without


def test_a_missing_compiler_is_named_and_then_found(hide, monkeypatch, capsys):
    real = " ".join(tools.find_compiler().command)
    monkeypatch.delenv("CXX", raising=False)
    scripts = hide("c++", "g++", "clang++")
    with pytest.raises(BuildError, match=r"No C\+\+ compiler was found: .*install"):
        load_cpp(SEVEN, fast=True)
    assert main(["doctor"]) == 1
    assert "no   operators on the CPU" in capsys.readouterr().out

    (scripts / "g++").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    (scripts / "g++").chmod(0o755)
    assert load_cpp(SEVEN, fast=True).seven() == 7
    assert main(["doctor"]) == 0
    assert "yes  CUDA cells without a GPU" in capsys.readouterr().out


def test_ninja_is_found_in_an_environment_that_is_not_on_path(hide):
    real = tools.find_ninja()
    scripts = hide("ninja")
    with pytest.raises(BuildError, match="pip install ninja"):
        load_cpp(SEVEN, fast=True)
    (scripts / "ninja").symlink_to(real)
    assert shutil.which("ninja") is None
    assert load_cpp(SEVEN, fast=True).seven() == 7


def test_cxx_may_be_a_command_line_or_a_path_with_spaces(script, monkeypatch):
    real = " ".join(tools.find_compiler().command)
    spaced = script("my tools/c++", f'exec {real} -DVALUE=2 "$@"')
    for cxx, value in [(f"{real} -DVALUE=1", 1), (str(spaced), 2)]:
        monkeypatch.setenv("CXX", cxx)
        assert load_cpp("int f() { return VALUE; }").f() == value
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match="CXX names 'no-such-compiler'"):
        load_cpp(SEVEN, fast=True)


def test_loops_use_torchs_threads_with_a_compiler_that_has_no_openmp(script, monkeypatch):
    real = " ".join(tools.find_compiler().command)
    refusal = 'case "$*" in *-fopenmp*|*=native*) exit 1;; esac'
    monkeypatch.setenv("CXX", str(script("plain++", f'{refusal}\nexec {real} "$@"')))
    source = """
        #include <opbook/threads.h>
        #include <pthread.h>
        void who(int64_t* thread, int64_t n) {
          opbook::parallel_for(n, 1, [&](int64_t begin, int64_t end) {
            while (begin < end) thread[begin++] = (int64_t)pthread_self();
          });
        }
    """
    module, threads = load_cpp(source, [_native.HEADERS]), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            module.who(ids := torch.zeros(30, dtype=torch.int64), 30)
            assert len(ids.unique()) == count
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("gpus", "newest", "message"),
    [
        ([], 90, "sees no GPU: use CPU tensors"),
        ([90], None, "nvcc was not found .* install the CUDA toolkit"),
        ([120], 90, r"nvcc 11.8.89 cannot compile for this GPU \(sm_120\): install a newer"),
    ],
)
def test_what_cuda_lacks_is_named_and_the_cpu_still_works(
    gpus, newest, message, script, tmp_path, monkeypatch, capsys
):
    if newest:
        script("bin/nvcc", f"echo release 11.8, V11.8.89; echo compute_75; echo compute_{newest}")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "tools"))
    for module in (recipe, doctor):
        monkeypatch.setattr(module, "gpu_capabilities", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(BuildError, match=message):
        KERNELS.cuda([torch.float32]).built_for("cuda")
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "yes  CUDA cells without a GPU" in report and "no   operators on the GPU" in report


def refuses_to_launch(y):
    raise RuntimeError("the driver is too old")


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        (lambda y: y.add_(1), "yes  operators on the GPU"),
        (lambda y: None, "A kernel failed on GPU 0 (it gave a wrong answer)"),
        (refuses_to_launch, "A kernel failed on GPU 0 (the driver is too old)"),
    ],
)
def test_doctor_approves_a_gpu_only_if_a_kernel_runs_on_it(kernel, said, monkeypatch, capsys):
    zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda size, device: zeros(size))
    monkeypatch.setattr(doctor, "gpu_capabilities", lambda: [90])
    monkeypatch.setattr(doctor, "load_cuda", lambda _: SimpleNamespace(count={(1, 1): kernel}))
    for name in ("trial build", "simulator", "nvcc"):
        monkeypatch.setitem(doctor._CHECKS, name, str)
    doctor.run()
    report = capsys.readouterr().out
    assert said in report
    assert ("no   operators on the GPU" in report) == ("failed" in said)


@pytest.mark.parametrize("arguments", ["", " -DUNUSED"])
def test_cxx_is_the_host_compiler_of_every_nvcc_command(arguments, script, tmp_path, monkeypatch):
    real = " ".join(tools.find_compiler().command)
    body = f'case "$*" in *--who) echo mine;; *) exec {real} "$@";; esac'
    mine = script("my tools/mine++", body)
    monkeypatch.setenv("CXX", f"'{mine}'{arguments}")
    listing = "--version|--list-gpu-arch) echo V13.0 compute_90"
    script("bin/nvcc", f"case $1 in {listing};; -ccbin) $2 --who;; *) exit 1;; esac")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "tools"))
    plan = Recipe.for_source(tmp_path / "kernel.cu", capabilities=[90])
    assert plan.run_compiler("-E") == plan.resource_usage() == "mine\n"
    plan.check_syntax(), plan.key()
    with torch_build_folder():  # `load` reads nvcc's host compiler from CC
        assert subprocess.check_output([os.environ["CC"], "--who"]) == b"mine\n"
