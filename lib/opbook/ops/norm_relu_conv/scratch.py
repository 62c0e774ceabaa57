"""Memory that many layers share, each for the length of one call."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage

_BY_NUMBER: "weakref.WeakValueDictionary[int, Scratch]" = weakref.WeakValueDictionary()


class Scratch:
    """Grows to the largest size that is asked of it. Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self._idle: dict[tuple[torch.device, int], UntypedStorage] = {}
        _BY_NUMBER[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def number(self) -> int:
        """What an operator takes, since it cannot take an object. A compiled graph has none."""
        return 0 if torch.compiler.is_compiling() else id(self)

    @staticmethod
    def numbered(number: int) -> "Scratch":
        """If its layers are gone, a new one does as well: nothing is kept between calls."""
        return _BY_NUMBER.get(number) or Scratch()

    def release(self) -> None:
        self._idle.clear()

    def adopt(self, storage: UntypedStorage) -> None:
        self._idle[_place(storage.device)] = storage

    @contextmanager
    def lend(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        layout: torch.memory_format,
    ) -> Iterator[Tensor]:
        """Yield an unwritten tensor. A thread that finds the memory taken gets its own."""
        plan = torch.empty(shape, dtype=dtype, device="meta", memory_format=layout)
        storage = self._idle.pop(_place(device), None)
        if storage is None or not storage.resizable():
            storage = UntypedStorage(0, device=device)
        if storage.nbytes() < plan.nbytes:
            storage.resize_(0)  # or the old contents would be copied
            storage.resize_(plan.nbytes)
        try:
            yield torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, plan.stride())
        finally:
            self.adopt(storage)


def _place(device: torch.device) -> tuple[torch.device, int]:
    # A GPU may still be using the memory when the call returns. Only the same stream waits for it.
    return device, torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
