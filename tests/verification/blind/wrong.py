"""Operators with one realistic bug each, model-written without sight of the checker."""

import math

import torch
import torch.nn.functional as F

from opbook import Input

from . import wrong_modules

CASES = dict(wrong_modules.CASES)


def case(build):
    CASES[build.__name__.replace("_", " ")] = build
    return build


def index(shape, size):
    return Input(shape, dtype=torch.int64, range=(0, f"{size}-1"))


def with_backward(forward, backward):
    """Make an operator whose gradients are `backward(grad, *inputs, **options)`."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, options, *args):
            ctx.options = options
            ctx.save_for_backward(*args)
            return forward(*args, **options)

        @staticmethod
        def backward(ctx, grad):
            return None, *backward(grad, *ctx.saved_tensors, **ctx.options)

    return lambda *args, **options: Op.apply(options, *args)


@case
def online_softmax_never_rescales_its_sum():
    def candidate(x):
        top = x[:, :256].amax(1, keepdim=True)
        total = 0
        for tile in x.split(256, 1):
            top = torch.maximum(top, tile.amax(1, keepdim=True))
            total = total + (tile - top).exp().sum(1, keepdim=True)
        return (x - top).exp() / total

    return candidate, lambda x: x.softmax(1), ["N D"], {"sizes": {"D": (1, 1025)}}


@case
def layer_norm_subtracts_the_squared_mean():
    def candidate(x, w, b):
        mean = x.mean(1, keepdim=True)
        var = ((x * x).mean(1, keepdim=True) - mean * mean).clamp_min(0)
        return (x - mean) * (var + 1e-5).rsqrt() * w + b

    return candidate, lambda x, w, b: F.layer_norm(x, w.shape, w, b), ["N D", "D", "D"], {}


@case
def rms_norm_adds_eps_outside_the_root():
    def candidate(x, w):
        rms = x.norm(dim=1, keepdim=True) / math.sqrt(x.shape[1])
        return x / (rms + 1e-6) * w

    def reference(x, w):
        return F.rms_norm(x, w.shape, w, 1e-6)

    return candidate, reference, ["N D", "D"], {"sizes": {"D": (16, 1024)}}


@case
def causal_attention_masks_with_a_finite_number():
    def attend(q, k, v, fill):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, fill).softmax(-1) @ v

    return (
        lambda q, k, v: attend(q, k, v, -1e4),
        lambda q, k, v: attend(q, k, v, -math.inf),
        ["B T D"] * 3,
        {"sizes": {"D": {32, 64}}},
    )


@case
def grouped_attention_maps_heads_by_remainder():
    def candidate(q, k, v):
        heads = torch.arange(q.shape[0]) % k.shape[0]
        return F.scaled_dot_product_attention(q, k[heads], v[heads])

    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    return candidate, reference, ["8 T D", "H T D", "H T D"], {"sizes": {"H": {1, 2, 4, 8}}}


def rotate(x, positions, base=10000.0):
    half = x.shape[-1] // 2
    angles = positions[:, None] * base ** (-torch.arange(half, dtype=x.dtype) / half)
    a, b = x[..., :half], x[..., half:]
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


@case
def rope_holds_positions_in_half_precision():
    def candidate(x):
        return rotate(x, torch.arange(x.shape[1]).half().to(x.dtype))

    def reference(x):
        return rotate(x, torch.arange(x.shape[1], dtype=x.dtype))

    return candidate, reference, ["B T D"], {"sizes": {"T": (1, 4096), "D": {32, 64}}}


@case
def position_bias_cache_ignores_the_slope():
    cache = {}

    def bias(x, slope):
        steps = torch.arange(x.shape[-1], dtype=x.dtype)
        return -slope * (steps[:, None] - steps).abs()

    def candidate(x, slope=0.5):
        key = (x.shape[-1], x.dtype)
        if key not in cache:
            cache.clear()
            cache[key] = bias(x, slope)
        return x + cache[key]

    def reference(x, slope=0.5):
        return x + bias(x, slope)

    return candidate, reference, ["B T T"], {"options": {"slope": [0.5, 0.25]}}


@case
def cross_entropy_counts_ignored_rows():
    def candidate(x, target, ignore_index=-100):
        return F.cross_entropy(x, target, ignore_index=ignore_index, reduction="none").mean()

    settings = {"options": {"ignore_index": [-100, 0]}}
    return candidate, F.cross_entropy, ["N C", index("N", "C")], settings


@case
def blocked_cumsum_carries_only_one_block():
    def candidate(x):
        blocks = [tile.cumsum(1) for tile in x.split(256, 1)]
        later = [blocks[i] + blocks[i - 1][:, -1:] for i in range(1, len(blocks))]
        return torch.cat([blocks[0], *later], 1)

    return candidate, lambda x: x.cumsum(1), ["N T"], {}


@case
def cumprod_gradient_divides_by_the_input():
    def backward(g, x):
        tail = (g * x.cumprod(1)).flip(1).cumsum(1).flip(1)
        return (torch.where(x == 0, 0, tail / x),)

    def reference(x):
        return x.cumprod(1)

    return with_backward(reference, backward), reference, ["N T"], {"sizes": {"T": (1, 64)}}


@case
def average_pool_divides_overhang_by_the_full_window():
    def candidate(x, ceil_mode=False):
        return F.avg_pool2d(x, 2, ceil_mode=ceil_mode, divisor_override=4)

    def reference(x, ceil_mode=False):
        return F.avg_pool2d(x, 2, ceil_mode=ceil_mode)

    return candidate, reference, ["N C H W"], {"options": {"ceil_mode": [False, True]}}


@case
def global_max_pool_saves_a_16_bit_index():
    def reference(x):
        return x.flatten(2).max(2).values

    def backward(g, x):
        where = x.flatten(2).argmax(2, keepdim=True) & 0xFFFF
        return (x.new_zeros(x.flatten(2).shape).scatter(2, where, g[..., None]).view(x.shape),)

    return with_backward(reference, backward), reference, ["N C H W"], {}


@case
def convolution_weight_gradient_swaps_stride_and_dilation():
    def backward(g, x, w, stride=1, dilation=1):
        dx = torch.nn.grad.conv1d_input(x.shape, w, g, stride, dilation=dilation)
        taps = torch.arange(w.shape[2])[:, None] * stride + torch.arange(g.shape[2]) * dilation
        patches = x[:, :, taps.clamp_max(x.shape[2] - 1)]
        return dx, torch.einsum("not,nckt->ock", g, patches)

    settings = {"sizes": {"K": (1, 7)}, "options": {"stride": [1, 2], "dilation": [1, 2]}}
    return with_backward(F.conv1d, backward), F.conv1d, ["N C T", "O C K"], settings


@case
def embedding_gradient_merges_only_adjacent_duplicates():
    def backward(g, table, ids):
        rows, run = ids.unique_consecutive(return_inverse=True)
        sums = g.new_zeros(len(rows), g.shape[1]).index_add(0, run, g)
        return torch.zeros_like(table).index_copy(0, rows, sums), None

    def reference(table, ids):
        return F.embedding(ids, table)

    return with_backward(reference, backward), reference, ["V D", index("N", "V")], {}


@case
def row_maximum_gives_each_tie_the_whole_gradient():
    def reference(x):
        return x.amax(1)

    def backward(g, x):
        return (g[:, None] * (x == x.amax(1, keepdim=True)),)

    return with_backward(reference, backward), reference, ["N D"], {}


@case
def quantiser_rounds_halves_away_from_zero():
    def candidate(x):
        return (x.sign() * (x.abs() * 16 + 0.5).floor()).clamp(-128, 127).to(torch.int8)

    def reference(x):
        return (x * 16).round().clamp(-128, 127).to(torch.int8)

    return candidate, reference, [Input("N D", grad=False)], {}


@case
def mish_gradient_overflows():
    def backward(g, x):
        t = F.softplus(x).tanh()
        return (g * (t + x * (1 - t * t) * x.exp() / (1 + x.exp())),)

    return with_backward(F.mish, backward), F.mish, ["N D"], {}


@case
def adam_adds_eps_before_the_bias_correction():
    def moments(g, m, v):
        return 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g

    def candidate(p, g, m, v, step=1):
        m, v = moments(g, m, v)
        rate = 1e-3 * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        return p - rate * m / (v.sqrt() + 1e-8), m, v

    def reference(p, g, m, v, step=1):
        m, v = moments(g, m, v)
        return p - 1e-3 * m / (1 - 0.9**step) / ((v / (1 - 0.999**step)).sqrt() + 1e-8), m, v

    inputs = [Input("N", grad=False)] * 3 + [Input("N", range=(0, 1), grad=False)]
    return candidate, reference, inputs, {"options": {"step": [1, 10, 1000]}}


@case
def linear_resize_extrapolates_at_the_left_edge():
    def candidate(x):
        length = x.shape[2]
        source = (torch.arange(8, dtype=x.dtype) + 0.5) * (length / 8) - 0.5
        left = source.long()
        right = (left + 1).clamp_max(length - 1)
        return torch.lerp(x[..., left], x[..., right], source - left)

    return candidate, lambda x: F.interpolate(x, 8, mode="linear"), ["N C T"], {}


@case
def complex_division_misses_a_conjugate_for_the_divisor():
    def backward(g, a, b):
        return g / b.conj(), -g * (a / b).conj() / b

    inputs = [Input("N D", dtype=torch.complex64)] * 2
    return with_backward(torch.div, backward), torch.div, inputs, {}


@case
def matrix_vector_product_assumes_packed_rows():
    def forward(a, x):
        # The guard checks the inner stride only, so a slice of columns gets through.
        if a.stride(1) != 1 or a.stride(0) < a.shape[1]:
            a = a.contiguous()
        return a.as_strided(a.shape, (a.shape[1], 1)) @ x

    candidate = with_backward(forward, lambda g, a, x: (g.outer(x), g @ a))
    return candidate, torch.mv, ["M K", "K"], {}


@case
def channel_scale_stops_at_the_grid_limit():
    def candidate(x, scale):
        launched = torch.arange(x.shape[0] * x.shape[1]).view(*x.shape[:2], 1) < 65535
        return torch.where(launched, x * scale[:, None], 0)

    return candidate, lambda x, scale: x * scale[:, None], ["N C T", "C"], {}


@case
def segment_mean_counts_in_bytes():
    def mean(x, ids, like, dtype):
        counts = torch.bincount(ids, minlength=len(like)).to(dtype).clamp_min(1)
        return torch.zeros_like(like).index_add(0, ids, x) / counts[:, None]

    return (
        lambda x, ids, like: mean(x, ids, like, torch.uint8),
        lambda x, ids, like: mean(x, ids, like, torch.int64),
        ["N D", index("N", "S"), Input("S D", grad=False)],
        {},
    )


@case
def gelu_calls_single_precision_erf_on_doubles():
    def candidate(x):
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).float().erf().to(x.dtype))

    return candidate, F.gelu, ["N D"], {}


@case
def smooth_l1_gradient_keeps_the_default_threshold():
    def backward(g, x, y, beta=1.0):
        d = x - y
        dx = g * torch.where(d.abs() < 1, d / beta, d.sign()) / d.numel()
        return dx, -dx

    settings = {"options": {"beta": [1.0, 0.5]}}
    return with_backward(F.smooth_l1_loss, backward), F.smooth_l1_loss, ["N D"] * 2, settings


@case
def split_k_matmul_drops_the_remainder():
    def candidate(a, b):
        if a.shape[1] < 512 or a.shape[0] > 16:
            return a @ b
        step = a.shape[1] // 4
        parts = [slice(i * step, (i + 1) * step) for i in range(4)]
        return sum(a[:, part] @ b[part] for part in parts)

    return candidate, torch.mm, ["M K", "K N"], {}


@case
def tanh_gradient_reads_a_transposed_gradient_as_packed():
    def backward(g, x):
        if g.mT.is_contiguous():
            g = g.mT.reshape(g.shape)
        return (g * (1 - x.tanh() ** 2),)

    return with_backward(torch.tanh, backward), torch.tanh, ["N D"], {}


@case
def gradient_clipping_overwrites_its_input():
    def candidate(g):
        norm = g.norm()
        return g.mul_(100 / norm).clone() if norm > 100 else g.clone()

    def reference(g):
        return g * (100 / g.norm()).clamp_max(1)

    return candidate, reference, [Input("N D", grad=False)], {}


@case
def top_k_keeps_too_few_per_block():
    def candidate(x):
        if x.shape[1] <= 256:
            return x.topk(8).values
        best = [tile.topk(min(6, tile.shape[1])).values for tile in x.split(128, 1)]
        return torch.cat(best, 1).topk(8).values

    return candidate, lambda x: x.topk(8).values, [Input("N D", grad=False)], {}


@case
def logsumexp_starts_its_maximum_at_zero():
    def candidate(x):
        top = F.pad(x.detach(), (0, 1)).amax(1)
        return (x - top[:, None]).exp().sum(1).log() + top

    return candidate, lambda x: x.logsumexp(1), ["N D"], {}


@case
def cosine_similarity_clamps_the_product_of_the_norms():
    def candidate(a, b):
        return (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1)).clamp_min(1e-8)

    return candidate, F.cosine_similarity, ["N D", "N D"], {}


@case
def bucket_search_has_a_fixed_number_of_steps():
    def candidate(edges, x):
        edges = F.pad(edges.sort().values, (0, 1), value=math.inf)
        low = torch.zeros_like(x, dtype=torch.int64)
        high = low + len(edges) - 1
        for _ in range(math.ceil(math.log2(max(len(edges) - 1, 2)))):
            middle = (low + high) // 2
            below = edges[middle] < x
            low, high = torch.where(below, middle + 1, low), torch.where(below, high, middle)
        return low

    def reference(edges, x):
        return torch.bucketize(x.contiguous(), edges.sort().values)

    return candidate, reference, [Input("E", grad=False), Input("N", grad=False)], {}
