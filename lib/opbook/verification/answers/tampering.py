"""Notices an answer that replaces a function of torch's, and so changes the reference too."""

import re

import torch
from torch import nn

from opbook._torch_private import TensorBase

#: torch's compiler wraps a few functions when it is first imported.
_TORCHS_COMPILER = re.compile(r"/torch/_(dynamo/|compile\.py)")


def torchs_functions() -> dict[str, object]:
    homes: dict[str, object] = {
        "torch": torch,
        "torch.Tensor": torch.Tensor,
        "torch.nn": nn,
        "torch.nn.functional": nn.functional,
    }
    homes |= {f"torch.nn.{n}": each for n, each in vars(nn).items() if isinstance(each, type)}
    # What Tensor inherits from C is replaced by a new entry, so its own entries are not enough.
    inherited = {f"torch.Tensor.{name}": each for name, each in vars(TensorBase).items()}
    own = {f"{path}.{n}": each for path, home in homes.items() for n, each in vars(home).items()}
    return {name: each for name, each in (inherited | own).items() if callable(each)}


def replaced_since(before: dict[str, object]) -> list[str]:
    def file_of(function: object) -> str:
        return getattr(getattr(function, "__code__", None), "co_filename", "")

    return [
        name
        for name, now in torchs_functions().items()
        if before.get(name, now) is not now and not _TORCHS_COMPILER.search(file_of(now))
    ]
