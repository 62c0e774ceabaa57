import os

import pytest
import torch

import opbook
from opbook.course import check
from opbook.verification import shrinking

pytestmark = pytest.mark.slow


def reference(x):
    return torch.cat([x.relu(), -(-x).relu()], 1)


def right(x):
    return torch.cat([x * (x > 0), x * (x < 0)], 1)


def blank(x):
    raise NotImplementedError


def hides_its_call(x):
    try:
        return reference(x)
    except Exception:
        return right(x)


def run(answer, **settings):
    check("it", answer, reference, ["N C"], **{"level": "forward"} | settings)


def test_passed_and_not_attempted(capsys):
    run(right)
    run(blank)
    assert capsys.readouterr() == ("it: passed\nit: not attempted\n", "")


def test_under_grading_an_unsolved_exercise_raises(monkeypatch):
    monkeypatch.setenv("NBGRADER_EXECUTION", "autograde")
    run(right)
    with pytest.raises(AssertionError, match="it: not attempted"):
        run(blank)


@pytest.mark.parametrize(
    ("answer", "called"),
    [
        (reference, "reference"),
        (hides_its_call, "reference"),
        (lambda x: opbook.ops.ncrelu(x), "ncrelu"),
        (lambda x: torch.ops.opbook.ncrelu(x, "native"), ""),
        (lambda x: torch.cat([x.clamp(min=0), x.clamp(max=0)], 1), "clamp"),
    ],
)
def test_an_answer_that_hands_the_work_on_fails(answer, called):
    opbook.ops.ncrelu(torch.ones(1, 1))  # built here, so that the check does not wait for it
    with pytest.raises(AssertionError, match=f"not your own yet: it calls `{called}"):
        run(answer, without=[torch.clamp])


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("*(volatile int*)8 = 1;", "Look at every index"),
        ("for (volatile int i = 0;;) i = i;", "Look at your loops"),
    ],
)
def test_a_crash_or_an_endless_loop_gets_advice(body, advice, monkeypatch):
    monkeypatch.setattr(shrinking, "_SECONDS_AFTER_A_LOST_WORKER", 0)
    module = opbook.load_cpp(f"void answer() {{ {body} }}", fast=True)
    with pytest.raises(opbook.VerificationError, match=advice):
        run(lambda x: module.answer(), timeout=1)


def test_a_kernels_fault_fails_the_check_with_its_line():
    kernel = opbook.load_cuda("\n__global__ void f(char* y) { *y = 0; }").f
    with pytest.raises(opbook.VerificationError, match="null-pointer in `f`, line 2"):
        run(lambda x: kernel[1, 1](None))


def keeps_the_rank(answer):
    assert answer(torch.ones(1, 1)).dim() == 2


def needs_three_axes(answer):
    if answer(torch.ones(1, 1)).dim() != 3:
        raise AssertionError("it has too few axes.")


@pytest.mark.parametrize(
    ("rule", "words"),
    [(needs_three_axes, "it has too few axes"), (lambda _: os.abort(), "it ended its process")],
)
def test_a_right_answer_that_breaks_a_rule_fails_and_is_told_why(rule, words, capsys):
    run(right, rules=[keeps_the_rank])
    run(blank, rules=[rule])
    assert capsys.readouterr().out == "it: passed\nit: not attempted\n"
    with pytest.raises(AssertionError, match=f"it: the values are right, but {words}"):
        run(right, rules=[keeps_the_rank, rule])


def cube_with(backward):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, grad_y):
            return backward(*ctx.saved_tensors, grad_y)

    return Cube.apply


def backward(x, grad_y):
    raise NotImplementedError


def graded(answer, **settings):
    credit = {"full": 4, "forward": 1, "gradients": 2.5}
    return check("it", answer, lambda x: x**3, ["N C"], **{"credit": credit} | settings)


@pytest.mark.parametrize(
    ("answer", "points", "said"),
    [
        (cube_with(lambda x, g: 3 * x * x * g), 4, "it: passed\n"),
        (lambda x: (x.view(-1) ** 3).view(x.shape), 2.5, "it: 2.5 of 4 points. At level full"),
        (cube_with(lambda x, g: 3 * x * x), 1, "it: 1 of 4 points. At level gradients"),
        (cube_with(backward), 1, "it: not attempted in backward"),
        (blank, 0, "it: not attempted\n"),
    ],
)
@pytest.mark.full
def test_credit_is_that_of_the_highest_level_passed(answer, points, said, capsys):
    assert graded(answer) == points
    assert said in capsys.readouterr().out


def test_no_credit_raises_and_so_does_a_ladder_that_makes_no_sense():
    with pytest.raises(opbook.VerificationError):
        graded(torch.square)
    for credit in ({}, {"backward": 1}, {"forward": 2, "full": 1}, {"forward": 0}):
        with pytest.raises(ValueError, match="credit must give"):
            graded(blank, credit=credit)
    with pytest.raises(ValueError, match="leave out `level`"):
        graded(blank, level="full")


def test_a_forgotten_return_is_suggested():
    def negated(x):
        x.mul(-1)

    with pytest.raises(AssertionError) as caught:
        check("it", lambda x: torch.as_tensor(negated(x)), torch.neg, ["3"], level="forward")
    assert "`return`" in "".join(getattr(caught.value, "__notes__", []))
