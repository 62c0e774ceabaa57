"""What only a GPU can show: launch shapes at size, streams and graphs."""

import pytest
import torch
from torch.testing import assert_close

from opbook.ops import directional_pool
from tests.ops.pooling_cases import DTYPES, every_pool, random_inputs, results

pytestmark = pytest.mark.gpu


@every_pool
@pytest.mark.parametrize("shape", [(1, 300, 1500), (3, 1500, 97), (700, 41, 130), (5000, 9, 70)])
@pytest.mark.hardware
def test_the_gpu_and_the_cpu_agree_bit_for_bit(shape, direction, mode):
    x, guide, grad_y = random_inputs(shape, "cpu")
    inputs = (x, guide * 0.6 if mode == "mean" else guide, grad_y)
    on_gpu = results(*(t.cuda() for t in inputs), direction, mode)
    assert_close([t.cpu() for t in on_gpu], list(results(*inputs, direction, mode)), rtol=0, atol=0)


@pytest.mark.hardware
def test_launches_use_the_current_stream_and_never_synchronize():
    x, guide, grad_y = random_inputs((4, 50, 700), "cuda")
    results(x, guide, grad_y, "i7", "max")
    # Capture fails on a wait, and misses a launch that goes to another stream.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results(x, guide, grad_y, "i7", "max")
    x.normal_()
    graph.replay()
    assert_close(captured, results(x, guide, grad_y, "i7", "max"), rtol=0, atol=0)


def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="guide must be on x's device, cuda:0, but is on cpu"):
        directional_pool(torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 13, 31), (1, 43, 70), (1, 11, 530)])
def test_each_rule_on_each_kind_of_launch(shape, dtype):
    inputs = random_inputs(shape, "cpu", dtype)
    for direction, mode in [("i1", "max"), ("bottom_right", "mean"), ("bottom_left", "select")]:
        for guide in (inputs[1] * 0.6, None):
            case = (inputs[0], guide, inputs[2])
            on_gpu = results(*(t if t is None else t.cuda() for t in case), direction, mode)
            assert_close([t.cpu() for t in on_gpu], list(results(*case, direction, mode)))
