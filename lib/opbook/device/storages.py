"""The two methods of a storage that go to CUDA directly, and not through torch's interfaces."""

import ctypes
from typing import Any

import torch

_BASE: Any = torch._C.StorageBase


def _new(cls: type, *arguments: Any, **options: Any) -> Any:
    device = options.get("device")
    if device is None or torch.device(device).type != "cuda":
        return _BASE.__new__(cls, *arguments, **options)
    content = arguments[0] if arguments else 0
    make = torch.empty if isinstance(content, int) else torch.tensor
    return make(content, dtype=torch.uint8, device=device).untyped_storage()


def install(library: ctypes.CDLL) -> None:
    def resize_(storage: Any, size: int) -> Any:
        if storage.device.type != "cuda" or not storage.resizable():
            return _BASE.resize_(storage, size)
        resized = torch.UntypedStorage(size, device=storage.device)
        if kept := min(size, storage.nbytes()):
            resized[:kept].copy_(storage[:kept])
        library.opbook_swap_storages(storage._cdata, resized._cdata)
        return storage

    kind: Any = torch.UntypedStorage
    kind.__new__, kind.resize_ = staticmethod(_new), resize_
