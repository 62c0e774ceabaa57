"""`opbook doctor`: what was found, what will work, and how to mend the rest."""

import importlib.metadata
import importlib.util
import platform
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch

from opbook.loading import load_cpp, load_cuda
from opbook.sim import KernelFault
from opbook.toolchain import BuildError
from opbook.toolchain.cache import cache_root
from opbook.toolchain.recipe import gpu_capabilities
from opbook.toolchain.tools import find_compiler, find_ninja, find_nvcc

_COURSE_PACKAGES = ("jupyterlab", "nbval", "matplotlib", "ipywidgets", "cloudpickle")
_COUNT = "__global__ void count(float* y) { *y += 1; }"


def _torch() -> str:
    if torch.__version__ < "2.11.0a0":
        raise BuildError(f"{torch.__version__} is too old: run `pip install 'torch>=2.11'`.")
    threads = torch.get_num_threads()
    return f"{torch.__version__} on Python {platform.python_version()}, {threads} threads"


def _compiler() -> str:
    compiler = find_compiler()
    return f"{compiler.version} ({' '.join(compiler.command)})"


def _trial_build() -> str:
    if load_cpp("int answer(int n) { return 6 * n; }", fast=True).answer(7) != 42:
        raise BuildError("A trial function gave a wrong answer: set CXX to another compiler.")
    return "a C++ function was built, loaded and called"


def _simulator() -> str:
    kernel = load_cuda(_COUNT).count
    kernel[1, 1](y := torch.zeros(1))
    try:
        kernel[1, 2](y)
    except KernelFault as fault:
        if (fault.kind, fault.line, y.item()) == ("race", 1, 1):
            return "a CUDA kernel ran, and a race planted in it was found"
    raise BuildError("It missed a race that was planted for it: set CXX to another compiler.")


def _python_headers() -> str:
    header = Path(sysconfig.get_path("include")) / "Python.h"
    if not header.is_file():
        raise BuildError(
            "Python.h was not found: install it (on Debian and Ubuntu: "
            "`sudo apt install python3-dev`)."
        )
    return str(header)


def _course_packages() -> str:
    if missing := [name for name in _COURSE_PACKAGES if not importlib.util.find_spec(name)]:
        raise BuildError(f"Run `pip install {' '.join(missing)}`.")
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _COURSE_PACKAGES)


def _launch_on_each_gpu(add_one: Callable[[torch.Tensor], object], cure: str) -> None:
    for index in range(len(gpu_capabilities())):
        try:
            add_one(y := torch.zeros(1, device=f"cuda:{index}"))
            if y.item() != 1:
                raise RuntimeError("it gave a wrong answer")
        except BuildError:
            raise
        except (RuntimeError, AssertionError) as error:  # torch raises both
            reason = str(error).strip().partition("\n")[0]
            raise BuildError(f"A kernel failed on GPU {index} ({reason}). {cure}") from None


def _gpu() -> str:
    if not gpu_capabilities():
        raise BuildError(
            "torch sees none. The course does not need one. To use an NVIDIA GPU, install "
            + ("its driver." if torch.version.cuda else "a CUDA build of torch.")
        )
    _launch_on_each_gpu(
        lambda y: y.add_(1), "Update its driver, or install a build of torch that supports it."
    )
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))


def _nvcc() -> str:
    nvcc = find_nvcc()
    nvcc.flags_for(gpu_capabilities())
    return f"{nvcc.version} ({nvcc.path})"


def _trial_launch() -> str:
    cure = "Update its driver, or point CUDA_HOME at a toolkit that the driver supports."
    _launch_on_each_gpu(load_cuda(_COUNT).count[1, 1], cure)
    return "a CUDA kernel was built by nvcc, and ran on each GPU"


_CHECKS: dict[str, Callable[[], object]] = {
    "torch": _torch,
    "compiler": _compiler,
    "ninja": find_ninja,
    "build cache": cache_root,
    "trial build": _trial_build,
    "simulator": _simulator,
    "Python headers": _python_headers,
    "course packages": _course_packages,
    "GPU": _gpu,
    "nvcc": _nvcc,
    "trial launch": _trial_launch,
}
_BUILDING = ("torch", "compiler", "ninja", "build cache")
_NEEDS = {
    "trial build": _BUILDING,
    "simulator": _BUILDING,
    "trial launch": ("simulator", "GPU", "nvcc"),
}
_USES = {
    "operators on the CPU, and fast C++ cells": ("trial build",),
    "CUDA cells without a GPU, and checked C++ cells": ("simulator",),
    "the notebooks": ("simulator", "course packages"),
    "torch.compile": ("trial build", "Python headers"),
    "operators on the GPU": ("trial build", "GPU", "nvcc", "trial launch"),
}


def run() -> bool:
    """Print the report, and return whether C++ can be built."""
    found: set[str] = set()
    print("Found")
    for name, check in _CHECKS.items():
        try:
            if missing := [need for need in _NEEDS.get(name, ()) if need not in found]:
                raise BuildError(f"Not tried: see {', '.join(missing)}.")
            print(f"  ok  {name:<16} {check()}")
            found.add(name)
        except BuildError as error:
            print(f"  --  {name:<16} {error}")
    print("\nWhat will work")
    for use, needs in _USES.items():
        missing = [name for name in needs if name not in found]
        print(f"  no   {use} (see {', '.join(missing)})" if missing else f"  yes  {use}")
    return "trial build" in found
