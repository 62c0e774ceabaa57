"""PyTorch's `cuda` device on the simulated GPU. docs/device.md says how it works.

This is the only package that leans on torch's private parts. To import it imports no torch.
"""

import os
import sys
import threading
from pathlib import Path

from opbook._notebook import running_kernel
from opbook.sim import log, models, toolkit

__all__ = ["child_environment", "is_simulated", "simulate_gpu", "start_as_inherited"]

_STARTUP = Path(__file__).parent / "startup"
_lock = threading.RLock()
_was_started = False


def is_simulated() -> bool:
    """Whether this process's `cuda` device is the simulator's."""
    return _was_started


def child_environment() -> dict[str, str]:
    """Return the setting with which each Python starts the device when it imports torch."""
    return {"PYTHONPATH": toolkit.prepended(_STARTUP, "PYTHONPATH")}


def _start(count: int, fast: bool, model: str) -> None:
    global _was_started
    from opbook.device import starting

    with _lock:
        starting.start(count, fast, model)
        _was_started = True
    log.note_device()


def _inherited() -> tuple[int, bool]:
    count, fast = os.environ.get(toolkit.GPUS_VARIABLE), os.environ.get(toolkit.FAST_VARIABLE)
    return int(count or 1), fast == "1"


def start_as_inherited() -> None:
    """For a child of `opbook run`, or of a process that has called `simulate_gpu`."""
    _start(*_inherited(), models.chosen())


def simulate_gpu(model: str = "T4", count: int = 1, fast: bool = False) -> None:
    """Give torch `count` simulated `cuda` devices, in this process and in those that it starts.

    `model` is "T4", "A100" or "H100". From here on `torch.cuda` works, and
    `torch.utils.cpp_extension` builds CUDA for the simulator. A mistake in an extension's kernel
    raises `KernelFault` at the call. With `fast`, extensions that are built later check nothing,
    and run on all cores.

    It may be called again. That can add devices, but takes none away. It cannot be undone.
    """
    model = models.chosen(model)
    if type(count) is not int or not 1 <= count <= toolkit.MAX_GPUS:
        raise ValueError(f"count must be an int from 1 to {toolkit.MAX_GPUS}, but got {count!r}")
    is_news = not _was_started and not log.is_kept()
    devices, was_fast = _inherited()
    if log.is_kept():  # what `opbook run` was asked for is not undone by a script's defaults
        fast, model = fast or was_fast, models.chosen() if model == models.DEFAULT else model
    _start(max(count, devices), bool(fast), model)
    if is_news:
        # nbgrader counts a cell's stderr as a failure.
        print(
            "opbook: torch's cuda device is simulated, so its times say nothing about a GPU's.",
            file=sys.stdout if running_kernel() else sys.stderr,
        )
