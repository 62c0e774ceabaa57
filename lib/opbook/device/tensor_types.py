"""The old types, such as `torch.cuda.FloatTensor`, which a CPU build has and will not make."""

from typing import Any

import torch


class _TensorType(type):
    """An instance stands in for `own`, whose name, dtype and the like it shares."""

    own: Any

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.own, name)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.own)

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        device = options.pop("device", None)
        return torch.empty(0, dtype=cls.own.dtype).cuda(device).new(*arguments, **options)

    def __repr__(cls) -> str:
        return repr(cls.own)


def _set_default_tensor_type(wanted: Any) -> None:
    """torch has it as the two settings that have replaced it."""
    if isinstance(wanted, str):
        wanted = getattr(torch.cuda if ".cuda." in wanted else torch, wanted.rpartition(".")[2])
    torch.set_default_dtype(wanted.dtype)
    torch.set_default_device("cuda" if wanted.is_cuda else None)


def install() -> None:
    for name, own in list(vars(torch.cuda).items()):
        if isinstance(own, type(torch.FloatTensor)):
            # `Tensor.type` goes by a class's name.
            setattr(torch.cuda, name, _TensorType(f"torch.cuda.{name}", (), {"own": own}))
    torch._C._set_default_tensor_type = _set_default_tensor_type  # type: ignore[assignment]
