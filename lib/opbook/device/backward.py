"""Runs backward on the thread that asks for it, where a GPU has a thread for each device.

Then `trace` and `collect_faults` see its launches, a fault is raised where Python is waiting, and a
forked process can still use autograd.
"""

from typing import Any

import torch


class _Engine:
    def __init__(self, own: Any) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def run_backward(self, *arguments: Any, **options: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return self._own.run_backward(*arguments, **options)


def install() -> None:
    """Call it before there is a device. Autograd starts its threads at its first run, or never."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).backward()
    variable: Any = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine)
    torch.autograd.set_multithreading_enabled(False)  # for C++ that calls backward itself
