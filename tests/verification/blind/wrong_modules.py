"""Modules with one realistic bug each, model-written without sight of the checker."""

import torch
import torch.nn.functional as F
from torch import nn

from opbook import Input


class BiasedRunningVariance(nn.BatchNorm2d):
    def forward(self, x):
        if not self.training or not x.numel():
            return super().forward(x)
        out = F.batch_norm(x, None, None, self.weight, self.bias, True)
        var, mean = torch.var_mean(x.detach(), (0, 2, 3), correction=0)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(var, self.momentum)
        self.num_batches_tracked += 1
        return out


class CumulativeAverageHalves(nn.BatchNorm1d):
    def forward(self, x):
        if not self.training:
            return super().forward(x)
        momentum = 0.5 if self.num_batches_tracked else 1.0
        self.num_batches_tracked += 1
        stats = self.running_mean, self.running_var
        return F.batch_norm(x, *stats, self.weight, self.bias, True, momentum)


class Observer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.ones(()))

    def observe(self, x):
        self.peak.lerp_(x.detach().abs().max(), 0.01)

    def forward(self, x):
        if self.training:
            self.observe(x)
        return x / self.peak.clone()


class ObserverThatNeverFreezes(Observer):
    def forward(self, x):
        self.observe(x)
        return x / self.peak.clone()


class StalePackedWeight(nn.Linear):
    packed = None

    def forward(self, x):
        if self.training:
            return super().forward(x)
        if self.packed is None or self.packed.dtype != x.dtype:
            self.packed = self.weight.detach().T.contiguous()
        # The zero term routes the gradient to the weight, as a custom backward would.
        return x @ (self.packed + (self.weight - self.weight.detach()).T) + self.bias


class PaddingRowLearns(nn.Embedding):
    def forward(self, ids):
        return self.weight[ids]


class GainAppliedByGroup(nn.GroupNorm):
    def forward(self, x):
        gain = self.weight[: self.num_groups].repeat_interleave(x.shape[1] // self.num_groups)
        return F.group_norm(x, self.num_groups, gain, self.bias)


class Recurrent(nn.Module):
    def __init__(self, truncate=None):
        super().__init__()
        self.decay = nn.Parameter(torch.full((8,), 2.0))
        self.truncate = truncate

    def forward(self, x):
        state, states = torch.zeros_like(x[:, 0]), []
        for t, step in enumerate(x.unbind(1)):
            if self.truncate and t % self.truncate == 0:
                state = state.detach()
            state = self.decay.sigmoid() * state + step
            states.append(state)
        return torch.stack(states, 1)


class ReflectsByRepeatingTheEdge(nn.Conv1d):
    def forward(self, x):
        # The short path clamps indices to stay in bounds.
        mode = "replicate" if x.shape[-1] < self.kernel_size[0] else "reflect"
        return F.conv1d(F.pad(x, (2, 2), mode), self.weight, self.bias)


def pair(candidate, reference, inputs, **settings):
    candidate.load_state_dict(reference.state_dict())
    return candidate, reference, inputs, settings


CASES = {
    "batch norm tracks the biased variance": lambda: pair(
        BiasedRunningVariance(6), nn.BatchNorm2d(6), ["N 6 H W"]
    ),
    "batch norm's cumulative average drifts from the third batch": lambda: pair(
        CumulativeAverageHalves(6, momentum=None), nn.BatchNorm1d(6, momentum=None), ["N 6"]
    ),
    "observer keeps updating in eval mode": lambda: pair(
        ObserverThatNeverFreezes(), Observer(), ["N D"]
    ),
    "linear layer keeps a stale packed weight in eval mode": lambda: pair(
        StalePackedWeight(16, 8), nn.Linear(16, 8), ["N 16"]
    ),
    "embedding gives the padding row a gradient": lambda: pair(
        PaddingRowLearns(5000, 8, padding_idx=0),
        nn.Embedding(5000, 8, padding_idx=0),
        [Input("B T", dtype=torch.int64, range=(0, 4999))],
    ),
    "group norm indexes its gain by group": lambda: pair(
        GainAppliedByGroup(2, 8), nn.GroupNorm(2, 8), ["N 8 T"]
    ),
    "recurrence cuts the gradient between chunks": lambda: pair(
        Recurrent(truncate=64), Recurrent(), ["B T 8"], sizes={"T": (1, 100)}
    ),
    "convolution replicates instead of reflecting short signals": lambda: pair(
        ReflectsByRepeatingTheEdge(3, 4, 5, padding=2, padding_mode="reflect"),
        nn.Conv1d(3, 4, 5, padding=2, padding_mode="reflect"),
        ["N 3 T"],
    ),
}
