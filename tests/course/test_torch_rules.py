"""Each rule refuses the shortcut that it is for, however that is spelled, and nothing else."""

import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F

from opbook.course import torch_rules as rules
from opbook.verification.isolation import pickle_by_value

PLANE = (4, 5)


def with_backward(backward):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            return backward(ctx.saved_tensors[0].detach(), g)

    return Sine.apply


@torch.enable_grad()
def by_grad(x, g):
    return torch.autograd.grad(x.requires_grad_().sin(), x, g)[0]


@torch.enable_grad()
def by_backward(x, g):
    x.requires_grad_().sin().backward(g)
    return x.grad


BY_AUTOGRAD = [
    by_grad,
    by_backward,
    lambda x, g: torch.func.vjp(torch.sin, x)[1](g)[0],
    lambda x, g: torch.func.jvp(torch.sin, (x,), (g,))[1],
    lambda x, g: torch.autograd.functional.vjp(torch.sin, x, g)[1],
]


@pytest.mark.parametrize("gradient", BY_AUTOGRAD)
def test_autograd_is_seen_in_any_form(gradient):
    with pytest.raises(AssertionError, match="autograd works out"):
        rules.no_autograd(PLANE, PLANE)(gradient)
    with pytest.raises(AssertionError, match="autograd works out"):
        rules.no_autograd(PLANE, in_backward=True)(with_backward(gradient))


def test_a_formula_is_not_taken_for_autograd():
    rules.no_autograd(PLANE, PLANE)(lambda x, g: g * x.cos())
    rules.no_autograd(PLANE, in_backward=True)(with_backward(lambda x, g: g * x.cos()))


@pytest.mark.parametrize(
    "answer",
    [
        lambda x: x.softmax(1),
        lambda x: F.softmin(-x, 1),
        lambda x: torch.ops.aten._log_softmax(x, 1, False).exp(),
        with_backward(lambda x, g: torch._softmax_backward_data(g, x, 1, x.dtype)),
    ],
)
def test_an_operator_is_seen_under_any_name(answer):
    rule = pickle.loads(pickle_by_value(rules.never_calls(["softmax"], PLANE)))
    rule(lambda x: x.exp() / x.exp().sum())
    with pytest.raises(AssertionError, match=r"calls torch's `\w*softmax"):
        rule(answer)


def test_an_operator_can_be_required():
    rule = rules.calls_one_of(["cummax", "cummin"], PLANE)
    rule(lambda x: -torch.cummin(-x, 0)[0])
    with pytest.raises(AssertionError, match="does not use `cummax`"):
        rule(lambda x: x.cumsum(0))


@pytest.mark.parametrize(
    "answer",
    [
        lambda x: torch.stack([row.cumsum(0) for row in x]),
        lambda x: torch.tensor([sum(row) for row in x.tolist()]),
        lambda x: torch.stack(list(itertools.accumulate(x))),
    ],
)
def test_a_loop_over_cells_is_seen_but_not_one_over_axes(answer):
    rules.no_loop(PLANE)(lambda x: [x.cumsum(axis) for axis in range(x.dim())])
    with pytest.raises(AssertionError, match="it loops"):
        rules.no_loop(PLANE)(answer)


def test_memory_may_be_a_multiple_of_the_input_but_not_its_square():
    rules.linear_memory(PLANE)(lambda x: torch.ones(len(x), len(x)) @ x.repeat(1, 9))
    with pytest.raises(AssertionError, match="320 times the size"):
        rules.linear_memory(PLANE)(lambda x: x.flatten()[:, None] * x.flatten())


def test_views_and_new_tensors_read_no_values():
    x = torch.ones(PLANE)
    assert not rules.reads_values(lambda x: torch.zeros_like(x[::2]).clone() + x.new_ones(1), x)
    assert rules.reads_values(lambda x: x[::2].contiguous(), x)
    assert rules.reads_values(lambda x: torch.cat(tensors=[x[1:]]), x)


def test_calls_are_counted_through_other_functions():
    def kernel(x):
        return x

    assert rules.calls_of(kernel, lambda n: list(map(kernel, range(n))), 3) == 3
    assert rules.calls_of(kernel, lambda x: x, 0) == 0
