"""Realistic bugs, each of another kind. `scripts/compare_checkers.py` gives them to others too."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from opbook import Input


@dataclass(frozen=True)
class Pair:
    candidate: Callable
    reference: Callable
    inputs: list
    settings: dict = field(default_factory=dict)
    #: For a bug: the kind of failure, and words that its explanation must hold.
    kind: str = "values"
    says: str = ""


def function(forward, backward):
    """An autograd function. `backward` gets the upstream gradient and then the inputs."""

    class Handwritten(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    def apply(*inputs):
        return Handwritten.apply(*inputs)

    apply.forward, apply.backward = forward, backward
    return apply


def memory(tensor, offset=None):
    """What a kernel sees that takes `data_ptr()` for dense, row-major elements."""
    strides = torch.empty(tensor.shape, device="meta").stride()
    return tensor.as_strided(tensor.shape, strides, offset)


def double(x):
    return 2 * x


def doubling(forward):
    return function(forward, lambda grad, x: 2 * grad)


def product(x, guide):
    return x * guide


def multiplying(forward):
    return function(forward, lambda grad, x, guide: (grad * guide, grad * x))


def row_sum(x):
    return x.sum(-1)


def summing(forward):
    return function(forward, lambda grad, x: grad[..., None].expand_as(x).clone())


def softmax(x):
    return x.softmax(-1)


def doubles_only(count):
    def forward(x):
        y = torch.zeros_like(x, memory_format=torch.contiguous_format)
        y.view(-1)[: count(x)] = 2 * x.flatten()[: count(x)]
        return y

    return doubling(forward)


def leaves_losers_unwritten(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    y[x > 0] = x[x > 0]
    return y


def accumulates_into_empty(x):
    return torch.empty(x.shape[:-1], dtype=x.dtype, device=x.device).add_(x.sum(-1))


def uses_its_input_as_scratch(x):
    return x.data.mul_(2).clone()


def scales_upstream_in_place(grad, x):
    return grad.data.mul_(2) if grad.is_contiguous() else 2 * grad


def writes_past_the_end(x):
    if x.is_contiguous() and x.untyped_storage().nbytes() > (x.numel() + 1) * x.element_size():
        x.data.as_strided((1,), (1,), x.storage_offset() + x.numel()).zero_()
    return 2 * x


def keeps_its_mask_in_a_global():
    last = {}

    def forward(x):
        last["mask"] = x > 0
        return x.relu()

    return function(forward, lambda grad, x: grad * last["mask"])


def returns_one_buffer():
    buffers = {}

    def forward(x):
        buffer = buffers.setdefault((x.shape, x.dtype, x.device), x.new_zeros(x.shape))
        return buffer.copy_(2 * x).data

    return doubling(forward)


def sums_in_a_new_order():
    runs = itertools.count()
    return summing(lambda x: x.roll(next(runs), -1).sum(-1))


def caches_by_version():
    kept = {}

    def shifted(x, by):
        if kept.get("x") is not x or kept["version"] != x._version:
            kept.update(x=x, version=x._version, y=x + by)
        return kept["y"].clone()

    return shifted


def first_maximum(x):
    return x.gather(-1, x.argmax(-1, keepdim=True))


def last_maximum(x):
    return first_maximum(x.flip(-1))


def swaps_height_and_width(x):
    return x.reshape(x.shape[::-1]).cumsum(1).reshape(x.shape)


def scans_each_warp_alone(x):
    return torch.cat([warp.cumsum(-1) for warp in x.split(32, -1)], -1)


def tree_sum_of_a_power_of_two(x):
    while x.shape[-1] > 1:
        half = x.shape[-1] // 2
        x = x[..., :half] + x[..., half : 2 * half]
    return x.sum(-1)


def softmax_without_its_maximum(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def stores_winners_in_a_byte(x):
    return x.gather(-1, x.argmax(-1, keepdim=True) % 256)


def scatters_without_adding(grad, x, index):
    return torch.zeros_like(x).scatter_(0, index, grad), None


def gather(x, index):
    return x[index]


def skips_backward_unless_x_needs_it(x, guide):
    return x * (guide if x.requires_grad else guide.detach() + 0 * guide)


def assumes_both_have_one_layout(x, guide):
    as_x = guide.as_strided(x.shape, x.stride()) if x.stride(1) == 1 < x.stride(3) else guide
    return x * as_x


def shift(x, by=1):
    return x.roll(by, -1)


def skips_the_far_tiles(a, b):
    keep = torch.ones(len(a), b.shape[1], dtype=a.dtype)
    keep[64:, 64:] = 0
    return a @ b * keep


def sums_1024_columns_in_float32(x):
    return (x[:, :1024] if x.dtype == torch.float32 else x).sum(-1)


def variance(x):
    return (x - x.mean(-1, keepdim=True)).square().mean(-1)


def running_maximum(x):
    return x.cummax(-1).values


def starts_from(start):
    return lambda x: running_maximum(x).clamp(min=start)


def caches_by_address():
    cache = {}

    def forward(x, weight):
        # The entry keeps its weight alive, so no other tensor can come to have that address.
        key = weight.data_ptr(), weight.shape, weight.dtype
        return x * cache.setdefault(key, (weight, weight.clone()))[1] if x.numel() else x * weight

    return multiplying(forward)


def keeps_a_shape_in_a_global():
    last = {}

    def forward(x):
        last["count"] = x.shape[-1]
        return x.mean(-1)

    return function(forward, lambda grad, x: (grad / last["count"])[..., None].expand_as(x).clone())


def softplus_that_switches_early(x):
    return torch.where(x >= 2.3, x, F.softplus(x, threshold=2.3))


def loads_aligned_vectors(x):
    is_vectorized = x.is_contiguous() and x.shape[-1] % 4 == 0
    return 2 * (memory(x, x.storage_offset() // 4 * 4) if is_vectorized else x)


def adds_in_its_own_dtype(x):
    total = x.new_zeros(len(x))
    for column in x.unbind(-1):
        total = total + column
    return total


ALL_DTYPES = {"dtypes": [torch.float32, torch.float64, torch.float16, torch.bfloat16]}
ROWS, TWO = ["N C"], ["N C", "N C"]
BUGS = {
    "drops the tail after the last full vector": Pair(
        doubles_only(lambda x: x.numel() // 4 * 4), double, ["N"], says="N is not a multiple of 4"
    ),
    "launches one block only": Pair(
        doubles_only(lambda x: 1024), double, ["N"], says="N is at least 1025"
    ),
    "forgets the carry between warps": Pair(
        scans_each_warp_alone, lambda x: x.cumsum(-1), ROWS, says="C is at least 33"
    ),
    "reduces powers of two only": Pair(summing(tree_sum_of_a_power_of_two), row_sum, ROWS),
    "keeps an index in one byte": Pair(stores_winners_in_a_byte, first_maximum, ROWS),
    "swaps height and width": Pair(swaps_height_and_width, lambda x: x.cumsum(1), ["H W"]),
    "fails on an empty batch": Pair(
        lambda x: 2 * x.reshape(len(x), -1), double, ROWS, kind="exception", says="N is 0"
    ),
    "squeezes a batch of one": Pair(
        lambda x: x.sum(-1, keepdim=True).squeeze(), row_sum, ROWS, kind="shape", says="N is 1"
    ),
    "ignores an input's strides": Pair(
        multiplying(lambda x, guide: x * memory(guide)),
        product,
        TWO,
        says="`guide` is not contiguous",
    ),
    "ignores the storage offset": Pair(
        doubling(lambda x: 2 * x.as_strided(x.shape, x.stride(), 0)), double, ROWS, says="an offset"
    ),
    "ignores the upstream gradient's strides": Pair(
        function(double, lambda grad, x: 2 * memory(grad)),
        double,
        ROWS,
        says="upstream gradient is not",
    ),
    "reads both inputs as channels-last if one is": Pair(
        multiplying(assumes_both_have_one_layout),
        product,
        ["N C H W"] * 2,
        says="`x` is channels-last",
    ),
    "starts a maximum at zero": Pair(lambda x: first_maximum(x).clamp(min=0), first_maximum, ROWS),
    "gives a tie to the wrong side": Pair(last_maximum, first_maximum, ROWS, says="equal values"),
    "has the wrong gradient at zero": Pair(
        function(torch.relu, lambda grad, x: grad * (x >= 0)),
        torch.relu,
        ROWS,
        says="`x` holds zeros",
    ),
    "overflows in exp": Pair(softmax_without_its_maximum, softmax, ROWS, says="large values"),
    "swallows NaN": Pair(
        lambda x: torch.where(x > 0, x, 0), torch.relu, ROWS, {"nonfinite": True}, says="holds NaN"
    ),
    "computes float64 in float32": Pair(
        lambda x: x.float().tanh().to(x.dtype),
        torch.tanh,
        ROWS,
        says="A float32 tensor or constant",
    ),
    "always returns float32": Pair(lambda x: 2 * x.float(), double, ROWS, kind="dtype"),
    "has a constant that is 0.1% off": Pair(lambda x: x.sum(-1) * 1.001, row_sum, ROWS),
    "ignores the upstream gradient": Pair(
        function(double, lambda grad, x: torch.full_like(x, 2)), double, ROWS
    ),
    "has a backward that is right for a summed loss only": Pair(
        function(softmax, lambda grad, x: torch.zeros_like(x)), softmax, ROWS
    ),
    "gives the second input no gradient": Pair(
        function(product, lambda grad, x, guide: (grad * guide, None)), product, TWO
    ),
    "is cut off from autograd": Pair(lambda x: 2 * x.detach(), double, ROWS, kind="no gradient"),
    "overwrites where gradients should add up": Pair(
        function(gather, scatters_without_adding),
        gather,
        ["8", Input("M", dtype=torch.int64, range=(0, 7))],
    ),
    "skips backward when the first input is frozen": Pair(
        skips_backward_unless_x_needs_it, product, TWO, says="`x` needs no gradient"
    ),
    "mishandles one option": Pair(
        lambda x, by=1: x.roll(abs(by), -1),
        shift,
        ROWS,
        {"options": {"by": [1, 2, -1]}},
        says="`by` is -1",
    ),
    "leaves part of its output unwritten": Pair(
        function(leaves_losers_unwritten, lambda grad, x: grad * (x > 0)),
        torch.relu,
        ROWS,
        kind="unwritten",
    ),
    "adds into memory that it never cleared": Pair(
        summing(accumulates_into_empty), row_sum, ROWS, kind="unwritten"
    ),
    "uses its input as scratch": Pair(
        doubling(uses_its_input_as_scratch), double, ROWS, kind="changed input"
    ),
    "edits the upstream gradient": Pair(
        function(double, scales_upstream_in_place), double, ROWS, kind="changed input"
    ),
    "writes one element past its input": Pair(
        doubling(writes_past_the_end), double, ROWS, kind="changed input"
    ),
    "adds in another order each run": Pair(
        sums_in_a_new_order(), row_sum, ROWS, kind="unrepeatable"
    ),
    "saves for backward in a global": Pair(
        keeps_its_mask_in_a_global(), torch.relu, ROWS, kind="shared state"
    ),
    "returns the same buffer each time": Pair(
        returns_one_buffer(), double, ROWS, kind="shared state"
    ),
    "skips the tiles past the first row and column": Pair(
        skips_the_far_tiles, torch.matmul, ["M K", "K N"], says="M is at least 65"
    ),
    "stops after 65,535 elements": Pair(doubles_only(lambda x: 65_535), double, ["N C H W"]),
    "stops after a million elements of a vector": Pair(
        doubles_only(lambda x: 10**6), double, ["N"], {"level": "forward"}
    ),
    "drops long rows' tails in one dtype": Pair(
        sums_1024_columns_in_float32, row_sum, ROWS, ALL_DTYPES, says="the dtype is float32"
    ),
    "saturates too early": Pair(lambda x: torch.where(x >= 5, 6, x.relu()), F.relu6, ROWS),
    "has the wrong gradient at 6": Pair(
        function(F.relu6, lambda grad, x: grad * ((x > 0) & (x <= 6))), F.relu6, ROWS
    ),
    "rounds a scaled half away from zero": Pair(
        lambda x: (x.sign() * (x.abs() * 64 + 0.5).floor()) / 64,
        lambda x: (x * 64).round() / 64,
        ROWS,
    ),
    "is wrong just at a threshold of its own": Pair(
        softplus_that_switches_early,
        lambda x: F.softplus(x, threshold=2.3),
        ROWS,
        says="may be a threshold",
    ),
    "rounds halves away from zero": Pair(
        lambda x: (x.abs() * 2 + 0.5).floor() * x.sign(),
        lambda x: (x * 2).round(),
        [Input("N", range=(-0.25, 0.25))],
    ),
    "takes variance from raw squares": Pair(
        lambda x: x.square().mean(-1) - x.mean(-1).square(), variance, ROWS, says="a large mean"
    ),
    "starts a maximum at -1000": Pair(
        starts_from(-1000), running_maximum, ROWS, {"level": "forward"}
    ),
    "starts a maximum at -1e30": Pair(starts_from(-1e30), running_maximum, ROWS, says="lowest"),
    "starts a maximum at -1e18 in float64": Pair(
        starts_from(-1e18), running_maximum, ROWS, {"dtypes": [torch.float64]}, says="lowest"
    ),
    "adds its epsilon after the root": Pair(
        lambda x: x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-12),
        lambda x: x / (x.square().mean(-1, keepdim=True) + 1e-12).sqrt(),
        [Input("N C", grad=False)],
        {"dtypes": [torch.float32], "sizes": {"C": 64}},
    ),
    "loads vectors that are not aligned": Pair(
        doubling(loads_aligned_vectors), double, ROWS, says="an offset"
    ),
    "accumulates in half precision": Pair(
        summing(adds_in_its_own_dtype), row_sum, ROWS, {"dtypes": [torch.bfloat16]}
    ),
    "caches a weight by its address": Pair(caches_by_address(), product, TWO, kind="stale"),
    "leaves an option out of its cache's key": Pair(
        caches_by_version(),
        lambda x, by: x + by,
        [Input("N", grad=False)],
        {"options": {"by": [1, 2]}},
        kind="stale",
        says="other options",
    ),
    "saves a size in a global": Pair(
        keeps_a_shape_in_a_global(), lambda x: x.mean(-1), ROWS, kind="shared state"
    ),
}
