"""A figure held against its target, and what it takes to measure limits and memory."""

import ctypes
import json
import math
import os
import platform
import resource
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.testing import assert_close

from opbook._timing import median_times
from opbook.device import is_simulated

_TINY = (2, 4, 6, 8)


@dataclass(frozen=True)
class Result:
    """`at_most` or `at_least` is the target. Only a figure past the floor fails the benchmark."""

    what: str
    value: float
    unit: str
    at_most: float = math.inf
    at_least: float = -math.inf
    detail: str = ""
    #: The median seconds of each contender.
    times: Mapping[str, float] = field(default_factory=dict)
    #: How many times worse than the target the floor is. It leaves room for noise, and other CPUs.
    slack: float = 2

    @property
    def is_met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    @property
    def floor(self) -> float:
        return self.at_most * self.slack if self.at_most < math.inf else self.at_least / self.slack

    @property
    def clears_the_floor(self) -> bool:
        if self.at_most < math.inf:
            return self.value <= self.floor
        return self.at_least == -math.inf or self.value >= self.floor

    def __str__(self) -> str:
        target = ""
        if self.at_most < math.inf:
            target = f"target <= {self.at_most:g}, floor {self.floor:.3g}"
        elif self.at_least > -math.inf:
            target = f"target >= {self.at_least:g}, floor {self.floor:.3g}"
        verdict = "" if self.clears_the_floor else "FAILED "
        figure = "" if math.isnan(self.value) else f"{self.value:7.2f} {self.unit}"
        times = ", ".join(f"{name} {1000 * seconds:.2f}" for name, seconds in self.times.items())
        detail = self.detail or (times and f"{times} ms")
        return f"{self.what:<52}{figure:<30}{target:<27}{verdict}{detail}".rstrip()


def is_rehearsal(device: torch.device) -> bool:
    """Whether the GPU is the simulator's. The benchmark then only shows that it runs."""
    return device.type == "cuda" and is_simulated()


def sized(shape: Sequence[int], device: torch.device) -> tuple[int, ...]:
    """Return the shape, or a tiny one for a rehearsal."""
    return tuple(map(min, shape, _TINY[-len(shape) :])) if is_rehearsal(device) else tuple(shape)


def timed(
    functions: Mapping[str, Callable[[], object]], device: torch.device, rounds: int
) -> dict[str, float]:
    if is_rehearsal(device):
        return median_times(functions, device, rounds=1, queued_bytes=1)
    return median_times(functions, device, rounds)


def steady_the_allocator() -> None:
    """Have glibc keep all freed memory, as a GPU's allocator does.

    Otherwise it returns some of it, and a case's page faults depend on the cases before it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def in_new_process(code: str, **environment: str) -> str:
    """Return what `code` prints."""
    # The working folder makes the child import this same opbook, installed or not.
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise RuntimeError(f"A timed process failed:\n{done.stderr}")
    return done.stdout


def megabytes_in_new_process(function: Callable[..., None], *arguments: object) -> list[float]:
    """Return the JSON that a module's function prints there."""
    code = f"from {function.__module__} import {function.__name__} as f; f(*{arguments!r})"
    # glibc would keep freed tensors, in a pattern that changes from run to run.
    peaks: list[float] = json.loads(in_new_process(code, MALLOC_MMAP_THRESHOLD_="65536"))
    return peaks


def peak_megabytes(device: torch.device | None = None) -> float:
    """Return the most memory that this process has held."""
    if device is not None and device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux that figure starts at the parent process's.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def assert_agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float = 1e-4) -> None:
    for got, expected in zip(ours, theirs, strict=True):
        # Long sums differ by their order, so the tolerance follows the largest value.
        assert_close(got, expected, rtol=0, atol=tolerance * expected.detach().abs().max().item())


def mover(bytes_read: int, outputs: Sequence[Tensor]) -> Callable[[], object]:
    """Return a case's limit: PyTorch's simplest operators, making such outputs from so many bytes.

    The outputs are new each time, as an operator's are, so they cost as much to allocate.
    """
    steps: list[Callable[[], Tensor]] = []
    bytes_written = sum(output.nbytes for output in outputs)
    for output in sorted(outputs, key=lambda tensor: -tensor.nbytes):
        count = max(round(bytes_read / bytes_written), 0)
        bytes_read -= count * output.nbytes
        bytes_written -= output.nbytes
        rows = output.new_ones(count, output.numel())
        simplest = (partial(rows.new_ones, output.numel()), torch.neg, torch.add)
        steps.append(partial(simplest[count], *rows) if count < 3 else partial(rows.sum, 0))
    return lambda: [step() for step in steps]


def multiplier(products: int, device: torch.device) -> Callable[[], object]:
    """Return the other limit: a matrix product with this many multiply-adds."""
    a, b, c = torch.ones(3, *[round(products ** (1 / 3))] * 2, device=device)
    return partial(torch.mm, a, b, out=c)
