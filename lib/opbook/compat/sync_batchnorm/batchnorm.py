"""The synchronized layers, and ways to put them into a model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d

from opbook._torch_private import BatchNormBase
from opbook.compat.sync_batchnorm.replicate import (
    CallbackContext,
    DataParallelWithCallback,
    patch_replication_callback,
)
from opbook.nn import _norm
from opbook.nn.sync_batch_norm import replace_norms
from opbook.ops.batch_norm.joined import Others

_eps_mode = "clamp"


def set_sbn_eps_mode(mode: str) -> None:
    """While replicas train together, scale by `max(var, eps)` ("clamp") or `var + eps` ("plus")."""
    global _eps_mode
    if mode not in ("clamp", "plus"):
        raise ValueError(f"mode must be 'clamp' or 'plus', but got {mode!r}")
    _eps_mode = mode


def _train_together(brought: list[Any]) -> list[Tensor]:
    layers, shards, streams = zip(*brought, strict=True)
    with ExitStack() as stack:
        for stream in filter(None, streams):  # this thread works for all the devices
            stack.enter_context(torch.cuda.stream(stream))
        # The first copy's buffers are the module's own.
        return _norm.together(layers[0], shards, Others(), clamps=_eps_mode == "clamp")


class _SynchronizedBatchNorm(BatchNormBase):
    _copy: tuple[CallbackContext, int] | None = None  # only replicas have one

    def __data_parallel_replicate__(self, ctx: CallbackContext, copy_id: int) -> None:
        self._copy = ctx, copy_id

    def forward(self, input: Tensor) -> Tensor:
        if self._copy is None or not self.training:
            return _norm.alone(self, input)
        (ctx, copy_id), shard = self._copy, _norm.shard_of(self, input)
        stream = torch.cuda.current_stream(input.device) if input.is_cuda else None
        y: Tensor = ctx._meeting.attend(copy_id, ctx, (self, shard, stream), _train_together)
        return y


class SynchronizedBatchNorm1d(_SynchronizedBatchNorm):
    _check_input_dim = BatchNorm1d._check_input_dim


class SynchronizedBatchNorm2d(_SynchronizedBatchNorm):
    _check_input_dim = BatchNorm2d._check_input_dim


class SynchronizedBatchNorm3d(_SynchronizedBatchNorm):
    _check_input_dim = BatchNorm3d._check_input_dim


_SYNCHRONIZED = {
    BatchNorm1d: SynchronizedBatchNorm1d,
    BatchNorm2d: SynchronizedBatchNorm2d,
    BatchNorm3d: SynchronizedBatchNorm3d,
}


def convert_model(module: nn.Module) -> nn.Module:
    """Replace batch-norm layers by synchronized ones, and give a `DataParallel` the callbacks."""

    def make(norm: BatchNormBase) -> BatchNormBase | None:
        kinds = [new for plain, new in _SYNCHRONIZED.items() if isinstance(norm, plain)]
        return kinds[0](norm.num_features) if kinds else None

    module = replace_norms(module, make)
    for part in module.modules():
        if type(part) is nn.DataParallel:
            part.__class__ = DataParallelWithCallback
        elif isinstance(part, nn.DataParallel):  # a subclass keeps its own ways
            patch_replication_callback(part)
    return module


@contextmanager
def patch_sync_batchnorm() -> Iterator[None]:
    """Until the block ends, `nn.BatchNorm1d`, `2d` and `3d` make synchronized layers."""
    before = {plain.__name__: getattr(nn, plain.__name__) for plain in _SYNCHRONIZED}
    vars(nn).update({plain.__name__: new for plain, new in _SYNCHRONIZED.items()})
    try:
        yield
    finally:
        vars(nn).update(before)
