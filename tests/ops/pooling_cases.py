"""The pools, inputs and comparison that the directional pooling tests share."""

import pytest
import torch

import opbook
from opbook.ops import directional_pool

QUADRANTS = ["top_left", "top_right", "bottom_left", "bottom_right"]
OCTANTS = [f"i{number}" for number in range(1, 9)]
POOLS = [(direction, "max") for direction in QUADRANTS + OCTANTS]
POOLS += [(direction, mode) for mode in ("mean", "select") for direction in QUADRANTS]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

every_pool = pytest.mark.parametrize(("direction", "mode"), POOLS)
every_mode = pytest.mark.parametrize("mode", ["max", "mean", "select"])


def random_inputs(shape, device, dtype=torch.float32, guide_shape=None):
    """x, a guide and an upstream gradient. The guide stays where the mean's divisor is positive."""
    guide = 0.3 + 0.4 * torch.rand(shape if guide_shape is None else guide_shape)
    return [t.to(device, dtype) for t in (torch.randn(shape), guide, torch.randn(shape))]


def results(x, guide, grad_y, direction, mode, backend="native"):
    """y and the gradient of each input."""
    x, guide = (None if t is None else t.detach().requires_grad_() for t in (x, guide))
    with opbook.backend(backend):
        y = directional_pool(x, guide, direction, mode)
    return y.detach(), *torch.autograd.grad(y, [x] if guide is None else [x, guide], grad_y)


def assert_matches_reference(x, guide, grad_y, direction, mode):
    on_cpu = [None if t is None else t.cpu() for t in (x, guide, grad_y)]
    expected = results(*on_cpu, direction, mode, "reference")
    got = [t.cpu() for t in results(x, guide, grad_y, direction, mode)]
    if mode != "mean":  # the same arithmetic in the same order
        torch.testing.assert_close(got[0], expected[0], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(got, list(expected), equal_nan=True)
