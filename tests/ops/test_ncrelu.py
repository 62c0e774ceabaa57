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


@pytest.mark.parametrize(
    "shape",
    ["N C H W", *(pytest.param(s, marks=pytest.mark.full) for s in ("N C", "N C T", "N C D H W"))],
)
def test_verify(shape, device):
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


@pytest.mark.hardware
def test_offsets_past_32_bits(device):
    storage = torch.empty(2**32 + 64, dtype=torch.bfloat16, device=device)
    x = torch.randn(2, 2).to(storage)
    for strides in [(2**32, 1), (1, 2**32)]:
        assert_close(ncrelu(storage.as_strided(x.shape, strides).copy_(x)), reference.ncrelu(x))


def test_opcheck_gradcheck_compile_and_autocast(device):
    x = torch.randn(2, 3, 4, 5, dtype=torch.float64, device=device)
    x = x.contiguous(memory_format=torch.channels_last)
    grad_y = torch.randn_like(ncrelu(x))
    torch.library.opcheck(torch.ops.opbook.ncrelu_backward.default, (grad_y, x, "native"))
    torch.library.opcheck(torch.ops.opbook.ncrelu.default, (x.requires_grad_(), "native"))
    assert torch.autograd.gradcheck(ncrelu, x)
    compiled = torch.compile(ncrelu, fullgraph=True, backend="aot_eager")
    assert_close(results(compiled, x, grad_y), results(reference.ncrelu, x, grad_y))
    with torch.autocast(device.type, torch.bfloat16):
        assert [ncrelu(t).dtype for t in (x.float(), x.bfloat16())] == [
            torch.float32,
            torch.bfloat16,
        ]


@pytest.mark.parametrize("batch", [3, 0])
@pytest.mark.filterwarnings("error")
def test_vmap_forward_and_over_backward(batch, device):
    x, grad_y = torch.randn(2, 4, batch, device=device), torch.randn(2, 8, batch, device=device)
    assert_close(results(torch.vmap(ncrelu, 2, 2), x, grad_y), results(reference.ncrelu, x, grad_y))

    leaf = torch.randn(2, 4, device=device, requires_grad=True)
    y = ncrelu(leaf)
    [got] = torch.vmap(lambda g: torch.autograd.grad(y, leaf, g), 2, 2)(grad_y)
    assert_close(got, results(reference.ncrelu, leaf[..., None].expand(x.shape), grad_y)[1])


def test_other_derivatives_raise_and_an_edited_input_is_noticed():
    x = torch.randn(2, 3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="ncrelu has no forward-mode"):
        torch.func.jvp(ncrelu, (x,), (x,))
    [gradient] = torch.autograd.grad(ncrelu(x).square().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="ncrelu has no second"):
        gradient.sum().backward()
    y = ncrelu(inner := x.clone())
    inner.neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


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
