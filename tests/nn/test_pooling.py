import copy
import pickle

import pytest
import torch
from torch.nn.functional import conv2d
from torch.testing import assert_close

from opbook.nn import DirectionalPool, LandmarkConv2d
from opbook.ops.directional_pool import reference
from tests.ops.pooling_cases import OCTANTS, QUADRANTS, random_inputs


def test_the_pool_passes_on_its_options(device):
    x, guide, _ = random_inputs((2, 3, 4), device)
    pool = DirectionalPool("bottom_left", "mean")
    assert_close(pool(x, guide), reference.directional_pool(x, guide, "bottom_left", "mean"))
    assert repr(pool) == "DirectionalPool(direction='bottom_left', mode='mean')"


@pytest.mark.parametrize(
    ("names", "mode"),
    [(QUADRANTS, "max"), (OCTANTS, "max"), (QUADRANTS, "mean"), (QUADRANTS, "select")],
)
@pytest.mark.parametrize("guide_shape", [(2, 16, 4, 5), (2, 1, 4, 5), (4, 5)])
def test_each_group_of_channels_has_its_direction(names, mode, guide_shape, device):
    layer = LandmarkConv2d(16, 3, 3, padding=1, directions=len(names), mode=mode)
    layer.to(device, torch.float64)
    x, guide, _ = random_inputs((2, 16, 4, 5), device, torch.float64, guide_shape)
    leaves = [x.requires_grad_(), guide.requires_grad_(), *layer.parameters()]
    width = 16 // len(names)
    pooled = [
        reference.directional_pool(x, guide, name, mode)[:, index * width : (index + 1) * width]
        for index, name in enumerate(names)
    ]
    expected = conv2d(torch.cat(pooled, dim=1), layer.weight, layer.bias, padding=1)
    got, upstream = layer(x, guide), torch.randn_like(expected)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (got, expected)))


def test_it_exports_with_a_dynamic_batch():
    layer, batch = LandmarkConv2d(4, 2, 1), {0: torch.export.Dim("batch")}
    exported = torch.export.export(layer, (torch.randn(3, 4, 5, 6),), dynamic_shapes=[batch])
    x = torch.randn(7, 4, 5, 6)
    assert_close(exported.module()(x), layer(x))


def test_it_is_a_conv2d_with_the_same_state():
    layer, plain = LandmarkConv2d(8, 2, 1), torch.nn.Conv2d(8, 2, 1)
    layer.load_state_dict(plain.state_dict())
    one_cell = torch.randn(3, 8, 1, 1)
    assert_close(layer(one_cell), plain(one_cell))

    x = torch.randn(2, 8, 3, 4)
    assert_close(layer(x[1]), layer(x)[1])
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(clone(x), layer(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DirectionalPool("i1", "select"), "direction must be one of .* in select mode"),
        (lambda: LandmarkConv2d(6, 2, 1), "in_channels must be a multiple of 4, .* got 6"),
        (lambda: LandmarkConv2d(6, 2, 1, directions=3), "directions must be 4 or 8, but got 3"),
        (lambda: LandmarkConv2d(8, 2, 1, directions=8, mode="mean"), "must be 4 in mean mode"),
        (lambda: LandmarkConv2d(8, 2, 1, mode="min"), "mode must be one of"),
        (lambda: LandmarkConv2d(8, 2, 1)(torch.ones(1, 3, 2, 2)), "x must have 8 channels"),
        (
            lambda: LandmarkConv2d(8, 2, 1)(torch.ones(1, 8, 2, 2), torch.ones(1, 4, 2, 2)),
            "guide must broadcast",
        ),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
