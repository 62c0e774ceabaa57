"""`KernelFault`, and the choice between raising one and collecting it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opbook._notebook import show_in_notebook
from opbook.sim.arrays import Access, Array, Dim3


class KernelFault(RuntimeError):
    """Simulated code did something wrong. The CPU tensors of the call are as they were before it.

    An attribute that does not apply to the fault is None.

    Attributes:
        kind: `out-of-bounds`, `misaligned`, `race`, `uninitialized`, `barrier`, `mask`, `runaway`,
            `null-pointer`, `bad-pointer`, `division-by-zero`, `stack-overflow`, `assert`, `crash`,
            `unsynchronized`, `overflow`, `api`, `leak`, `unsupported`, `launch` (a GPU would refuse
            it) or `limit` (the simulator does).
        severity: `error` if it can give a wrong answer on a GPU. `warning` if it breaks a rule of
            CUDA, and is harmless in practice.
        count: How often it happened, if it was collected.
        file: The name of the file that was loaded, or of the cell.
        line: Where in it.
        kernel: The name of the kernel.
        block: `blockIdx`, as (x, y, z).
        thread: `threadIdx`, likewise.
        array: The name of the argument or array.
        index: Counted in elements from its first. For a declared array, the subscript at fault.
        accesses: The access at fault, and for a race the earlier one before it.
    """

    __module__ = "opbook"

    kind: str
    severity = "error"
    count = 1
    file: str | None = None
    line: int | None = None
    kernel: str | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    array: str | None = None
    index: int | None = None
    accesses: tuple[Access, ...] = ()
    # Under `opbook run`: whether Python was told of it.
    _was_in_python = False
    # For the picture.
    _array: Array | None = None
    _sizes: tuple[Dim3, Dim3] = ((1, 1, 1), (1, 1, 1))
    _other_thread: Dim3 | None = None
    _was_rendered = False

    @classmethod
    def of(cls, kind: str, text: str) -> "KernelFault":
        fault = cls(f"{kind}: {text}")
        fault.kind = kind
        return fault

    def _show_picture(self) -> None:
        if self._array or self.thread:
            show_in_notebook(lambda viz: viz.fault(self))

    def _ipython_display_(self) -> None:
        print(self)
        self._show_picture()

    def _render_traceback_(self) -> list[str]:
        # IPython's hook, for an error that nobody caught. It is called again for the history.
        if not self._was_rendered:
            self._was_rendered = True
            self._show_picture()
        return [f"KernelFault: {self}"]


def unwrapped(index: int) -> int | None:
    """Return the small negative number that this index is when it is not unsigned, if any."""
    return index - 2**32 if 2**32 - 2**20 < index < 2**32 else None


class _Open(threading.local):
    def __init__(self) -> None:
        self.collections: list[list[KernelFault]] = []


_open = _Open()


def open_collections() -> list[list[KernelFault]]:
    return _open.collections


@contextmanager
def collect_faults() -> Iterator[list[KernelFault]]:
    """List the faults of this thread's simulated calls in the block, and raise none of them.

    Kernels go on past what they can. A call that has to stop leaves its tensors unchanged. Each
    fault of a call is listed once, with its `count`. A `limit` of the simulator's is still raised.
    """
    _open.collections.append([])
    try:
        yield _open.collections[-1]
    finally:
        _open.collections.pop()
