"""What directional pooling computes.

`pooling_values.json` was computed by the kernels of LandmarkConv's authors.
"""

import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import opbook
from opbook.ops import DIRECTIONS, directional_pool
from opbook.ops.directional_pool import reference
from tests.ops.pooling_cases import (
    DTYPES,
    POOLS,
    QUADRANTS,
    assert_matches_reference,
    every_mode,
    every_pool,
    random_inputs,
    results,
)

ORIGINAL = json.loads(Path(__file__).with_name("pooling_values.json").read_text())
# The other directions are these, mirrored.
ONE_OF_EACH_KIND = [("bottom_right", "max"), ("i3", "max"), ("i8", "max")]
ONE_OF_EACH_KIND += [("top_right", "mean"), ("bottom_left", "select")]
both_backends = pytest.mark.parametrize("backend", ["native", "reference"])


@both_backends
@every_pool
@pytest.mark.parametrize("example", ["guide_example", "ties"])
def test_matches_the_original_kernels(example, direction, mode, backend, device):
    def tensors(source, *names):
        return [
            torch.tensor([[source[name]]], dtype=torch.float64, device=device) for name in names
        ]

    case = ORIGINAL[example]
    [stored] = [r for r in case["results"] if (r["direction"], r["mode"]) == (direction, mode)]
    got = results(*tensors(case, "x", "guide", "grad_y"), direction, mode, backend)
    assert_close(list(got), tensors(stored, "y", "grad_x", "grad_guide"), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("direction", "mode", "fast"),
    [
        *((*pool, True) for pool in POOLS),
        *(pytest.param(*pool, False, marks=pytest.mark.full) for pool in ONE_OF_EACH_KIND),
    ],
)
def test_the_original_gradcheck(direction, mode, fast, device):
    x = torch.randn((4, 4, 8, 8), dtype=torch.float64, device=device, requires_grad=True)
    guide = torch.randn_like(x).sigmoid().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x, guide: directional_pool(x, guide, direction, mode),
        (x, guide),
        eps=1e-6,
        fast_mode=fast,
    )


@every_pool
@pytest.mark.parametrize("plane", [(2, 3), (3, 2), (1, 1), (1, 5), (5, 1)])
def test_small_planes_with_ties_and_hard_guides(plane, direction, mode, device):
    x, guide, grad_y = random_inputs((3, 13, *plane), device)
    x = x.round()
    if mode != "mean":
        guide = torch.randint_like(guide, 3) / 2
    assert_matches_reference(x, guide, grad_y, direction, mode)
    assert_matches_reference(torch.zeros_like(x), None, grad_y, direction, mode)


@st.composite
def layouts(draw):
    """A function that gives a tensor's values another place in memory."""
    order = draw(st.permutations(range(4)))
    gaps = draw(st.tuples(*[st.sampled_from([1, 1, 2])] * 4))
    offset = draw(st.integers(0, 3))

    def relaid(tensor):
        sizes = [tensor.shape[axis] * gaps[axis] + offset for axis in order]
        block = tensor.new_full(sizes, math.nan).permute([order.index(axis) for axis in range(4)])
        view = block[tuple(slice(offset, None, gap) for gap in gaps)]
        return view.copy_(tensor)

    return draw(st.sampled_from([relaid, torch.clone, channels_last]))


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def check_drawn_case(data, device, planes):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 1000)))
    shape = (draw(st.integers(1, 3)), draw(st.sampled_from([1, 3, 5, 16, 19, 51])), *draw(planes))
    broadcast = draw(st.sampled_from([(), (), (1,), (0,), (0, 1), (2,), (3,), (0, 1, 2, 3)]))
    guide_shape = [1 if axis in broadcast else size for axis, size in enumerate(shape)]
    dtype = draw(st.sampled_from(DTYPES))
    x, guide, grad_y = (
        draw(layouts())(t) for t in random_inputs(shape, device, dtype, guide_shape)
    )
    direction, mode = draw(st.sampled_from(POOLS))
    if broadcast and dtype == torch.float32:
        # Small whole numbers and halves, so that the order of a long sum changes little.
        grad_y = grad_y.mul_(2).round_().div_(16)
    if mode == "mean":
        guide = guide.mul_(0.6)  # above 0.5 the recurrence grows, and soon overflows float16
    assert_matches_reference(
        x, draw(st.sampled_from([guide, guide, None])), grad_y, direction, mode
    )


@settings(max_examples=100)
@given(st.data())
def test_any_shape_layout_and_dtype(device, data):
    check_drawn_case(data, device, st.tuples(st.integers(1, 6), st.sampled_from([1, 2, 7, 16, 21])))


@pytest.mark.full
@settings(max_examples=150)
@given(st.data())
def test_any_shape_layout_and_dtype_on_larger_planes(device, data):
    sides = st.tuples(st.integers(1, 9), st.sampled_from([31, 32, 33, 64, 65, 128, 129, 260]))
    check_drawn_case(data, device, st.one_of(sides, sides.map(lambda plane: plane[::-1])))


@pytest.mark.parametrize(
    ("direction", "mode"),
    [("bottom_right", "max"), ("i3", "max"), ("i6", "max"), ("top_right", "mean")],
)
@pytest.mark.parametrize("shape", [(17, 3, 131), (1, 131, 3)])
def test_planes_that_take_several_patches(shape, direction, mode, device):
    assert_matches_reference(*random_inputs(shape, device, torch.float64), direction, mode)


@pytest.mark.full
@pytest.mark.parametrize(
    ("shape", "direction", "mode"),
    [
        *(((2, 45, 70), *pool) for pool in POOLS),
        *((shape, *pool) for shape in [(2, 3, 1100), (2, 1100, 3)] for pool in ONE_OF_EACH_KIND),
    ],
)
def test_planes_wider_and_taller_than_a_block(shape, direction, mode, device):
    x, guide, grad_y = random_inputs(shape, device, torch.float64)
    assert_matches_reference(x, guide * 0.6 if mode == "mean" else guide, grad_y, direction, mode)


@pytest.mark.parametrize(
    ("shape", "guide_shape"),
    [
        ((3, 4), ()),
        ((2, 3, 4), (4,)),
        ((2, 3, 2, 3, 4), (3, 1, 3, 4)),
        ((2, 1, 3, 2, 2, 3), (2, 1, 3, 2, 2, 3)),
        ((0, 3, 4, 5), (1, 3, 4, 5)),
        ((2, 0, 5), (2, 0, 5)),
        ((2, 4, 0), (2, 1, 1)),
    ],
)
@every_mode
def test_any_rank_and_empty_tensors(shape, guide_shape, mode, device):
    x, guide, grad_y = random_inputs(shape, device, guide_shape=guide_shape)
    reversed_axes = list(range(x.dim()))[::-1]
    x = x.permute(reversed_axes).contiguous().permute(reversed_axes)
    assert_matches_reference(x, guide, grad_y, "bottom_left", mode)


@every_pool
@pytest.mark.parametrize(
    ("shape", "guide_channels", "dtype"),
    [
        ((3, 51, 4, 97), 51, torch.float32),
        ((2, 64, 5, 3), 1, torch.bfloat16),
        ((1, 1061, 3, 9), 1061, torch.float64),
    ],
    ids=["spare lanes and long rows", "a broadcast guide", "many channels"],
)
def test_channels_last_gives_the_same_bits(shape, guide_channels, dtype, direction, mode):
    x, guide, grad_y = random_inputs(shape, "cpu", dtype, (shape[0], guide_channels, *shape[2:]))
    inputs = (x, guide * 0.6, grad_y)
    got = results(*map(channels_last, inputs), direction, mode, "native")
    expected = results(*inputs, direction, mode, "native")
    # A broadcast guide's gradient is summed by torch, in an order that depends on the layout.
    compared = 2 if guide_channels == 1 else 3
    assert_close(got[:compared], expected[:compared], rtol=0, atol=0)


@every_pool
@pytest.mark.parametrize(
    ("size", "dtype"),
    [((37, 300), torch.float32), ((18, 131), torch.float64), ((33, 45), torch.bfloat16)],
)
def test_a_plane_alone_gives_the_bits_that_it_gives_among_many(size, dtype, direction, mode):
    """On the CPU, lanes are rows for the first and planes for the second."""
    x, guide, grad_y = random_inputs((32 * torch.get_num_threads(), *size), "cpu", dtype)
    inputs = x.round(), guide, grad_y
    among_many = [t[:1] for t in results(*inputs, direction, mode)]
    for layout in (lambda t: t, lambda t: t.mT.contiguous().mT):
        alone = results(*(layout(t[:1]) for t in inputs), direction, mode)
        assert_close(list(alone), among_many, rtol=0, atol=0)


@every_mode
def test_expanded_inputs_and_the_gradient_of_a_sum(mode, device):
    x, guide, grad_y = random_inputs((1, 20, 1, 17), device)
    shape = (2, 20, 3, 17)
    ones = grad_y.new_ones(()).expand(shape)
    assert_matches_reference(x.expand(shape), guide.expand(shape), ones, "top_right", mode)


def flipped(tensor, direction):
    axes = [axis for axis, word in ((-2, "bottom"), (-1, "right")) if word in direction]
    return tensor.flip(axes)


@pytest.mark.parametrize("direction", QUADRANTS)
@pytest.mark.parametrize(
    ("backend", "shape"), [("reference", (20, 6, 7)), ("native", (20, 70, 300))]
)
def test_without_a_guide_max_is_cummax_twice(backend, shape, direction, device):
    x = torch.randn(shape, device=device)
    x[:10][x[:10] < 1] = -math.inf
    x[::2, 3, 4], x[::3, 2, 5] = math.nan, math.inf
    expected = flipped(flipped(x, direction).cummax(-1).values.cummax(-2).values, direction)
    with opbook.backend(backend):
        assert_close(directional_pool(x, None, direction), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("direction", ["top_left", "i2", "i8"])
@pytest.mark.parametrize("mode", ["max", "select"])
def test_infinities_and_nan_under_a_hard_mask(direction, mode, device):
    x, guide, grad_y = random_inputs((40, 4, 5), device)
    x[x < -1], x[x > 1.5], x[x.abs() < 0.1] = -math.inf, math.inf, math.nan
    direction = direction if mode == "max" else "bottom_right"
    assert_matches_reference(x, guide.round(), grad_y, direction, mode)
    assert results(x, guide.round(), grad_y, direction, mode)[2].isfinite().all()


@pytest.mark.parametrize("direction", ["top_right", "i2", "i8"])
@pytest.mark.parametrize("odd", [0.0, -math.inf, math.inf, math.nan])
@pytest.mark.parametrize("shape", [(64, 5, 19), (1, 18, 50)], ids=["by planes", "by rows"])
def test_one_odd_value_anywhere(shape, odd, direction, device):
    """The CPU takes a shortcut, and must notice where that would go wrong."""
    x, guide, grad_y = random_inputs(shape, device)
    for place in [(0, 2, 9), (-1, 1, 17)]:
        spoiled = x.round()
        spoiled[place] = odd
        assert_matches_reference(spoiled, guide.round(), grad_y, direction, "max")


@both_backends
def test_a_cell_that_wins_or_is_closed_keeps_its_exact_value(backend, device):
    x = torch.full((50, 3, 3), 0.1, device=device)
    with opbook.backend(backend):
        assert torch.equal(directional_pool(x, torch.rand_like(x)), x)
        x = torch.randn_like(x)
        assert torch.equal(directional_pool(x, torch.zeros_like(x)), x)
        assert torch.equal(directional_pool(x, torch.ones_like(x)), directional_pool(x))


@pytest.mark.parametrize("fill", [None, 0.3, 0.999])
def test_the_mean_of_a_large_plane_is_accurate(fill, device):
    x = torch.rand(512, 512) if fill is None else torch.full((512, 512), fill)
    counts = torch.arange(1, 513)
    expected = x.double().cumsum(0).cumsum(1) / counts.outer(counts)
    got = directional_pool(x.to(device), mode="mean")
    assert_close(got.cpu().double(), expected, rtol=0, atol=1e-6)


@both_backends
def test_a_hard_mask_can_make_the_mean_divide_by_zero(backend, device):
    guide = torch.tensor([[0.0, 0, 0], [1, 1, 0], [0, 0, 1]], device=device)
    x = torch.arange(9.0, device=device).reshape(3, 3) ** 2
    with opbook.backend(backend):
        finite = directional_pool(x, guide, mode="mean").isfinite()
    assert finite.flatten().tolist() == [True] * 8 + [False]


def test_all_directions_differ_on_the_companion_grid(device):
    rows = [[2, 19, 17, 12, 20], [3, 18, 1, 4, 9], [14, 23, 25, 8, 15], [7, 24, 5, 22, 6]]
    x = torch.tensor([*rows, [21, 11, 10, 13, 16]], dtype=torch.float64, device=device)
    outcomes = [results(x, None, torch.ones_like(x), direction, "max") for direction in DIRECTIONS]
    for maps in zip(*outcomes, strict=True):
        assert len(torch.stack(maps).unique(dim=0)) == 12


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.hardware
def test_every_half_precision_value_is_read_and_rounded_as_torch_does(dtype, device):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    assert_close(directional_pool(every.view(-1, 1, 1)).flatten(), every, **exactly)
    # Guides outside 0..1 reach past the largest finite value.
    for other in (every.roll(1), every[torch.randperm(2**16)]):
        x = torch.stack([every, other], dim=-1).unsqueeze(-2)
        for guide in (torch.full_like(x, 0.5), (3 * torch.rand(x.shape)).to(x)):
            with opbook.backend("reference"):
                expected = directional_pool(x, guide)
            assert_close(directional_pool(x, guide), expected, **exactly)


def test_half_precision_backward_follows_the_winners_of_forward(device):
    # The middle output is 1 + 2^-9, which beats the last cell but is stored as 1.
    x = torch.tensor([[2.0, 1.0, 1.0]], dtype=torch.bfloat16, device=device)
    guide = x.new_tensor([[1.0, 2.0**-9, 1.0]])
    y, grad_x, grad_guide = results(x, guide, x.new_tensor([[0, 0, 1]]), "top_left", "max")
    assert y.tolist() == [[2, 1, 1]]
    assert grad_x.tolist() == [[2.0**-9, 1, 0]]
    assert grad_guide.tolist() == [[0, 1, 2.0**-9]]


@every_mode
def test_runs_repeat_on_any_thread_count_and_leave_inputs_alone(mode, device):
    inputs = random_inputs((3, 7, 60, 70), device)
    copies = [t.clone() for t in inputs]
    first = results(*inputs, "top_right", mode)
    threads = torch.get_num_threads()
    try:
        for count in (1, 3, 8):  # with 8 threads, 21 planes count as few
            torch.set_num_threads(count)
            assert all(map(torch.equal, results(*inputs, "top_right", mode), first))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, inputs, copies))


@every_mode
@pytest.mark.hardware
def test_offsets_past_32_bits(mode, device):
    # The pages in between are never touched, so this costs address space and no memory.
    storage = torch.empty(2**32 + 64, dtype=torch.bfloat16, device=device)
    x, guide, grad_y = random_inputs((2, 2, 2), device, torch.bfloat16)
    for strides in [(2**32, 2, 1), (2, 2**32, 1), (2, 1, 2**32)]:
        far_apart = storage.as_strided(x.shape, strides).copy_(x)
        assert_matches_reference(far_apart, guide, grad_y, "bottom_right", mode)


@pytest.mark.parametrize(
    ("direction", "mode", "longest"),
    [
        ("i1", "max", 9),
        *(pytest.param(*pool, 1025, marks=pytest.mark.full) for pool in POOLS[3::4]),
    ],
)
@pytest.mark.hardware
def test_verify(direction, mode, longest, device):
    def on_the_cpu(x, guide):  # where its many small steps are quicker
        return reference.directional_pool(x.cpu(), guide.cpu(), direction, mode).to(device)

    opbook.verify(
        lambda x, guide: directional_pool(x, guide, direction, mode),
        on_the_cpu,
        ["N C H W", opbook.Input("N 1 H W", range=(0.2, 0.4) if mode == "mean" else (0, 1))],
        sizes={"H": (0, longest), "W": (0, longest)},
        device=device,
        time_budget=1,
    )
