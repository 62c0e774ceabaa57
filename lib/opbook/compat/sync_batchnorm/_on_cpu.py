"""The four steps of `nn.DataParallel`, which has them for accelerators only."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from opbook._torch_private import pytree


def scatter(inputs: Any, keywords: Any, replicas: int, dim: int) -> tuple[Any, Any]:
    """A small batch goes to fewer replicas."""
    leaves, structure = pytree.tree_flatten((tuple(inputs), keywords or {}))
    columns = [v.chunk(replicas, dim) if isinstance(v, Tensor) else [v] * replicas for v in leaves]
    calls = [structure.unflatten(row) for row in zip(*columns, strict=False)]
    return tuple(call[0] for call in calls), tuple(call[1] for call in calls)


def replicate(module: nn.Module, replicas: int) -> list[nn.Module]:
    """All copies share the parameters. As on GPUs, only the first has the module's buffers."""
    roots = []
    for copy_id in range(replicas):
        copies: dict[Any, nn.Module] = {
            original: original._replicate_for_data_parallel() for original in module.modules()
        }
        buffers: dict[Any, Tensor] = {
            buffer: buffer.clone() if copy_id else buffer for buffer in module.buffers()
        }
        for original, replica in copies.items():
            replica._parameters = dict(original._parameters)
            replica._buffers = {name: buffers.get(b) for name, b in original._buffers.items()}
            replica._modules = {name: copies.get(m) for name, m in original._modules.items()}
        roots.append(copies[module])
    return roots


def parallel_apply(replicas: Sequence[nn.Module], inputs: Any, keywords: Any) -> list[Any]:
    # Each of these belongs to a thread.
    is_inference, has_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    autocast = ("cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))

    def run(replica: nn.Module, arguments: Any, named: dict[str, Any]) -> Any:
        arguments = arguments if isinstance(arguments, list | tuple) else [arguments]
        with (
            torch.inference_mode(is_inference),
            torch.set_grad_enabled(has_gradients),
            torch.autocast(*autocast),
        ):
            return replica(*arguments, **named)

    calls = list(zip(replicas, inputs, keywords or [{}] * len(replicas), strict=True))
    # A replica holds its thread while it waits, so a waiting one never keeps another from starting.
    with ThreadPoolExecutor(len(calls)) as threads:
        return [future.result() for future in [threads.submit(run, *call) for call in calls]]


def gather(outputs: Sequence[Any], dim: int) -> Any:
    def join(*parts: Any) -> Any:
        if all(part is None for part in parts):
            return None
        if not isinstance(parts[0], Tensor):
            raise TypeError(f"a replica must return tensors, but got {type(parts[0]).__name__}")
        return torch.cat(parts, dim) if parts[0].dim() else torch.stack(parts)

    return pytree.tree_map(join, *outputs)
