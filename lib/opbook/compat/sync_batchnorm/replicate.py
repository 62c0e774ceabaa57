"""Data parallelism in which each copy of a module is told about the others."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from opbook.compat.sync_batchnorm import _on_cpu
from opbook.compat.sync_batchnorm._meeting import Meeting
from opbook.ops._backend import backend, current_backend


class CallbackContext:
    """One for all copies of a submodule, to leave things in for each other."""

    _meeting: Meeting


def execute_replication_callbacks(modules: Sequence[nn.Module]) -> None:
    """Call each submodule's `__data_parallel_replicate__(ctx, copy_id)`, copy 0 first."""
    meeting = Meeting(len(modules))
    contexts = [CallbackContext() for _ in modules[0].modules()]
    for copy_id, replica in enumerate(modules):
        _watch(replica, copy_id, meeting)
        for context, module in zip(contexts, replica.modules(), strict=True):
            context._meeting = meeting
            module._compiled_call_impl = None  # it would call the original, not this copy
            if callback := getattr(module, "__data_parallel_replicate__", None):
                callback(context, copy_id)


def _watch(replica: Any, copy_id: int, meeting: Meeting) -> None:
    """Have the replica run on this thread's back end, and tell the others when it has ended."""
    # With a strong reference its parameters' copies would live until the garbage collector came.
    itself, chosen = weakref.ref(replica), current_backend()
    call_with_hooks, is_running = type(replica)._call_impl, False

    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal is_running
        if is_running:  # the module calls itself
            return call_with_hooks(itself(), *arguments, **keywords)
        is_running, failure = True, None
        meeting.enter()
        try:
            with backend(chosen):
                return call_with_hooks(itself(), *arguments, **keywords)
        except BaseException as error:
            failure = error
            raise
        finally:
            is_running = False
            meeting.leave(copy_id, failure)

    replica._call_impl = call


class DataParallelWithCallback(nn.DataParallel):  # type: ignore[type-arg]
    """`nn.DataParallel`, with the callbacks. `device_ids=["cpu", "cpu"]` needs no GPU."""

    _is_on_cpu = False

    def __init__(
        self, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        kinds = {"gpu" if isinstance(d, int) else torch.device(d).type for d in device_ids or ()}
        if "cpu" not in kinds:
            super().__init__(module, device_ids, output_device, dim)
            return
        if len(kinds) > 1:
            raise ValueError(f"device_ids must be all CPUs or all GPUs, but got {device_ids}")
        nn.Module.__init__(self)
        self._is_on_cpu = True
        cpu: Any = torch.device("cpu")
        self.module, self.dim, self.device_ids = module, dim, [cpu] * len(device_ids)
        self.output_device = self.src_device_obj = cpu

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
        if self._is_on_cpu:
            return _on_cpu.scatter(inputs, kwargs, len(device_ids), self.dim)
        return super().scatter(inputs, kwargs, device_ids)

    def replicate(self, module: nn.Module, device_ids: Any) -> list[nn.Module]:
        if self._is_on_cpu:
            replicas = _on_cpu.replicate(module, len(device_ids))
        else:
            replicas = super().replicate(module, device_ids)
        execute_replication_callbacks(replicas)
        return replicas

    def parallel_apply(self, replicas: Any, inputs: Any, kwargs: Any) -> list[Any]:
        apply = _on_cpu.parallel_apply if self._is_on_cpu else super().parallel_apply
        return apply(replicas, inputs, kwargs)

    def gather(self, outputs: Any, output_device: Any) -> Any:
        if self._is_on_cpu:
            return _on_cpu.gather(outputs, self.dim)
        return super().gather(outputs, output_device)


def _replicate_with_callbacks(parallel: Any, module: nn.Module, device_ids: Any) -> Any:
    replicas = type(parallel).replicate(parallel, module, device_ids)
    execute_replication_callbacks(replicas)
    return replicas


def patch_replication_callback(data_parallel: Any) -> None:
    """Add the callbacks to an existing `nn.DataParallel`."""
    if not isinstance(data_parallel, nn.DataParallel):
        kind = type(data_parallel).__name__
        raise TypeError(f"data_parallel must be an nn.DataParallel, but got {kind}")
    if not isinstance(data_parallel, DataParallelWithCallback):
        # Unlike a closure, this follows the module when it is copied or pickled.
        vars(data_parallel)["replicate"] = partial(_replicate_with_callbacks, data_parallel)
