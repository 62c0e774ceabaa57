"""Batch norm over shards of one batch, which may lie on several devices and in several processes.

This process's shards all go through one autograd node, so replicas in threads never wait for each
other in backward. Other processes are reached through `Others`, once in each pass.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opbook.ops._backend import current_backend
from opbook.ops._registry import needs_gradient, wanted
from opbook.ops.batch_norm import BACKWARD, FORWARD, MEASURE, parameter_gradients, reference
from opbook.ops.batch_norm.passes import count_of, new_table


class Shard(NamedTuple):
    x: Tensor
    weight: Tensor | None
    bias: Tensor | None


class Others:
    """The other processes, of which this class has none."""

    def gather(self, table: Tensor, notes: Sequence[int]) -> tuple[Tensor, list[list[int]]]:
        """Return every process's (2, C) table, stacked, and their notes, three at most."""
        return table[None], [list(notes)]

    def sum(self, tensor: Tensor) -> Tensor:
        """For the reference: add over the processes, in a way that autograd can follow."""
        return tensor


def merge(counts: Sequence[int], statistics: Tensor) -> Tensor:
    """Return the statistics of shards joined, from each one's count and (2, C) statistics.

    A shard's squares are centred on its own mean. Moving them to the joined mean adds the square
    of the distance, so every term is positive and nothing cancels.
    """
    shares = statistics.new_tensor(counts)[:, None] / max(sum(counts), 1)
    means, variances = statistics.unbind(1)
    mean = (shares * means).sum(0)
    return torch.stack([mean, (shares * (variances + (means - mean).square())).sum(0)])


def _floored(statistics: Tensor, min_variance: float) -> Tensor:
    mean, variance = statistics
    return torch.stack([mean, variance.clamp(min=min_variance)])


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, others: Others, eps: float, floor: float, has_graph: bool, *tensors: Any
    ) -> Any:
        shards = [Shard(*tensors[at : at + 3]) for at in range(0, len(tensors), 3)]
        home, backend = shards[0].x.device, current_backend()
        counts = [count_of(shard.x) for shard in shards]
        own = merge(counts, torch.stack([MEASURE(s.x, backend).to(home) for s in shards]))
        wants_x = has_graph and any(shard.x.requires_grad for shard in shards)
        tables, notes = others.gather(own, [sum(counts), wants_x, has_graph])
        totals, needs, graphs = zip(*notes, strict=True)
        if any(needs) and not all(graphs):
            raise RuntimeError(
                f"Rank {needs.index(1)} needs its input's gradient, for which every rank must run "
                f"backward. But rank {graphs.index(0)} cannot: nothing there requires a gradient."
            )
        statistics = merge(totals, tables)
        used = _floored(statistics, floor)

        ctx.save_for_backward(statistics, used, *(t for s in shards for t in (s.x, s.weight)))
        ctx.mark_non_differentiable(statistics)
        ctx.settings = others, eps, floor, sum(totals), any(needs), backend
        ctx.wanted = [wanted(*shard) for shard in shards]
        outputs = [FORWARD(*s, used.to(s.x.device), eps, backend)[0] for s in shards]
        return sum(totals), statistics, *outputs

    @staticmethod
    def backward(ctx: Any, _: None, __: Tensor, *upstream: Tensor) -> Any:
        others, eps, floor, total, any_needs_x, backend = ctx.settings
        statistics, used, *saved = ctx.saved_tensors
        shards = [
            (grad_y, x, weight, used.to(x.device))
            for grad_y, x, weight in zip(upstream, saved[::2], saved[1::2], strict=True)
        ]
        own = [BACKWARD(*shard, None, eps, True, False, backend)[1] for shard in shards]
        if any_needs_x:  # all processes know this, so all of them talk or none does
            local = torch.stack([sums.detach().to(used.device) for sums in own]).sum(0)
            averages = others.gather(local, [])[0].sum(0) / max(total, 1)
            averages[1] *= statistics[1] >= floor  # a variance on the floor is a constant

        gradients: list[Tensor | None] = [None] * 4
        for shard, sums, (for_x, *for_parameters) in zip(shards, own, ctx.wanted, strict=True):
            grad_x = None
            if for_x:  # the kernel divides the sums by its own count
                share = (averages * count_of(shard[1])).to(sums.device)
                grad_x, _ = BACKWARD(*shard, share, eps, True, True, backend)
            gradients += [grad_x, *parameter_gradients(sums, *for_parameters)]
        return tuple(gradients)


def joined_batch_norm(
    shards: Sequence[Shard], others: Others, eps: float, clamps: bool = False
) -> tuple[list[Tensor], Tensor, int]:
    """Return each shard's output, and the joined batch's statistics and count.

    With `clamps`, the scale comes from `max(variance, eps)` and not from `variance + eps`.
    """
    eps, floor = (0.0, eps) if clamps else (eps, 0.0)
    if current_backend() == "reference":
        blank = new_table(shards[0].x).zero_()  # the ranks only check that they are at one layer
        _, notes = others.gather(blank, [sum(count_of(shard.x) for shard in shards)])
        statistics = reference.measure([shard.x for shard in shards], others.sum)
        outputs = [reference.normalize(*s, _floored(statistics, floor), eps) for s in shards]
        return outputs, statistics.detach(), sum(count for (count,) in notes)
    tensors = [tensor for shard in shards for tensor in shard]
    has_graph = needs_gradient(tensors)
    total, statistics, *outputs = _Joined.apply(others, eps, floor, has_graph, *tensors)
    return outputs, statistics, total
