"""What the candidate is really given, as seen from inside it."""

import itertools
import time
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opbook import Input, verify
from opbook.verification.covering import Covering, Factor
from tests.verification.failures import failure_of, quick
from tests.verification.gallery import double, function

pytestmark = pytest.mark.slow


class Seen(NamedTuple):
    shape: tuple
    dtype: torch.dtype
    scale: int
    layout: str
    values: str
    has_gradient: bool


def layout_of(x):
    if x.storage_offset():
        return "offset"
    return "contiguous" if x.is_contiguous() else "expanded" if 0 in x.stride() else "strided"


def values_of(x):
    if x.numel() < 100 or 0 in x.stride():
        return "few"
    if (x < -1000).all():
        return "far below"
    if (x == 6).any() and (x == -2.5).any():
        return "halves"
    return "sorted" if (x.flatten().diff() > 0).all() else "other"


def test_every_pair_of_factors_meets():
    calls = set()

    def candidate(x, scale):
        kinds = layout_of(x), values_of(x.detach()), x.requires_grad
        calls.add(Seen(tuple(x.shape), x.dtype, scale, *kinds))
        return scale * x

    dtypes, tops = [torch.float32, torch.float64, torch.bfloat16], (300, 200, 100)
    sizes = {name: (0, top) for name, top in zip("ABC", tops, strict=True)}
    settings = {"sizes": sizes, "dtypes": dtypes, "options": {"scale": [1, 2, 4]}}
    report = verify(candidate, lambda x, scale: x * scale, ["A B C"], time_budget=600, **settings)

    factors = {
        **{f"axis {i}": [lambda c, i=i: c.shape[i] == tops[i]] for i in range(3)},
        "dtype": [lambda c, d=d: c.dtype == d for d in dtypes],
        "option": [lambda c, s=s: c.scale == s for s in (1, 2, 4)],
        "layout": [lambda c, k=k: c.layout == k for k in ("contiguous", "offset", "strided")],
        "values": [lambda c, k=k: c.values == k for k in ("far below", "halves", "other")],
        "gradient": [lambda c: c.has_gradient, lambda c: not c.has_gradient],
    }
    for (one, its), (other, theirs) in itertools.combinations(factors.items(), 2):
        for (i, a), (j, b) in itertools.product(enumerate(its), enumerate(theirs)):
            assert any(a(call) and b(call) for call in calls), (one, i, other, j)
    largest = max(torch.Size(call.shape).numel() for call in calls)
    assert largest >= 2**20
    assert any(f"largest tensor: {largest:,} elements" in line for line in report.tried)
    assert not any("cut" in line or "pair" in line for line in report.not_tried)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 3), st.booleans()), max_size=5))
def test_a_covering_array_has_each_pair_with_nothing_to_hide_it(forms):
    factors = {
        f"f{i}": Factor(range(cheap), range(10, 10 + rare), hides)
        for i, (cheap, rare, hides) in enumerate(forms)
    }
    rows = list(Covering(factors).rows())
    for (a, one), (b, other) in itertools.combinations(factors.items(), 2):
        for x, y in itertools.product([*one.cheap, *one.rare], [*other.cheap, *other.rare]):
            assert any(
                (row[a], row[b]) == (x, y)
                and all(row[n] < 10 for n, f in factors.items() if f.hides and n not in (a, b))
                for row in rows
            )


def calls_of(inputs, **settings):
    """What the candidate was given in each call, and each upstream gradient."""
    calls, upstream = [], []

    def forward(*tensors):
        calls.append(tensors)
        return 2 * tensors[0]

    def backward(grad, *tensors):
        upstream.append(grad)
        return 2 * grad, *[None] * (len(tensors) - 1)

    report = quick(function(forward, backward), lambda x, *_: 2 * x, inputs, **settings)
    return calls, upstream, report


def test_the_plan_covers_edge_sizes_and_each_input_on_its_own():
    calls, upstream, _ = calls_of(["N C H W", "N 1 H W"])
    xs = [x for x, _ in calls]
    assert all(guide.shape == x[:, :1].shape for x, guide in calls if x.shape[1])
    for axis in range(4):
        assert {0, 1, 15, 17, 31, 32, 33, 257, 1025} <= {x.shape[axis] for x in xs}
    for tensors in (xs, [guide for _, guide in calls], upstream):
        assert any(t.storage_offset() for t in tensors)
        assert {0, 1, 2} <= {t.stride(-1) for t in tensors}
    assert any(x.stride(1) == 1 < x.stride(3) and guide.is_contiguous() for x, guide in calls)
    large = [x for x in xs if x.numel() > 100]
    assert any((x < 0).all() for x in large) and any((x == 0).sum() > 20 for x in large)
    assert all(x.isfinite().all() for x in xs)


def test_a_rich_description_is_kept_to():
    inputs = [
        Input("N 2*C+1", range=(0.5, 2)),
        Input("K 3", dtype=torch.int32, range=(0, 4)),
        Input("", grad=False),
    ]
    sizes = {"N": (2, 40), "K": 6}
    calls, _, report = calls_of(inputs, sizes=sizes, dtypes=[torch.bfloat16], nonfinite=True)
    assert {len(x) for x, _, _ in calls} >= {2, 40}
    for x, index, scalar in calls:
        assert 2 <= len(x) <= 40 and x.shape[1] % 2 and x.dtype == torch.bfloat16
        assert ((x >= 0.5) & (x <= 2) | ~x.isfinite()).all()
        assert index.shape == (6, 3) and index.dtype == torch.int32
        assert 0 <= index.min() <= index.max() <= 4
        assert scalar.shape == () and not scalar.requires_grad
    assert any(x.isnan().any() for x, _, _ in calls) and any(x.isinf().any() for x, _, _ in calls)
    assert "gradients of x1, x2" in report.not_tried


@pytest.mark.parametrize("members", [{16, 128}, {3, 16, 40}, set(range(10, 200, 10))])
def test_a_set_of_sizes_means_those_sizes(members):
    calls, _, report = calls_of(["N D"], sizes={"D": members}, level="forward")
    assert {x.shape[1] for (x,) in calls} == members
    assert f"D {{{', '.join(map(str, sorted(members)))}}}" in repr(report)


def test_an_index_keeps_to_the_size_that_its_range_names():
    index = Input("N", dtype=torch.int64, range=("-C", "C-1"))
    calls = [(x, i) for x, i in calls_of(["N C", index], level="forward")[0] if len(i)]
    assert all(-x.shape[1] <= i.min() <= i.max() < x.shape[1] for x, i in calls)
    assert any(x.shape[1] > 15 and i.max() == x.shape[1] - 1 for x, i in calls)


def test_the_seed_decides_everything():
    def fingerprint(seed):
        calls = calls_of(["N C"], level="forward", seed=seed, sizes={"N": (0, 99)}, time_budget=99)
        return [(x.shape, x.double().tanh().sum().item()) for (x,) in calls[0]]

    state = torch.get_rng_state()
    assert fingerprint(1) == fingerprint(1) != fingerprint(2)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_slow_function_gets_smaller_cases_and_the_report_says_so(monkeypatch):
    clock, sizes = [0.0], []

    def slow(x):  # a millisecond for a thousand elements
        clock[0] += x.numel() / 1e6
        sizes.append(x.shape)
        return 2 * x

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    report = verify(slow, double, ["N C"], level="forward", time_budget=4)
    assert 10_000 < max(size.numel() for size in sizes) <= 100_000
    assert {1025} <= {size[0] for size in sizes} & {size[1] for size in sizes}
    [cut] = [line for line in report.not_tried if "time_budget" in line]
    assert "N=1025 C=1025 to " in cut


def test_a_result_that_grows_as_a_square_stays_within_memory():
    sizes = []

    def outer(x):
        sizes.append(len(x))
        return x[:, None] * x

    verify(outer, outer, ["N"], level="forward", dtypes=[torch.float32], time_budget=600)
    assert 1025 <= max(sizes) < 5000


def test_a_reference_with_limits_still_meets_every_pair():
    def pairs(x):
        assert x.shape[1] % 2 == 0 and 8 <= x.shape[1] <= 600
        return x[:, ::2] * x[:, 1::2]

    def wrong_when_long(x):
        return pairs(x) * (1 + (x.shape[1] > 500 and x.dtype == torch.float64))

    assert failure_of(wrong_when_long, pairs, ["N C"], level="forward").kind == "values"
