"""CUDA's runtime API and language, in a program that checks itself."""

import re
import subprocess

import pytest

from opbook.sim.compiler.pipeline import HEADERS
from opbook.toolchain.tools import find_compiler, run_tool
from tests.programs.running import HERE, build, run

TIMES = "opbook: times are the simulator's own, and say nothing about a GPU's.\n"
LAST_WORDS = "cudaErrorNotReady: device not ready\n"


@pytest.mark.parametrize("is_fast", [False, True])
def test_the_runtime_does_what_the_guide_says(is_fast, tmp_path):
    program = build(HERE / "runtime.cu", tmp_path, is_fast=is_fast)
    assert run(program, is_fast=is_fast) == (0, TIMES + LAST_WORDS, [])


@pytest.mark.gpu
@pytest.mark.hardware
def test_a_gpu_does_so_too(real_nvcc, tmp_path):
    options = ["-std=c++17", "-arch=native", "--extended-lambda", "-o", tmp_path / "runtime"]
    run_tool([real_nvcc.path, HERE / "runtime.cu", *options])
    assert subprocess.check_output(tmp_path / "runtime", text=True) == LAST_WORDS


def test_every_constant_has_nvidias_number(real_nvcc, tmp_path):
    def named_in(*files):
        return set(re.findall(r"\bcuda[A-Z]\w+", "".join(file.read_text() for file in files)))

    ours = "".join(
        (HEADERS / f"opbook/sim/{name}.h").read_text() for name in ("errors", "devices", "types")
    )
    constants = re.findall(r"(?:[RW]\(|#define |^  )(cuda\w+)(?:,| =| \d| \(-)", ours, re.M)
    # Later toolkits drop old names.
    real_headers = real_nvcc.home / "include"
    names = sorted(set(constants) & named_in(real_headers / "driver_types.h"))
    assert len(names) > 150
    prints = "".join(f'printf("{name} %d\\n", int({name}));' for name in names)
    (tmp_path / "all.cpp").write_text(
        f"#include <cstdio>\n#include <driver_types.h>\nint main() {{ {prints} }}"
    )

    def numbers(headers):
        command = [*find_compiler().command, "-std=c++17", "-w", "-isystem", headers, "all.cpp"]
        run_tool(command, cwd=tmp_path)
        return run_tool([tmp_path / "a.out"]).splitlines()

    assert numbers(HEADERS) == numbers(real_headers)
