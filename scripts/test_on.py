"""Runs the tests as on another machine: `make test-on-NAME`. Further arguments go to pytest."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
OPERATORS = ["tests/ops", "tests/nn", "tests/compat"]
# These start a compiler or a Python of their own, and say nothing more about the kernels.
NOT_ABOUT_KERNELS = "compile or opcheck or ranks or import or inductor"
KERNELS = [*OPERATORS, "-k", f"not (sim or {NOT_ABOUT_KERNELS})"]
PACKAGES = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "cloudpickle",
    "expecttest",
    "numpy",
    "matplotlib",
    "ipywidgets",
    "nbformat",
]


class Machine(NamedTuple):
    environment: dict[str, str]
    tests: list[str] = KERNELS
    python: tuple[str, ...] = (sys.executable,)
    #: Whether to test torch's simulated device too, which needs a process of its own.
    tests_device: bool = False


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def need(*programs: str, hint: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"This needs {' and '.join(missing)}: {hint}.")


def without_openmp(scratch: Path) -> Machine:
    (scratch / "omp.h").write_text("#error this compiler has no OpenMP\n")
    compiler = scratch / "c++"
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec c++ -I{scratch} "$@"\n'
    )
    compiler.chmod(0o700)
    return Machine({"CXX": str(compiler)})


def with_sanitizers(_: Path) -> Machine:
    # Python is not built with them, so their runtime must be loaded first.
    runtimes = [run("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    return Machine(
        {
            "CXX": "g++ -fsanitize=address,undefined -fno-sanitize-recover=all",
            # On the instrumented kernels, gcc's points-to analysis would take many minutes.
            "OPBOOK_CXXFLAGS": "-O1 -g1 -fno-tree-pta",
            "LD_PRELOAD": " ".join(runtimes),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        },
        [*KERNELS, "--capture=sys"],  # or a report would die with its process
    )


def with_torch(requirement: str, python: str) -> Callable[[Path], Machine]:
    def prepare(scratch: Path) -> Machine:
        base = os.environ.get("OTHER_PYTHON", python)
        need(base, hint="install it, or name another in OTHER_PYTHON")
        run(base, "-m", "venv", scratch)
        run(scratch / "bin/python", "-m", "pip", "install", requirement, "ninja", *PACKAGES)
        tests = [*OPERATORS, "tests/loading", "tests/sim", "tests/verification"]
        return Machine({}, tests, (str(scratch / "bin/python"),), tests_device=True)

    return prepare


def on_arm(scratch: Path) -> Machine:
    """An Arm Python under qemu. The compiler and ninja that it starts are this machine's own."""
    need(
        "qemu-aarch64", "aarch64-linux-gnu-g++", hint="apt install qemu-user g++-aarch64-linux-gnu"
    )
    need("micromamba", hint="it fetches a Python for Arm from conda-forge")
    prefix = scratch / "python"
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        prefix,
        "--platform=linux-aarch64",
        "-c",
        "conda-forge",
        "python=3.11",
    )
    wheels = [f"--platform=manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "_2_17", "2014")]
    target = [
        "--target",
        str(prefix / "lib/python3.11/site-packages"),
        "--python-version=3.11",
        "--only-binary=:all:",
    ]
    install = [sys.executable, "-m", "pip", "install", "--upgrade", *wheels, *target]
    # It is the last release for Arm on PyPI that does not bring several GB of CUDA along.
    run(*install, "--no-deps", "torch==2.10.0")
    run(*install, "sympy", "networkx", "jinja2", "fsspec", "filelock", "setuptools", *PACKAGES)
    environment = {
        "CXX": "aarch64-linux-gnu-g++",
        "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    # Emulation is slow, and cannot start another Python.
    left_out = f"{NOT_ABOUT_KERNELS} or verify or gradcheck or 32_bits or callers or process"
    tests = [
        *OPERATORS,
        "tests/sim/test_language.py",
        "tests/sim/test_planted.py",
        "tests/sim/test_trace.py",
    ]
    # qemu keeps a record of every page, even of the terabytes that the simulator only reserves.
    python = (
        "prlimit",
        f"--as={2**38}",
        "qemu-aarch64",
        "-cpu",
        "neoverse-n1",
        str(prefix / "bin/python3.11"),
    )
    return Machine(environment, [*tests, "-n0", "-k", f"not ({left_out})"], python)


MACHINES: dict[str, Callable[[Path], Machine]] = {
    "clang": lambda _: Machine({"CXX": "clang++"}),
    "no-openmp": without_openmp,
    "avx2": lambda _: Machine({"OPBOOK_CXXFLAGS": "-march=haswell"}),
    "sse2": lambda _: Machine({"OPBOOK_CXXFLAGS": "-march=x86-64"}),
    "one-thread": lambda _: Machine({}, [*KERNELS, "--threads=1"]),
    "many-threads": lambda _: Machine({}, [*KERNELS, f"--threads={2 * (os.cpu_count() or 1) + 3}"]),
    "sanitizers": with_sanitizers,
    "huge-tensors": lambda _: Machine({}, ["tests/ops", "--huge", "-n0"]),
    "oldest-torch": with_torch("torch==2.11.0", "python3.13"),
    "newest-torch": with_torch("torch", "python3"),
    "aarch64": on_arm,
}

if __name__ == "__main__":
    name, *extra = sys.argv[1:] or [""]
    if name not in MACHINES:
        sys.exit(f"Name one of: {', '.join(MACHINES)}.")
    with tempfile.TemporaryDirectory() as folder:
        machine = MACHINES[name](Path(folder))
        versions = "import sys, torch; print(sys.version.split()[0], torch.__version__)"
        environment = (
            os.environ
            | {"OMP_WAIT_POLICY": "passive", "PYTHONPATH": str(ROOT / "lib")}
            | machine.environment
        )
        subprocess.run([*machine.python, "-c", versions], env=environment, check=True)
        command = [
            *machine.python,
            "-m",
            "pytest",
            "-n2",
            "--dist=loadfile",
            *machine.tests,
            *extra,
        ]
        status = subprocess.run(command, cwd=ROOT, env=environment).returncode
        if machine.tests_device:
            command = [*machine.python, "-m", "opbook", "run", "--gpus", "2", *machine.python]
            command += ["-m", "pytest", "--gpu", "tests/device"]
            status |= subprocess.run(command, cwd=ROOT, env=environment).returncode
        sys.exit(status)
