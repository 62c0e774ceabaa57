"""How a synchronized layer talks to its copies in other processes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from opbook.ops.batch_norm.joined import Others

# gloo ends the process when messages differ in size. So up to this width they are all alike, and
# a rank at the wrong layer can be told so.
_CHANNELS_A_MESSAGE = 2048
_NOTES = 3


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Sum.apply(gradient, ctx.group), None


class Ranks(Others):
    """For one call of one layer.

    Args:
        place: How many such layers this process made before this one, and how many after. Ranks
            agree on the layer if they agree on either, so one may have made models of its own.
    """

    def __init__(self, group: Any, place: tuple[int, int]) -> None:
        self._group, self._place = group, place

    def gather(self, table: Tensor, notes: Sequence[int]) -> tuple[Tensor, list[list[int]]]:
        channels = table.shape[1]
        header = [*notes, *[0] * (_NOTES - len(notes)), len(notes), channels, *self._place]
        room = 2 * _CHANNELS_A_MESSAGE * max(-(-channels // _CHANNELS_A_MESSAGE), 1)
        message = torch.cat(
            [table.new_tensor(header), table.flatten(), table.new_zeros(room - 2 * channels)]
        )
        messages = message.new_empty(dist.get_world_size(self._group), len(message))
        dist.all_gather(list(messages.unbind()), message, group=self._group)

        headers = messages[:, : len(header)].long().tolist()
        # Only forward has notes, so their number tells the passes apart.
        passes, widths, before, after = (
            set(column) for column in list(zip(*headers, strict=True))[_NOTES:]
        )
        if len(passes) > 1 or len(widths) > 1 or (len(before) > 1 and len(after) > 1):
            where = "; ".join(
                f"rank {rank} in {'forward' if has_notes else 'backward'} of layer {number}, "
                f"with {width} channels"
                for rank, (*_, has_notes, width, number, _) in enumerate(headers)
            )
            raise RuntimeError(
                "Every rank must create the same SyncBatchNorm layers in the same order, and train "
                f"the same ones in the same order. But they met here: {where}."
            )
        tables = messages[:, len(header) : len(header) + 2 * channels].unflatten(1, (2, channels))
        return tables, [heard[: len(notes)] for heard in headers]

    def sum(self, tensor: Tensor) -> Tensor:
        total: Tensor = _Sum.apply(tensor, self._group)
        return total
