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
    assert kernels == ["sweep_planes", "ncrelu_dense", "ncrelu_strided", "sweep_planes"]


def test_a_first_simulated_call_can_be_compiled_and_batched():
    x = torch.randn(3, 2, 4, 5)
    compiled = torch.compile(torch.vmap(directional_pool), fullgraph=True, backend="aot_eager")
    with opbook.trace() as trace:
        assert_close(on("sim", compiled)(x), compiled(x))
    assert len(trace.launches) == 1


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
    ("multiprocessors", "shape", "is_channels_last", "grid", "launches"),
    [
        (40, (1, 1, 9, 530), False, (1, 1), 1),  # one block takes tiles side by side
        (40, (1, 2, 70, 21), False, (2, 1), 1),  # and one below another
        (40, (1, 1, 70, 270), False, (1, 3), 7),  # a launch for each diagonal of tiles
        (1, (1, 1, 70, 270), False, (1, 1), 1),  # the plane fills the GPU
        (40, (2, 36, 35, 3), True, (4, 1), 1),  # a last pack of channels alone in its block
        (40, (1, 5, 2, 131), True, (1, 1), 1),  # a pack that is not whole
        pytest.param(40, (1, 20, 67, 259), True, (1, 3), 5, marks=pytest.mark.full),
    ],
)
def test_each_shape_of_launch(
    multiprocessors, shape, is_channels_last, grid, launches, monkeypatch
):
    monkeypatch.setattr(limits, "MULTIPROCESSORS", multiprocessors)
    inputs = random_inputs(shape, "cpu")
    if is_channels_last:
        inputs = [t.contiguous(memory_format=torch.channels_last) for t in inputs]
    with opbook.profile(registers=False) as profile:
        on("sim", directional_pool)(*inputs[:2])
    [kernel] = profile.kernels
    assert kernel.name == ("sweep_pixels" if is_channels_last else "sweep_planes")
    assert (kernel.grid[:2], kernel.launches) == (grid, launches)
    for pool in [("i6", "max"), ("top_right", "mean"), ("bottom_left", "select")]:
        assert_close(results(*inputs, *pool, "sim"), results(*inputs, *pool), rtol=0, atol=0)
