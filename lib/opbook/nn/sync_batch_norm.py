"""Batch norm that is synchronized over `torch.distributed`."""

import copy
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from opbook._torch_private import BatchNormBase, disable_dynamo
from opbook.nn import _norm
from opbook.nn._ranks import Ranks


class SyncBatchNorm(BatchNormBase):
    """`nn.SyncBatchNorm`, with its arguments and state dict, for CPU tensors as well as CUDA ones.

    In training, the ranks of `process_group` normalize with the statistics of their joined batch.
    Shards may be uneven or empty. In eval mode, or with one process, it is plain batch norm.

    >>> import torch
    >>> SyncBatchNorm(1, eps=0)(torch.tensor([[1.0], [5.0]])).tolist()
    [[-1.0], [1.0]]
    """

    _made = 0

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        if not bias:
            self.register_parameter("bias", None)
        self.process_group = process_group
        self._take_a_number()

    def _take_a_number(self) -> None:
        self._number = SyncBatchNorm._made
        SyncBatchNorm._made += 1

    def _check_input_dim(self, input: Tensor) -> None:
        """Any rank from 2 will do."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and dist.is_available() and dist.is_initialized():
            if isinstance(self.process_group, list):
                raise RuntimeError(
                    f"This layer was pickled with a process group of the ranks {self.process_group}"
                    ", and groups cannot be stored: set its `process_group`, or convert it again."
                )
            if dist.get_world_size(self.process_group) > 1:
                return self._with_other_ranks(input)
        return _norm.alone(self, input)

    @disable_dynamo  # `torch.compiler.disable` would import the compiler now
    def _with_other_ranks(self, input: Tensor) -> Tensor:
        ranks = Ranks(self.process_group, (self._number, SyncBatchNorm._made - self._number - 1))
        return _norm.together(self, [_norm.shard_of(self, input)], ranks)[0]

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        if dist.is_available() and isinstance(group := self.process_group, dist.ProcessGroup):
            try:
                ranks = None if group is dist.group.WORLD else dist.get_process_group_ranks(group)
            except (KeyError, ValueError):  # the group has been destroyed
                ranks = []
            state["process_group"] = ranks
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take_a_number()  # a copy is another layer

    def __deepcopy__(self, memo: dict[int, Any]) -> "SyncBatchNorm":
        twin = memo[id(self)] = type(self).__new__(type(self))
        memo[id(self.process_group)] = self.process_group
        twin.__setstate__(copy.deepcopy(super().__getstate__(), memo))
        return twin

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replace every batch-norm layer in `module` by one of these, with the same tensors."""
        return replace_norms(
            module, lambda norm: cls(norm.num_features, process_group=process_group)
        )


def replace_norms(
    module: nn.Module, make: Callable[[BatchNormBase], BatchNormBase | None]
) -> nn.Module:
    """Give each batch-norm layer's settings and tensors to `make(layer)`, unless that is None."""
    replaced: dict[nn.Module, nn.Module] = {}  # a layer that is used twice stays one layer
    for norm in module.modules():
        if isinstance(norm, BatchNormBase) and (new := make(norm)) is not None:
            if isinstance(norm, LazyModuleMixin):
                raise ValueError("A lazy batch-norm layer must run once before it is converted.")
            for name in (*BatchNormBase.__constants__, "training", *new._parameters, *new._buffers):
                setattr(new, name, getattr(norm, name))
            new._modules.update(norm._modules)
            replaced[norm] = new
    for parent in [*module.modules(), *replaced.values()]:
        for name, child in parent._modules.items():
            if child in replaced:
                parent._modules[name] = replaced[child]
    return replaced.get(module, module)
