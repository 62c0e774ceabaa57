import pickle

import pytest
import torch
from torch.testing import assert_close

from opbook.compat.layers import aconv4, conv4, conv8, gconv4
from opbook.ops.directional_pool import reference
from tests.ops.pooling_cases import OCTANTS, QUADRANTS, random_inputs

CORNERS = ["TopLeftPool", "TopRightPool", "BottomLeftPool", "BottomRightPool"]


@pytest.mark.parametrize(
    ("module", "convolution", "pools", "directions", "mode"),
    [
        (conv4, "PConv2d4", CORNERS, QUADRANTS, "max"),
        (conv8, "PConv2d8", [f"I{n}Pool" for n in range(1, 9)], OCTANTS, "max"),
        (aconv4, "AConv2d4", [f"R{n}Pool" for n in range(1, 5)], QUADRANTS, "mean"),
        (gconv4, "GConv2d4", CORNERS, QUADRANTS, "select"),
    ],
)
def test_every_name_of_the_original(module, convolution, pools, directions, mode, device):
    assert sorted(module.__all__) == sorted([convolution, *pools])
    x, guide, _ = random_inputs((2, len(pools), 3, 5), device, torch.float64)
    for used in (guide, None):
        expected = [reference.directional_pool(x, used, name, mode) for name in directions]
        assert_close([getattr(module, name)()(x, guide=used) for name in pools], expected)

        layer = getattr(module, convolution)(len(pools), 2, kernel_size=3, padding=1).to(x)
        pooled = torch.stack([y[:, channel] for channel, y in enumerate(expected)], dim=1)
        assert_close(
            pickle.loads(pickle.dumps(layer))(x, used), torch.nn.Conv2d.forward(layer, pooled)
        )


def test_the_original_hooks_on_the_guide_example(device):
    guide = torch.zeros(1, 1, 5, 5, dtype=torch.float64, device=device)
    guide[..., 2, 2] = 1
    x = (1 - guide).requires_grad_()
    y = conv4.TopLeftPool()(x, guide.requires_grad_())
    seen = {}
    for name, tensor in {"y": y, "x": x, "guide": guide}.items():
        tensor.register_hook(lambda gradient, name=name: seen.update({name: gradient}))
    y.sum().backward()

    grad_x = torch.ones_like(x)
    grad_x[..., 2, 1:3] = torch.tensor([2, 0])
    assert_close(seen, {"y": torch.ones_like(x), "x": grad_x, "guide": guide.detach()})
