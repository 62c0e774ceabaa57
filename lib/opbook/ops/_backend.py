"""Which implementation the operators use, for each thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

BACKENDS = ("native", "sim", "reference")


class _Choice(threading.local):
    # torch.compile cannot read a ContextVar, and takes a class-level default for the value.
    def __init__(self) -> None:
        self.name = "native"


_choice = _Choice()


def current_backend() -> str:
    return _choice.name


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run the operators on another implementation, in this thread, until the block ends.

    `native`, the default, is C++ for CPU tensors and CUDA for CUDA tensors. `sim` runs the CUDA
    kernels in the simulator, on CPU tensors. `reference` is plain PyTorch. Backward runs on the
    back end that ran forward, wherever it is called.
    """
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, but got {name!r}")
    before, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = before
