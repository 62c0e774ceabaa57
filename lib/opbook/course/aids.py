"""Small helpers for lessons. What they show is in a form that nbval can compare."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import opbook.ops
from opbook._notebook import running_kernel
from opbook._timing import median_times
from opbook.device import is_simulated
from opbook.sim import KernelFault, profile, trace
from opbook.sim.profiling import KernelProfile
from opbook.sim.tracing import Launch
from opbook.toolchain import BuildError
from opbook.toolchain.tools import find_nvcc


@dataclass(frozen=True, repr=False)
class Listing:
    code: str
    language: str

    def __repr__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f"```{self.language}\n{self.code}\n```"


def show_source(what: Callable[..., Any] | Path | str, containing: str = "") -> Listing:
    """List a Python function, the file at a `Path`, or an operator's, such as `ncrelu/cuda.cu`.

    `containing` picks the top-level definition, with its comment, whose heading holds that text.
    """
    if not isinstance(what, str | Path):
        return Listing(inspect.getsource(what).rstrip(), "python")
    path = what if isinstance(what, Path) else Path(opbook.ops.__file__).parent / what
    text = path.read_text(encoding="utf-8")
    # A definition starts after a blank line, at the left margin.
    for part in re.split(r"\n\n(?=\S)", text) if containing else [text]:
        if any(
            containing in line for line in part.splitlines() if not line.startswith((" ", "//"))
        ):
            return Listing(part.rstrip(), "python" if path.suffix == ".py" else "cpp")
    raise ValueError(f"{what} defines nothing with {containing!r} in its heading")


Contenders = Mapping[str, Callable[[], object]]


def _times(functions: Contenders, device: str, rounds: int) -> str:
    width, digits = max(map(len, functions)), 3 if device == "cuda" else 2
    times = median_times(functions, torch.device(device), rounds)
    return "\n".join(f"{name:<{width}} {1000 * s:9.{digits}f} ms" for name, s in times.items())


def time_each(functions: Contenders, rounds: int = 5) -> None:
    """Print each function's median time. They take turns, so a busy moment favours none."""
    print(_times(functions, "cpu", rounds))


def _times_on_gpu(make: Callable[[], Contenders], rounds: int) -> str:
    try:
        try:
            return f"On one {torch.cuda.get_device_name()}:\n{_times(make(), 'cuda', rounds)}"
        except Exception:
            find_nvcc()  # if it is missing, that is the first thing to mend
            raise
    except BuildError as error:
        return f"There is a GPU, but these are not timed. {error}"
    except torch.OutOfMemoryError:
        return "There is a GPU, but it has too little free memory to time these."


def time_on_gpu(make: Callable[[], Contenders], rounds: int = 7) -> None:
    """Show the median time of each function that `make` returns, or what that would need."""
    ipython, absent = running_kernel(), "These are timed only where there is a GPU."
    # The times arrive as an update, which nbval does not compare: a lesson passes either way.
    handle = ipython and ipython.display.display({"text/plain": absent}, raw=True, display_id=True)
    text = (
        _times_on_gpu(make, rounds) if torch.cuda.is_available() and not is_simulated() else absent
    )
    handle.update({"text/plain": text}, raw=True) if handle else print(text)


def traced(launch: Callable[..., object], *arguments: object) -> Launch:
    """Make one simulated launch, such as `kernel[grid, block]`, and return its record."""
    with trace() as opened:
        launch(*arguments)
    if len(opened.launches) != 1:
        raise ValueError(f"expected one simulated launch, but there were {len(opened.launches)}")
    return opened.launches[0]


def profiled(
    launch: Callable[..., object], *arguments: object, registers: bool = False
) -> KernelProfile:
    """Make one simulated launch, and return its profile. `registers` asks nvcc for those."""
    with profile(registers) as report:
        launch(*arguments)
    if len(report.kernels) != 1:
        raise ValueError(f"expected one simulated kernel, but there were {len(report.kernels)}")
    return report.kernels[0]


def gradients_of(
    function: Callable[..., torch.Tensor],
    *inputs: torch.Tensor,
    upstream: torch.Tensor | None = None,
) -> list[torch.Tensor]:
    """Return the output, and then each input's gradient.

    The upstream gradient is random unless it is given, and the same for outputs of the same shape.
    """
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    if upstream is None:
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output.detach(), *torch.autograd.grad(output, leaves, upstream.to(output))]


class Caught:
    fault: KernelFault


@contextmanager
def expect_fault(kind: str) -> Iterator[Caught]:
    """Show the `KernelFault` of this kind that the block must raise, and keep it as `.fault`."""
    caught = Caught()
    try:
        yield caught
    except KernelFault as fault:
        if fault.kind != kind:
            raise
        caught.fault = fault
        fault._ipython_display_()
    else:
        raise AssertionError(f"a fault of kind {kind!r} was expected, but the code ran clean")
