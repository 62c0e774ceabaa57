import pytest
import torch
from torch.testing import assert_close

from opbook.ops import cdgmm, dgmm
from tests.ops.cases import on, outcome


@pytest.mark.parametrize("backend", ["native", "sim", "reference"])
def test_a_square_takes_the_right_side_unless_told(backend):
    x, d = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([10.0, -1])
    assert on(backend, dgmm)(x, d).tolist() == [[10, -2], [30, -4]]
    assert on(backend, dgmm)(x, d, side="left").tolist() == [[10, 20], [-3, -4]]
    assert on(backend, cdgmm)(x[None], torch.tensor([[0.0, 1], [2, 1]])).tolist() == [
        [[-2, 1], [2, 11]]
    ]


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("shape", [(1, 1), (33, 70), (70, 300), (3, 2, 4, 5), (0, 3), (3, 0)])
def test_against_a_product_with_the_whole_matrix(shape, side, dtype, kernels):
    def with_a_matrix(x, d):
        if side == "right":
            return x @ d.diag()
        return (d.diag() @ x.flatten(1)).view(shape)

    x = torch.randn(shape, dtype=dtype).to(kernels).conj()
    d = torch.randn(shape[0 if side == "left" else -1], dtype=dtype).to(kernels)
    operator = cdgmm if dtype.is_complex else dgmm
    assert_close(outcome(operator, x, d, side=side), outcome(with_a_matrix, x, d))


def test_x_is_kept_only_for_the_diagonals_gradient():
    x, saved = torch.ones(4, 3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()), lambda _: None
    ):
        dgmm(x, torch.ones(3))
    assert saved == [3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dgmm(x, torch.ones(4)), ValueError, "3 on the right or 2 on the left .* has 4"),
        (lambda x: dgmm(x, torch.ones(3), side="left"), ValueError, "length 2 on the left"),
        (lambda x: dgmm(x, torch.ones(3), side="top"), ValueError, "side must be"),
        (
            lambda x: cdgmm(x[None], torch.ones(2, 2)),
            ValueError,
            "x must be complex or have a last",
        ),
        (lambda x: cdgmm(x * 1j, torch.ones(3)), TypeError, "d must have x's dtype"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 3))
