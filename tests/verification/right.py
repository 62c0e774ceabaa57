"""Right operators that round differently from their references."""

import torch
import torch.nn.functional as F

from opbook import Input
from tests.verification.gallery import (
    ROWS,
    Pair,
    function,
    row_sum,
    softmax,
    softmax_without_its_maximum,
    summing,
)


def sum_one_by_one(x):
    """As a C loop adds: in order, in the input's precision. torch's cumsum would use float64."""
    if not x.shape[-1]:
        return x.sum(-1)
    return torch.from_numpy(x.numpy().cumsum(-1)[..., -1].copy())


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight


def stable_softmax(x):
    return softmax_without_its_maximum(x - x.detach().amax(-1, keepdim=True))


def convolution_by_patches(x, weight):
    patches = F.unfold(x, 3, padding=1)
    return (weight.flatten(1) @ patches).reshape(len(x), len(weight), *x.shape[2:])


def attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def online_attention(q, k, v, tile=32):
    """As FlashAttention does it: a tile of keys at a time, with a running maximum and sum."""
    top, total = q.new_full((*q.shape[:-1], 1), -torch.inf), q.new_zeros(*q.shape[:-1], 1)
    y = torch.zeros_like(q)
    for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):
        scores = (q * q.shape[-1] ** -0.5) @ keys.mT
        new_top = torch.maximum(top, scores.detach().amax(-1, keepdim=True))
        weights, rescale = (scores - new_top).exp(), (top - new_top).exp()
        total = total * rescale + weights.sum(-1, keepdim=True)
        y, top = y * rescale + weights @ values, new_top
    return y / total


def recomputed_attention_backward(grad, q, k, v):
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    weights = (q @ k.mT * q.shape[-1] ** -0.5 - scores.logsumexp(-1, keepdim=True)).exp()
    row_terms = (grad * online_attention(q, k, v)).sum(-1, keepdim=True)
    grad_scores = weights * (grad @ v.mT - row_terms) * q.shape[-1] ** -0.5
    return grad_scores @ k, grad_scores.mT @ q, weights.mT @ grad


def normalized_relu(x):
    return ((x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt()).relu()


def convolution_by_fft(x, weight):
    length = x.shape[-1] + 4
    return torch.fft.irfft(torch.fft.rfft(x, length) * torch.fft.rfft(weight, length), length)


def window_sums_by_prefix(x):
    sums = F.pad(x, (3, 0)).cumsum(-1)
    return sums[..., 3:] - sums[..., :-3]


ATTENTION = ["B T D", "B S D", "B S D"], {"sizes": {"D": (1, 64), "S": (1, 1025)}}
NOT_EMPTY = {"sizes": {"N": (1, 1025), "C": (1, 1025)}}
HALF = {"dtypes": [torch.float16, torch.bfloat16]}
RIGHT = {
    "a long sum, added one by one": Pair(
        summing(lambda x: sum_one_by_one(x.detach())), row_sum, ROWS, {"sizes": {"C": (0, 100_000)}}
    ),
    "matmul": Pair(torch.matmul, lambda a, b: (a[:, :, None] * b).sum(1), ["M K", "K N"]),
    "softmax": Pair(softmax, stable_softmax, ROWS),
    "layer_norm": Pair(
        lambda x, weight: F.layer_norm(x, weight.shape, weight),
        layer_norm,
        ["N C", "C"],
    ),
    "conv2d": Pair(
        lambda x, weight: F.conv2d(x, weight, padding=1),
        convolution_by_patches,
        ["N C H W", "K C 3 3"],
        {"sizes": {"K": (1, 65), "C": (1, 65)}},
    ),
    "cumsum": Pair(
        lambda x: x.cumsum(-1), lambda x: x @ x.new_ones(x.shape[-1], x.shape[-1]).triu(), ROWS
    ),
    "silu": Pair(F.silu, lambda x: x * x.sigmoid(), ["N C H W"]),
    "logsumexp": Pair(lambda x: x.logsumexp(-1), lambda x: x.logcumsumexp(-1)[..., -1], ROWS),
    "attention": Pair(
        F.scaled_dot_product_attention,
        attention,
        ["B T D", "B S D", "B S D"],
        {"sizes": {"D": (1, 64)}},
    ),
    "var_mean": Pair(
        lambda x: torch.var_mean(x, -1, correction=0),
        lambda x: ((x - x.mean(-1, keepdim=True)).square().mean(-1), x.mean(-1)),
        ROWS,
        {"sizes": {"N": (1, 1025), "C": (1, 1025)}},
    ),
    "relu, with NaN": Pair(F.relu, lambda x: torch.where(x <= 0, 0, x), ROWS, {"nonfinite": True}),
    "a half-precision matmul": Pair(
        torch.matmul, lambda a, b: (a.float() @ b.float()).to(a.dtype), ["M K", "K N"], HALF
    ),
    "tiled attention": Pair(online_attention, attention, *ATTENTION),
    "attention that recomputes its weights": Pair(
        function(online_attention, recomputed_attention_backward), attention, *ATTENTION
    ),
    "half-precision attention": Pair(
        lambda *qkv: F.scaled_dot_product_attention(*(t[:, None] for t in qkv))[:, 0],
        attention,
        ATTENTION[0],
        ATTENTION[1] | HALF,
    ),
    "a threshold on a computed value": Pair(
        lambda x: F.batch_norm(x, None, None, training=True).relu(),
        normalized_relu,
        ROWS,
        {"sizes": {"N": (2, 1025), "C": (1, 1025)}},
    ),
    "rounding to a grid": Pair(
        lambda x: (x * (1 / 0.3)).round().long(), lambda x: (x / 0.3).round().long(), ROWS
    ),
    "a convolution by FFT": Pair(
        convolution_by_fft,
        lambda x, weight: F.conv1d(x[:, None], weight.flip(0)[None, None], padding=4)[:, 0],
        ["N C", "5"],
        NOT_EMPTY,
    ),
    "window sums from prefix sums": Pair(
        window_sums_by_prefix, lambda x: F.pad(x, (2, 0)).unfold(-1, 3, 1).sum(-1), ROWS, NOT_EMPTY
    ),
    "tanh from a sigmoid": Pair(lambda x: 2 * (2 * x).sigmoid() - 1, torch.tanh, ROWS),
    "a straight-through clamp": Pair(
        lambda x: x + (x.clamp(-1, 1) - x).detach(),
        function(lambda x: x.clamp(-1, 1), lambda grad, x: grad),
        ROWS,
    ),
    "cross entropy": Pair(
        lambda x, target: (x.logsumexp(1) - x.gather(1, target[:, None])[:, 0]).mean(),
        F.cross_entropy,
        ["N C", Input("N", dtype=torch.int64, range=(0, "C-1"))],
    ),
}
