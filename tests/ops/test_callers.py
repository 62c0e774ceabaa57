"""Callers other than the main thread, and a tensor of more than 2³¹ elements."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from opbook import ops
from opbook.ops.batch_norm import batch_norm
from tests.ops.cases import CASES, on, outcome

FUNCTIONS = {name: (case.function, case.shapes) for name, case in CASES.items()} | {
    "pooling": (ops.directional_pool, [(2, 40, 50, 60)] * 2),  # enough to use the thread pool
}


def results_of(call):
    name, backend, seed = call
    function, shapes = FUNCTIONS[name]
    generator = torch.Generator().manual_seed(seed)
    inputs = [torch.rand(shape, generator=generator) for shape in shapes]
    return outcome(on(backend, function), *inputs)


@pytest.mark.parametrize("backend", ["native", "sim"])
def test_threads_get_what_one_thread_gets(backend):
    names = FUNCTIONS if backend == "native" else ["ncrelu", "linear_scan"]
    calls = [(name, backend, seed) for seed in range(6) for name in names]
    with ThreadPoolExecutor(5) as threads:
        got = list(threads.map(results_of, calls))
    assert_close(got, list(map(results_of, calls)))


@pytest.mark.parametrize("backend", ["native", "sim"])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_data_loader_workers_after_a_fork(backend):
    calls = [(name, backend, 0) for name in (FUNCTIONS if backend == "native" else ["ncrelu"])]
    expected = list(map(results_of, calls))  # the parent has used its threads, and loaded kernels
    workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 200}
    assert_close(
        list(DataLoader(calls, batch_size=None, collate_fn=results_of, **workers)), expected
    )


PLANE = (8, 32, 64)
PAST_2_31 = {
    "directional_pool": ops.directional_pool,
    "linear_scan": lambda x: ops.linear_scan(*[x.flatten(2)] * 2),
    "ncrelu": lambda x: ops.ncrelu(x[:, :4]),
    "dgmm": lambda x: ops.dgmm(x, x[0, 0, 0].detach()),
    "im2col": lambda x: ops.im2col(x, 1),
    "conv2d_depthwise": lambda x: ops.conv2d_depthwise(
        x, x[0, :, None, :3, :3].detach(), padding=1
    ),
    "batch_norm": lambda x: batch_norm(x)[0],
}


@pytest.mark.huge
@pytest.mark.parametrize("name", PAST_2_31)
def test_more_than_2_31_elements(name):
    """Three samples repeat, so each of the results must equal that of the three alone."""
    function, three = PAST_2_31[name], torch.rand(3, *PLANE).bfloat16().requires_grad_()
    copies = 2**31 // three.numel() + 2
    x = three.detach().repeat(copies, 1, 1, 1).requires_grad_()
    assert x.numel() > 2**31

    def both(x):
        y = function(x)
        upstream = y.detach()[:1].expand_as(y)
        yield y.detach()
        if name != "linear_scan":  # whose two gradients and their sum would need 21 GB
            yield torch.autograd.grad(y, x, upstream)[0]

    for got, expected in zip(both(x), both(three), strict=True):
        for copy in (0, copies // 2, copies - 2, copies - 1):
            assert_close(got[3 * copy : 3 * copy + 3], expected)
