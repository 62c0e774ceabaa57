import pytest
import torch
from torch.testing import assert_close

import opbook
from opbook.ops import ncrelu
from opbook.ops.ncrelu import reference
from tests.ops.pooling_cases import DTYPES

EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}


def results(function, x, grad_y):
    y = function(x := x.detach().requires_grad_())
    return y, *torch.autograd.grad(y, x, grad_y)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_fixed_values(backend, device):
    x = torch.tensor([[2.0, -3.0, 0.0]], device=device)
    with opbook.backend(backend):
        y, grad_x = results(ncrelu, x, x.new_tensor([[1, 2, 3, 4, 5, 6]]))
    assert (y.tolist(), grad_x.tolist()) == ([[2, 0, 0, 0, -3, 0]], [[1, 5, 0]])


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 5, 3, 1), (3, 7, 61, 67), (2, 3, 2, 3, 2, 5)])
def test_exact_on_the_original_case_and_across_threads(shape, dtype, device):
    x = torch.randn(shape).to(device, dtype)
    grad_y = torch.randn_like(reference.ncrelu(x))
    assert_close(results(ncrelu, x, grad_y), results(reference.ncrelu, x, grad_y), **EXACTLY)


@pytest.mark.full
@pytest.mark.parametrize("shape", ["N C", "N C T", "N C D H W"])
def test_verify_other_ranks(shape, device):
    opbook.verify(
        ncrelu,
        reference.ncrelu,
        [shape],
        dtypes=DTYPES,
        nonfinite=True,
        device=device,
        time_budget=1,
    )


def test_channels_last_stays_channels_last(device):
    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    y, grad_x = results(ncrelu, x, torch.randn(2, 6, 4, 5, device=device))
    assert y.is_contiguous(memory_format=torch.channels_last) and grad_x.stride() == x.stride()


def test_bad_input_is_named():
    with pytest.raises(
        ValueError, match=r"x must have at least 2 dimensions, but got shape \(3,\)"
    ):
        ncrelu(torch.ones(3))
    with pytest.raises(TypeError, match=r"x must be float32, .* but got torch\.int64"):
        ncrelu(torch.ones(2, 2, dtype=torch.int64))
    for grad_y in (torch.ones(2, 3), torch.ones(2, 4).double(), torch.ones(2, 2)):
        with pytest.raises(ValueError, match=r"expected torch.float32 of shape \(2, 4\)"):
            torch.ops.opbook.ncrelu_backward(grad_y, torch.ones(2, 2), "native")
