import pytest
import torch
from torch.testing import assert_close

import opbook
from opbook.ops import linear_scan
from tests.ops.cases import on, outcome


@pytest.mark.parametrize("backend", ["native", "sim", "reference"])
def test_values_worked_by_hand(backend):
    f, z, h0 = (
        torch.tensor([[row]], requires_grad=True) for row in ([0.5, 0, -2], [1.0, 2, 3], 4.0)
    )
    h = on(backend, linear_scan)(f, z, h0)
    gradients = torch.autograd.grad(h, (f, z, h0), torch.tensor([[[1.0, 10, 100]]]))
    assert [t.flatten().tolist() for t in (h, *gradients)] == [
        [3, 2, -1],
        [4, -570, 200],
        [1, -190, 100],
        [0.5],
    ]
    assert on(backend, linear_scan)(f, z, h0, reverse=True).flatten().tolist() == [2, 2, -5]


@pytest.mark.sanitized
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 3, 31), (3, 1, 33), (2, 2, 256), (1, 2, 1100), (0, 2, 3), (2, 3, 0)]
)
def test_any_length_with_gates_of_every_kind(shape, reverse, kernels):
    kinds = torch.tensor([0, 1, 1, -1, 1e-30, 1e-300, -0.5, 0.99, 1.01], dtype=torch.float64)
    f = kinds[torch.randint(len(kinds), shape)].to(kernels)
    inputs = f, torch.randn_like(f), torch.randn(shape[:2]).to(f)
    for given in (inputs, inputs[:2]):
        expected = outcome(on("reference", linear_scan), *given, reverse=reverse)
        assert_close(outcome(linear_scan, *given, reverse=reverse), expected)


def test_gates_of_0_and_1_are_exact(kernels):
    z = torch.randint(-9, 9, (1, 2, 700)).to(kernels, torch.float32)
    assert linear_scan(torch.zeros_like(z), z, z[..., 0] + 1).equal(z)
    assert linear_scan(torch.ones_like(z), z).equal(z.cumsum(2))


def test_pieces_with_carried_state_equal_one_call(kernels):
    f, z = torch.rand(2, 2, 3, 90, device=kernels)
    first = linear_scan(f[..., :37], z[..., :37])
    second = linear_scan(f[..., 37:], z[..., 37:], first[..., -1])
    assert_close(torch.cat([first, second], 2), linear_scan(f, z))


def test_a_long_half_precision_sum_is_kept_in_float32(kernels):
    ones = torch.ones(1, 1, 1024, dtype=torch.bfloat16, device=kernels)
    assert linear_scan(ones, ones)[0, 0, -1] == 1024  # in bfloat16 it would stick at 256


def test_simulated_reads_and_writes_are_coalesced():
    f = torch.rand(1, 2, 512)
    with opbook.trace() as trace:
        on("sim", linear_scan)(f, f.clone())
    assert (trace.launches[0].sectors, trace.launches[0].bank_conflicts) == (3 * f.nbytes // 32, 0)


def test_bad_input_is_named():
    f = torch.ones(2, 3, 4)
    with pytest.raises(ValueError, match=r"z must have shape \(2, 3, 4\), but got \(2, 3, 1\)"):
        linear_scan(f, f[..., :1])
    with pytest.raises(ValueError, match=r"h0 must have shape \(2, 3\), but got \(2, 3, 4\)"):
        linear_scan(f, f, f)
    with pytest.raises(TypeError, match="reverse must be True or False"):
        linear_scan(f, f, reverse="yes")
