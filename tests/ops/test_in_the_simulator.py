"""Every operator's CUDA, and the host code that shapes its launches, with all checks on."""

import functools

import pytest
import torch
from torch.testing import assert_close

import opbook
from opbook.ops import directional_pool, ncrelu
from opbook.sim import limits
from tests.ops.cases import on
from tests.ops.pooling_cases import DTYPES, every_pool, random_inputs, results


def test_forward_and_backward_are_simulated_wherever_backward_is_called():
    x = torch.randn(2, 3, 4, 5, requires_grad=True)
    with opbook.trace() as trace:
        on("sim", ncrelu)(on("sim", directional_pool)(x)).sum().backward()
        ncrelu(x).sum().backward()
    kernels = [launch.kernel for launch in trace.launches]
    assert kernels == ["wavefront", "elementwise", "elementwise", "wavefront"]


def test_a_first_simulated_call_can_be_compiled_and_batched():
    x = torch.randn(3, 2, 4, 5)
    compiled = torch.compile(torch.vmap(directional_pool), fullgraph=True, backend="aot_eager")
    with opbook.trace() as trace:
        assert_close(on("sim", compiled)(x), compiled(x))
    assert len(trace.launches) == 1


@pytest.mark.full
def test_verify_ncrelu():
    simulated, reference = on("sim", ncrelu), on("reference", ncrelu)
    opbook.verify(simulated, reference, ["N C H W"], dtypes=DTYPES, nonfinite=True, time_budget=1)


@pytest.mark.full
@pytest.mark.parametrize(
    ("direction", "mode", "height", "width"),
    [
        ("i3", "max", 9, 9),
        ("i8", "max", 1025, 65),
        ("top_right", "mean", 65, 1025),
        ("bottom_left", "select", 1025, 1025),
    ],
)
def test_verify_pooling(direction, mode, height, width):
    pool = functools.partial(directional_pool, direction=direction, mode=mode)
    opbook.verify(
        on("sim", pool),
        on("reference", pool),
        ["N C H W", opbook.Input("N 1 H W", range=(0.2, 0.4) if mode == "mean" else (0, 1))],
        sizes={"N": (0, 2), "C": 2 if height == 9 else 1, "H": (0, height), "W": (0, width)},
        time_budget=1,
    )


@every_pool
def test_pooling_equals_the_cpu_bit_for_bit(direction, mode):
    for dtype in DTYPES:
        x, guide, grad_y = random_inputs((2, 11, 35), "cpu", dtype)
        for case in ((x, guide, grad_y, direction, mode), (x, None, grad_y, direction, mode)):
            assert_close(results(*case, "sim"), results(*case), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("multiprocessors", "model", "shape", "block"),
    [
        (40, "T4", (1, 9, 1030), 192),  # strips that are joined by seams
        (40, "T4", (1, 1030, 40), 64),
        (132, "H100", (1, 45, 1030), 352),
        (1, "T4", (17, 9, 70), 32),  # more planes than fill the GPU
        pytest.param(40, "T4", (1, 1027, 1030), 192, marks=pytest.mark.full),
    ],
)
def test_each_shape_of_launch(multiprocessors, model, shape, block, monkeypatch):
    monkeypatch.setattr(limits, "MULTIPROCESSORS", multiprocessors)
    monkeypatch.setenv("OPBOOK_GPU", model)
    inputs = random_inputs(shape, "cpu")
    with opbook.trace() as trace:
        on("sim", directional_pool)(*(t[:, :1] for t in inputs[:2]))
    assert trace.launches[0].block == (block, 1, 1)
    for pool in [("i6", "max"), ("top_right", "mean"), ("bottom_left", "select")]:
        assert_close(results(*inputs, *pool, "sim"), results(*inputs, *pool), rtol=0, atol=0)
