"""The originals' own cases, through the originals' import paths."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import opbook
from opbook.compat import pyinn
from opbook.compat.functions.dynamic_avg_pooling import dynamic_avg_pooling
from opbook.compat.pyinn.modules import Conv2dDepthwise
from tests.ops.cases import outcome

EXACTLY = {"rtol": 0, "atol": 0}


def assert_same(got, expected, exact=False):
    """The originals hold float32 gradients to 1e-6, which suits values of order one."""
    assert_close(got[0], expected[0], **(EXACTLY if exact else {}))
    for mine, right in zip(got[1:], expected[1:], strict=True):
        assert_close(mine, right, rtol=0, atol=1e-6 * max(1, right.abs().max().item()))


def test_dynamic_avg_pooling(kernels):
    def loop(f, z, h):
        return torch.stack([h := f[:, :, t] * h + z[:, :, t] for t in range(10)], 2)

    inputs = [torch.rand(shape, device=kernels) for shape in [(7, 32, 10), (7, 32, 10), (7, 32)]]
    assert_same(outcome(dynamic_avg_pooling, *inputs), outcome(loop, *inputs))


def test_ncrelu(kernels):
    x = torch.randn(2, 5, 3, 1, device=kernels)
    expected = outcome(lambda x: torch.cat([x.relu(), -(-x).relu()], 1), x)
    assert_close(outcome(lambda x: pyinn.ncrelu(input=x), x), expected, **EXACTLY)


@pytest.mark.parametrize("shape", [(8,), (16, 1)])
def test_dgmm(shape, kernels):
    inputs = torch.randn(16, 8, device=kernels), torch.randn(shape[0], device=kernels)
    got = outcome(lambda a, d: pyinn.dgmm(input=a, x=d), *inputs)
    assert_same(got, outcome(lambda a, d: a * d.view(shape), *inputs), exact=True)


@pytest.mark.parametrize(
    ("shape", "view"), [((16, 8, 2), (16, 8, 2)), ((1, 3, 40, 40, 2), (3, 1600, 2))]
)
def test_cdgmm(shape, view, kernels):
    def in_torch(a, d):
        return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(d))

    inputs = torch.randn(shape, device=kernels).view(view), torch.randn(view[1:], device=kernels)
    assert_same(outcome(pyinn.cdgmm, *inputs), outcome(in_torch, *inputs))


@pytest.mark.parametrize("shape", [(8, 7, 7), (4, 8, 7, 7)])
def test_im2col_round_trip(shape, kernels):
    x = torch.randn(shape, device=kernels)
    columns = pyinn.im2col(x, (1, 1), (1, 1), (0, 0))
    assert columns.shape == (*shape[:-2], 1, 1, 7, 7)
    assert pyinn.col2im(columns, 1, 1, 0).equal(x)


def test_conv2d_depthwise(kernels):
    shapes = [(1, 6, 5, 5), (6, 1, 3, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, device=kernels) for shape in shapes]
    got = outcome(pyinn.conv2d_depthwise, *inputs, padding=1)
    assert_close(got, outcome(F.conv2d, *inputs, padding=1, groups=6), rtol=0, atol=1e-9)
    leaves = [t.requires_grad_() for t in inputs]
    assert torch.autograd.gradcheck(
        lambda x, w: pyinn.conv2d_depthwise(x, w, padding=1), leaves, fast_mode=True
    )


def test_weights_of_another_dtype_on_the_last_device(kernels):
    where = (
        torch.device("cuda", torch.cuda.device_count() - 1) if kernels.type == "cuda" else kernels
    )
    x, weight = torch.randn(1, 6, 5, 5, device=where), torch.randn(6, 1, 3, 3, device=where)
    got = outcome(pyinn.conv2d_depthwise, x, weight.double(), padding=1)
    expected = outcome(pyinn.conv2d_depthwise, x, weight, padding=1)
    assert_close(got, [*expected[:2], expected[2].double()], **EXACTLY)


def test_the_module_on_the_cpu_and_in_cuda(kernels):
    assert pyinn.Conv2dDepthwise is Conv2dDepthwise
    module, x = Conv2dDepthwise(channels=8, kernel_size=3), torch.randn(1, 8, 5, 5)
    with opbook.backend("native"):
        expected = module(x)
    assert_close(module.to(kernels)(x.to(kernels)).cpu(), expected)
