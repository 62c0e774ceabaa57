"""torch's simulated device: its start, its cost for each operator, and an extension's builds.

Nothing undoes `simulate_gpu`, so all of it is timed in new processes. These are the simulator's
times against the CPU's, and say nothing about a GPU.
"""

import copy
import json
import os
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import nn

from opbook._timing import median_times
from opbook.bench.measure import Result, in_new_process
from opbook.device import simulate_gpu
from opbook.toolchain import BuildError
from opbook.toolchain.recipe import TORCH_HEADERS
from opbook.toolchain.tools import find_compiler, find_nvcc, run_tool

_CALLS = 200
_DECLARATION = "torch::Tensor add(torch::Tensor x)"
_KERNEL = """
__global__ void add_kernel(float* x) { x[threadIdx.x] += %d; }
torch::Tensor add(torch::Tensor x) {
  add_kernel<<<1, x.numel()>>>(x.data_ptr<float>());
  return x;
}
"""
_OPERATORS: dict[str, Callable[[torch.Tensor], object]] = {
    "x + x": lambda x: x + x,
    "x.mul_(1)": lambda x: x.mul_(1),
    "x.sum(1)": lambda x: x.sum(1),
    "x @ x": lambda x: x @ x,
    "x.softmax(1)": lambda x: x.softmax(1),
    "x.clone()": lambda x: x.clone(),
    "torch.cat([x, x])": lambda x: torch.cat([x, x]),
    "torch.randn_like(x)": torch.randn_like,
}
_NETWORKS: dict[str, tuple[Callable[[], list[nn.Module]], tuple[int, ...]]] = {
    "a perceptron": (lambda: [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)], (64, 784)),
    "a convolutional net": (
        lambda: [
            *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(800, 10)),
        ],
        (32, 3, 16, 16),
    ),
}


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _start() -> float:
    return _seconds(lambda: (simulate_gpu(), torch.ones(1).cuda()))  # type: ignore[func-returns-value]


def _training_step(model: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters())
    labels = x.new_zeros(len(x), dtype=torch.long)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def _against_the_cpu() -> dict[str, dict[str, float]]:
    def repeat(call: Callable[[torch.Tensor], object], x: torch.Tensor) -> None:
        for _ in range(_CALLS):
            call(x)

    simulate_gpu()
    sides, cases = ("cpu", "cuda"), {}
    for name, call in _OPERATORS.items():
        cases[name] = {
            side: partial(repeat, call, torch.rand(32, 32, device=side)) for side in sides
        }
    steps = {}
    for name, (make, shape) in _NETWORKS.items():
        model, x = nn.Sequential(*make()), torch.randn(shape)
        steps[name] = {s: _training_step(copy.deepcopy(model).to(s), x.to(s)) for s in sides}
    return {
        name: median_times(pair, torch.device("cpu"), 41) for name, pair in (cases | steps).items()
    }


def _builds() -> list[float]:
    simulate_gpu()
    from torch.utils.cpp_extension import load_inline

    def build(step: int) -> None:
        module = load_inline("add", f"{_DECLARATION};", _KERNEL % step, functions=["add"])
        assert module.add(torch.zeros(1).cuda()).item() == step

    return [_seconds(partial(build, step)) for step in (1, 2)]


def _compile_with_nvcc(folder: Path) -> float:
    """The two files that `load_inline` has left in `folder`, side by side, and not linked."""
    folders = [
        TORCH_HEADERS,
        TORCH_HEADERS / "torch/csrc/api/include",
        sysconfig.get_path("include"),
    ]
    flags = ["-std=c++20", "-DTORCH_EXTENSION_NAME=add", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    flags += [part for each in folders for part in ("-isystem", str(each))]
    nvcc = [str(find_nvcc().path), "--expt-relaxed-constexpr", "-arch=sm_75", "cuda.cu"]
    commands = [
        [*c, *flags, "-c", "-o", os.devnull] for c in (nvcc, [*find_compiler().command, "main.cpp"])
    ]
    with ThreadPoolExecutor() as pool:
        return _seconds(lambda: list(pool.map(partial(run_tool, cwd=folder), commands)))


def run(_: torch.device) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as cache:

        def apart(function: Callable[[], object]) -> str:
            name, threads = function.__name__, torch.get_num_threads()
            code = f"from {__name__} import {name}, json, torch; torch.set_num_threads({threads})"
            return in_new_process(
                f"{code}; print(json.dumps({name}()))", TORCH_EXTENSIONS_DIR=cache
            )

        yield Result("first start, with the simulator's build", float(apart(_start)), "s", 30)
        yield Result("a later start", float(apart(_start)), "s", 1)
        for name, times in json.loads(apart(_against_the_cpu)).items():
            on_cpu, simulated = times["cpu"], times["cuda"]
            if name in _OPERATORS:
                yield Result(
                    f"{name}, beyond the CPU's time", (simulated - on_cpu) / _CALLS * 1e6, "µs", 15
                )
            else:
                detail = f"{1000 * on_cpu:.2f} ms on the CPU"
                yield Result(
                    f"a training step of {name}",
                    simulated / on_cpu,
                    "× the CPU",
                    1.5,
                    detail=detail,
                )
        first, second = json.loads(apart(_builds))
        yield Result("first build of an extension", first, "s")
        yield Result("its next, after an edit to the kernel", second, "s", 10)
        try:
            real = _compile_with_nvcc(next(Path(cache).glob("simulated*/add")))
        except BuildError as error:
            print(f"The first build is not held to nvcc's: {error}")
        else:
            yield Result("that first build", first / real, "× nvcc's", 1, detail=f"{real:.0f} s")
