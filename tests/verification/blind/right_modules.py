"""Correct rewrites of modules, model-written without sight of the checker."""

import torch
import torch.nn.functional as F
from torch import nn

from opbook import Input

from .wrong_modules import pair


def moments(x, dims):
    """Return the centred values, the mean and the biased variance, with a corrected mean."""
    rough = x.detach().mean(dims, keepdim=True)
    rest = (x - rough).mean(dims, keepdim=True)
    centred = x - rough - rest
    return centred, rough + rest, centred.square().mean(dims, keepdim=True)


class TwoPassBatchNorm(nn.BatchNorm1d):
    def forward(self, x):
        if self.training:
            centred, mean, var = moments(x, 0)
            with torch.no_grad():
                self.running_mean.lerp_(mean[0], self.momentum)
                self.running_var.lerp_(var[0] * (len(x) / (len(x) - 1)), self.momentum)
                self.num_batches_tracked += 1
        else:
            centred, var = x - self.running_mean, self.running_var
        return centred / (var + self.eps).sqrt() * self.weight + self.bias


class TwoPassGroupNorm(nn.GroupNorm):
    def forward(self, x):
        centred, _, var = moments(x.unflatten(1, (self.num_groups, -1)), (2, 3))
        unit = (centred / (var + self.eps).sqrt()).flatten(1, 2)
        return unit * self.weight[:, None] + self.bias[:, None]


class FusedGRUCell(nn.GRUCell):
    def forward(self, x, h):
        n = 2 * self.hidden_size
        weight = torch.cat([self.weight_ih[:n], self.weight_hh[:n]], 1)
        gates = F.linear(torch.cat([x, h], 1), weight, self.bias_ih[:n] + self.bias_hh[:n])
        reset, keep = gates.sigmoid().chunk(2, 1)
        hidden = F.linear(h, self.weight_hh[n:], self.bias_hh[n:])
        new = (F.linear(x, self.weight_ih[n:], self.bias_ih[n:]) + reset * hidden).tanh()
        return (1 - keep) * new + keep * h


class LowRankAdapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(24, 16)
        self.down = nn.Linear(24, 4, bias=False)
        self.up = nn.Linear(4, 16, bias=False)

    def forward(self, x):
        return self.base(x) + 2 * self.up(self.down(x))


class MergedAdapter(LowRankAdapter):
    def forward(self, x):
        weight = self.base.weight.addmm(self.up.weight, self.down.weight, alpha=2)
        return F.linear(x, weight, self.base.bias)


class BagByCounts(nn.EmbeddingBag):
    def forward(self, ids):
        counts = self.weight.new_zeros(len(ids), self.num_embeddings)
        counts.scatter_add_(1, ids, torch.ones_like(ids, dtype=counts.dtype))
        return counts @ self.weight / ids.shape[1]


class GatedFeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(16, 40, bias=False)
        self.up = nn.Linear(16, 40, bias=False)
        self.down = nn.Linear(40, 16)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class ShardedFeedForward(GatedFeedForward):
    def forward(self, x):
        out = self.down.bias
        for shard in (slice(0, 20), slice(20, 40)):
            weight = torch.cat([self.gate.weight[shard], self.up.weight[shard]])
            gate, up = F.linear(x, weight).chunk(2, -1)
            out = out + F.linear(F.silu(gate) * up, self.down.weight[:, shard])
        return out


class TransposedByZeroStuffing(nn.ConvTranspose1d):
    def forward(self, x):
        stuffed = torch.stack([x, torch.zeros_like(x)], 3).flatten(2)[..., :-1]
        return F.conv1d(stuffed, self.weight.transpose(0, 1).flip(2), self.bias, padding=3)


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))

    def table(self, length):
        rates = 100.0 ** (-torch.arange(8, dtype=torch.float64) / 8)
        return (torch.arange(length, dtype=torch.float64)[:, None] * rates).sin()

    def forward(self, x):
        return x + self.gain * self.table(x.shape[1]).to(x.dtype)


class CachedPositions(Positions):
    cache = None

    def table(self, length):
        if self.cache is None or len(self.cache) < length:
            self.cache = super().table(2 * length)
        return self.cache[:length].clone()


CASES = {
    "batch norm in two passes": lambda: pair(
        TwoPassBatchNorm(6), nn.BatchNorm1d(6), ["N 6"], sizes={"N": (2, 1025)}
    ),
    "group norm in two passes": lambda: pair(
        TwoPassGroupNorm(2, 8), nn.GroupNorm(2, 8), ["N 8 T"], sizes={"T": (1, 1025)}
    ),
    "gru cell with fused gates": lambda: pair(
        FusedGRUCell(12, 8), nn.GRUCell(12, 8), ["N 12", "N 8"]
    ),
    "low rank adapter merged into the weight": lambda: pair(
        MergedAdapter(), LowRankAdapter(), ["B T 24"]
    ),
    "embedding bag from token counts": lambda: pair(
        BagByCounts(50, 8),
        nn.EmbeddingBag(50, 8),
        [Input("B T", dtype=torch.int64, range=(0, 49))],
        sizes={"T": (1, 1025)},
    ),
    "gated feed forward in two shards": lambda: pair(
        ShardedFeedForward(), GatedFeedForward(), ["B T 16"]
    ),
    "transposed convolution by zero stuffing": lambda: pair(
        TransposedByZeroStuffing(3, 5, 4, stride=2),
        nn.ConvTranspose1d(3, 5, 4, stride=2),
        ["N 3 T"],
        sizes={"T": (1, 1025)},
    ),
    "position table with a growing cache": lambda: pair(CachedPositions(), Positions(), ["B T 8"]),
}
