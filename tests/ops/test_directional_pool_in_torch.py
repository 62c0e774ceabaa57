"""Directional pooling as a PyTorch operator, beyond what test_promises.py asks of all."""

import os
import threading
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import opbook
from opbook.ops import directional_pool
from opbook.ops.directional_pool import passes, reference
from tests.helpers import ROOT, run_python
from tests.ops.pooling_cases import every_mode, random_inputs, results

FORWARD = torch.ops.opbook.directional_pool.default
BACKWARD = torch.ops.opbook.directional_pool_backward.default


@pytest.fixture
def leaves(device):
    x, guide, _ = random_inputs((2, 3, 4, 5), device, torch.float64)
    return x.requires_grad_(), guide.requires_grad_()


@pytest.mark.full
def test_a_first_call_may_build_inside_inductor(tmp_path, device):
    code = f"""
        import torch, opbook
        def model(x, guide):
            return opbook.ops.directional_pool(x * 2, guide.sigmoid(), "i5").square().sum()
        x = torch.randn(2, 3, 4, 5, device="{device}").to(memory_format=torch.channels_last)
        inputs = x.requires_grad_(), torch.randn_like(x).requires_grad_()
        got = torch.autograd.grad(torch.compile(model, fullgraph=True)(*inputs), inputs)
        with opbook.backend("reference"):
            torch.testing.assert_close(got, torch.autograd.grad(model(*inputs), inputs))
        print("equal")
    """
    # Inductor's own build fails if torch's path holds a space.
    (tmp_path / "packages").symlink_to(Path(torch.__file__).parents[1])
    paths = os.pathsep.join([str(ROOT / "lib"), str(tmp_path / "packages")])
    assert run_python(code, TORCH_EXTENSIONS_DIR=tmp_path, PYTHONPATH=paths) == "equal"
    assert list(tmp_path.glob("opbook/directional_pool-*/library.so"))


def test_a_compiled_function_follows_the_backend(monkeypatch):
    torch.compiler.reset()
    compiled = torch.compile(directional_pool, fullgraph=True, backend="eager")
    x = torch.tensor([[2.0, 1.0]])
    assert compiled(x).tolist() == [[2, 2]]
    monkeypatch.setattr(passes.KERNELS, "run", lambda *_, **__: pytest.fail("the kernel ran"))
    with opbook.backend("reference"):
        assert compiled(x).tolist() == [[2, 2]]


@every_mode
@pytest.mark.parametrize("in_dims", [(0, 0), (2, None), (None, 1)])
@pytest.mark.parametrize("batch", [3, 0])
@pytest.mark.filterwarnings("error")
def test_vmap_with_a_guide_of_lower_rank(mode, in_dims, batch, device):
    x, guide, grad_y = random_inputs((batch, 2, 4, 5), device, guide_shape=(batch, 4, 5))
    x, guide = (
        (torch.rand(t.shape[1:], device=device) if dim is None else t).requires_grad_()
        for t, dim in zip((x, guide), in_dims, strict=True)
    )
    moved = [
        t if dim is None else t.movedim(0, dim) for t, dim in zip((x, guide), in_dims, strict=True)
    ]
    y = torch.vmap(lambda x, g: directional_pool(x, g, "top_right", mode), in_dims)(*moved)
    expected = reference.directional_pool(x.expand(y.shape), guide.unsqueeze(-3), "top_right", mode)
    assert_close(y, expected)
    assert_close(*(torch.autograd.grad(out, (x, guide), grad_y) for out in (y, expected)))


def _jvp(pool, x):
    return torch.func.jvp(pool, (x,), (x,))


def _dual_upstream(pool, x):
    y = pool(x)
    with forward_ad.dual_level():
        torch.autograd.grad(y, x, forward_ad.make_dual(x.detach(), x.detach()))


def _second_derivative(pool, x):
    [gradient] = torch.autograd.grad(pool(x).square().sum(), x, create_graph=True)
    torch.autograd.grad((gradient * x).sum(), x)


@every_mode
@pytest.mark.parametrize(
    "differentiate",
    [
        _jvp,
        _dual_upstream,
        _second_derivative,
        lambda pool, x: torch.func.jacfwd(pool)(x),
        lambda pool, x: _jvp(torch.vmap(pool), x),
        lambda pool, x: torch.vmap(lambda x: _jvp(pool, x))(x),
        lambda pool, x: _jvp(lambda x: _jvp(lambda a: pool(x) * a, torch.ones_like(x))[1], x),
        lambda pool, x: torch.func.grad(lambda x: pool(x).sum())(x),
        lambda pool, x: torch.func.hessian(lambda x: pool(x).square().sum())(x),
    ],
)
def test_other_derivatives_raise_where_they_would_be_wrong(differentiate, mode, leaves):
    with pytest.raises(RuntimeError, match=r"has no .* derivatives|functorch transforms"):
        differentiate(lambda x: directional_pool(x, mode=mode), leaves[0])


def test_the_mixed_second_derivative_raises_under_a_constant_upstream(leaves):
    x, guide = leaves
    [grad_guide] = torch.autograd.grad(directional_pool(x, guide).sum(), guide, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad((grad_guide * x).sum(), x)


@every_mode
def test_the_reference_has_the_other_derivatives(mode):
    inputs = [t.requires_grad_() for t in random_inputs((2, 3), "cpu", torch.float64)[:2]]

    def pool(x, guide):
        return directional_pool(x, guide, mode=mode)

    with opbook.backend("reference"):
        assert torch.autograd.gradcheck(pool, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(pool, inputs)


def test_a_graph_traced_without_gradients_can_still_train(leaves):
    y, _ = FORWARD(*leaves, "i4", "max", False, "native")
    expected = results(*leaves, torch.ones_like(y), "i4", "max", "reference")[1:]
    assert_close(torch.autograd.grad(y.sum(), leaves), expected)


def test_channels_last_stays_channels_last(leaves):
    x = leaves[0].contiguous(memory_format=torch.channels_last)
    y, grad_x = results(x, None, torch.randn_like(leaves[0]), "top_left", "max")
    assert y.stride() == grad_x.stride() == x.stride()


def test_backward_runs_on_the_backend_of_forward(monkeypatch, leaves):
    native = directional_pool(*leaves)
    entries, run = [], passes.KERNELS.run
    monkeypatch.setattr(passes.KERNELS, "run", lambda *a, **k: (entries.append(a[0]), run(*a, **k)))
    with opbook.backend("reference"):
        plain = directional_pool(*leaves)
        native.sum().backward()
    plain.sum().backward()
    assert entries == ["max_slope", "guided_max_backward"]


def test_the_backend_belongs_to_one_thread_and_one_block(leaves):
    def is_native():
        return "opbook" in type(directional_pool(*leaves).grad_fn).__name__

    seen = []
    with pytest.raises(KeyError), opbook.backend("reference"):
        thread = threading.Thread(target=lambda: seen.append(is_native()))
        thread.start()
        thread.join()
        seen.append(is_native())
        raise KeyError
    assert [*seen, is_native()] == [True, False, True]
    with pytest.raises(ValueError, match=r"one of native.*'fast'"), opbook.backend("fast"):
        pass


PLANE = torch.ones(3, 4)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[1.0]],), TypeError, "x must be a tensor, but got list"),
        ((PLANE[0],), ValueError, r"x must have at least 2 dimensions, but got shape \(4,\)"),
        ((PLANE.long(),), TypeError, "x must be float32, .* but got torch.int64"),
        ((PLANE.to_sparse(),), TypeError, "x must be a dense tensor, but got torch.sparse_coo"),
        ((PLANE[0, 0].expand(2**31, 2**31),), ValueError, r"x must have fewer than 2\*\*60"),
        ((PLANE, "top_left"), TypeError, "guide must be a tensor, but got str"),
        ((PLANE, PLANE.bool()), TypeError, "guide must be float32, .* but got torch.bool"),
        ((PLANE, PLANE.double()), TypeError, "guide must have x's dtype, torch.float32, but got"),
        ((PLANE, PLANE.T), ValueError, r"guide must broadcast to x's shape, \(3, 4\), .*\(4, 3\)"),
        ((PLANE, PLANE[None]), ValueError, r"guide must broadcast .*\(1, 3, 4\)"),
        ((PLANE, PLANE.to("meta")), ValueError, "guide must be on x's device, cpu, but is on meta"),
        ((PLANE, None, "up"), ValueError, "direction must be one of top_left, .* but got 'up'"),
        ((PLANE, None, "i1", "mean"), ValueError, "bottom_right in mean mode, but got 'i1'"),
        ((PLANE, None, "i1", ["max"]), ValueError, "mode must be one of max, mean, select, but"),
    ],
)
def test_bad_input_is_named(arguments, error, message, backend):
    with opbook.backend(backend), pytest.raises(error, match=message):
        directional_pool(*arguments)


@pytest.mark.parametrize(
    "call",
    [
        lambda: FORWARD(PLANE, PLANE.T, "i1", "max", True, "native"),
        lambda: FORWARD(PLANE.long(), None, "i1", "max", True, "native"),
        lambda: FORWARD(PLANE, None, "i1", "min", True, "native"),
        lambda: FORWARD(PLANE, None, "i1", "max", True, "other"),
        lambda: BACKWARD(PLANE, None, PLANE.byte()[:2], None, "i1", "max", False, "native"),
    ],
)
def test_the_raw_operators_refuse_bad_input_too(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        call()


def test_import_is_light(tmp_path):
    code = """
        import sys, torch, opbook
        opbook.ops.directional_pool(torch.empty(2, 3, device="meta"))
        print([*{"matplotlib", "IPython", "torch.utils.cpp_extension"} & sys.modules.keys()])
    """
    assert run_python(code, TORCH_EXTENSIONS_DIR=tmp_path) == "[]"
    assert not list(tmp_path.iterdir())
