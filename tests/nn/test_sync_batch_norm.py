"""The layer in one process. test_sync_batch_norm_on_ranks.py has it in several."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opbook
from opbook.nn import SyncBatchNorm
from tests.nn.norms import batch, randomized, step

PLAIN = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
SETTINGS = [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False, "eps": 0.5}]


def pair(shape, device="cpu", dtype=torch.float64, **settings):
    plain = randomized(PLAIN[len(shape)](shape[1], dtype=dtype, **settings)).to(device)
    ours = SyncBatchNorm(shape[1], device=device, dtype=dtype, **settings)
    ours.load_state_dict(plain.state_dict())
    return ours, plain


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 7), (3, 2, 4, 5), (2, 3, 2, 3, 2)], ids=str)
def test_without_a_group_it_is_plain_batch_norm(shape, settings, kernels):
    ours, plain = pair(shape, kernels, **settings)
    x, upstream = (t.to(kernels) for t in batch(*shape))
    for scale, is_training in [(1, True), (3, True), (2, False)]:
        got, expected = (step(m.train(is_training), scale * x, upstream) for m in (ours, plain))
        assert_close(got, expected)
    plain.load_state_dict(ours.state_dict())


@pytest.mark.sanitized
@pytest.mark.parametrize("shape", [(3, 37, 9, 13), (2, 2, 50, 47)], ids=str)
@pytest.mark.parametrize("channels_last", ["x", "gradient", "x and gradient", ""])
def test_batches_of_several_pieces_in_each_layout(shape, channels_last, kernels):
    ours, plain = pair(shape, kernels)
    x, upstream = (
        t.to(kernels, memory_format=torch.channels_last) if name in channels_last else t.to(kernels)
        for name, t in zip(("x", "gradient"), batch(*shape), strict=True)
    )
    got = step(ours, x, upstream)
    assert_close(got, step(plain, x, upstream))
    assert got["y"].stride() == x.stride()


@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((2003, 19), ...),
        ((7, 19, 21, 23), (..., slice(1, 20))),
        ((7, 19, 300, 3), (..., slice(1))),
        ((7, 29, 21, 23), (slice(None), slice(3, 22))),
    ],
    ids=["no image", "rows with gaps", "one column", "some of the channels"],
)
def test_channels_last_tiles_stop_at_the_ends_of_rows_and_pieces(shape, part):
    x, upstream = (t.movedim(1, -1).contiguous().movedim(-1, 1)[part] for t in batch(*shape))
    ours, plain = pair(x.shape)
    assert_close(step(ours, x, upstream), step(plain, x.contiguous(), upstream.contiguous()))


def test_channels_last_repeats_on_any_number_of_threads():
    x, upstream = (t.to(memory_format=torch.channels_last) for t in batch(9, 21, 40, 41))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(step(pair(x.shape)[0], x, upstream))
    finally:
        torch.set_num_threads(before)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
    assert_close(results[0], step(pair(x.shape)[1], x, upstream))


@pytest.mark.parametrize("first", [1e4, 0.0], ids=["usual", "an outlier first"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_large_mean_costs_no_accuracy(first, layout, kernels):
    x = (1e4 + torch.randn(8, 2, 16, 16)).to(kernels, memory_format=layout)
    x[0, :, 0, 0] = first
    got = step(pair(x.shape, kernels, torch.float32)[0], x)
    expected = step(pair(x.shape, kernels)[1], x.double())
    assert_close(got, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_with_float32_parameters(dtype, kernels):
    ours, plain = pair((4, 3, 5), kernels, torch.float32)
    x, upstream = (t.to(kernels, dtype) for t in batch(4, 3, 5))
    expected = step(plain, x.float(), upstream)
    expected |= {name: expected[name].to(dtype) for name in ("y", "x")}
    assert_close(step(ours, x, upstream), expected)


def test_odd_buffers_and_layouts_behave_as_in_torch(device):
    ours, plain = pair((64, 3), device, torch.float16)
    x = 400 * torch.randn(64, 3, device=device).half()
    assert_close(step(ours, x)["buffers"], step(plain, x)["buffers"], rtol=2e-3, atol=1e-3)
    ours, plain = pair((2, 3, 2, 3, 4), device)
    for layer in (ours, plain):
        layer.running_mean = layer.running_var = None
    x = batch(2, 3, 2, 3, 4)[0].to(device, memory_format=torch.channels_last_3d)
    assert_close(step(ours, x), step(plain, x))
    assert ours(x).stride() == x.stride()


def test_a_constant_channel_gives_the_bias_and_nan_stays_in_its_channel(kernels):
    ours, _ = pair((4, 3), kernels, torch.float32)
    x = torch.tensor([[0.1, 1, 1], [0.1, torch.nan, 3]], device=kernels).repeat(2, 1)
    y = ours(x)
    assert y[:, 0].eq(ours.bias[0]).all() and y[:, 1].isnan().all() and y[:, 2].isfinite().all()


def test_an_empty_batch_or_a_single_value_leaves_the_running_statistics_alone(kernels):
    ours, plain = pair((0, 3), kernels)
    got = step(ours, torch.empty(0, 3, dtype=torch.float64, device=kernels))
    assert got["y"].shape == (0, 3) and not any(g.any() for g in got["parameters"])
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        ours(torch.ones(1, 3, dtype=torch.float64, device=kernels))
    assert_close(ours.state_dict(), plain.state_dict())


def test_training_between_an_eval_forward_and_its_backward_changes_nothing():
    ours, plain = pair((4, 3))
    x, upstream = batch(4, 3)
    y = ours.eval()(x.requires_grad_())
    ours.train()(5 * x)
    assert_close(torch.autograd.grad(y, x, upstream)[0], step(plain.eval(), x, upstream)["x"])


@pytest.mark.parametrize("momentum", [0.1, None])
def test_it_compiles_whole(momentum, device):
    torch.compiler.reset()
    ours, plain = pair((4, 3, 2), device, momentum=momentum)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for size in (4, 6, 7):
        x = batch(size, 3, 2)[0].to(device)
        assert_close(step(compiled, x), step(plain, x))


def test_the_converter_keeps_tensors_modes_and_sharing():
    twice, frozen = (
        nn.BatchNorm1d(3, eps=0.1, momentum=None),
        nn.BatchNorm1d(3, affine=False).eval(),
    )
    plain = randomized(nn.Sequential(twice, nn.Sequential(nn.Linear(3, 3), frozen), twice)).double()
    model = copy.deepcopy(plain)
    tensors = [*model.parameters(), *model.buffers()]
    model = SyncBatchNorm.convert_sync_batchnorm(model)
    assert model[0] is model[2] and type(model[0]) is type(model[1][1]) is SyncBatchNorm
    assert list(map(id, tensors)) == list(map(id, [*model.parameters(), *model.buffers()]))
    x, twins = batch(5, 3)[0], [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    expected = step(plain, x)
    assert_close([step(m, x) for m in (model, *twins)], [expected] * 3)
    assert type(SyncBatchNorm.convert_sync_batchnorm(nn.SyncBatchNorm(2))) is SyncBatchNorm
    with pytest.raises(ValueError, match="must run once"):
        SyncBatchNorm.convert_sync_batchnorm(nn.LazyBatchNorm1d())


def test_the_reference_has_second_derivatives():
    with opbook.backend("reference"):
        assert torch.autograd.gradgradcheck(pair((4, 3))[0], batch(4, 3)[0].requires_grad_())


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.ones(3), ValueError, "input must have at least 2 dimensions"),
        (torch.ones(2, 4), ValueError, "must have 3 channels, but got 4"),
        (torch.ones(2, 3).long(), TypeError, "input must be float32"),
        (torch.ones(2, 3).double(), TypeError, "weight must have x's dtype"),
        (torch.ones(2, 3, device="meta"), ValueError, "must be on the input's device"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(x, error, message):
    layer = SyncBatchNorm(3)
    with pytest.raises(error, match=message):
        layer(x)
    assert layer.num_batches_tracked == 0
