"""Inputs and outputs beyond plain tensors, work in place, and tolerances of the caller's own."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from opbook import Input
from opbook.verification import failed_pair
from tests.verification.failures import assert_reproduces, failure_of, quick
from tests.verification.gallery import BUGS, double, function

pytestmark = pytest.mark.slow

SMALL = {"sizes": {"N": (0, 9)}}


def test_an_input_may_be_none():
    def biased(x, bias, scale):
        return (x if bias is None else x + bias) * scale

    quick(biased, lambda x, bias, scale: x * scale, ["N", None, "N"], level="gradients", **SMALL)
    error = failure_of(lambda x, bias, scale: x + bias, biased, ["N", None, "N"])
    assert list(error.inputs) == ["x", "scale"] and "function(x, None, scale)" in error.reproduction


@pytest.mark.parametrize(
    ("inputs", "more"),
    [
        ([Input("N", dtype=torch.complex64)] * 2, {}),
        (["N", "N"], {"dtypes": [torch.complex128]}),
        ([torch.ones(3, dtype=torch.complex64)] * 2, {}),
    ],
)
def test_complex_inputs_show_a_missing_conjugate(inputs, more):
    right = function(torch.mul, lambda g, a, b: (g * b.conj(), g * a.conj()))
    wrong = function(torch.mul, lambda g, a, b: (g * b, g * a.conj()))
    assert "complex" in quick(right, torch.mul, inputs, **more).tried[0]
    error = failure_of(wrong, torch.mul, inputs, **more)
    assert "gradient of x0 is wrong" in str(error)
    assert_reproduces(error, wrong, torch.mul)


def test_an_examples_own_values_dtype_and_domain_are_tried():
    example = torch.tensor([0.125, 0.625, 0.875], dtype=torch.float16)

    def loss(p):
        return F.binary_cross_entropy(p.float(), torch.ones_like(p).float())

    def wrong_on_it(p):
        return loss(p) + p.equal(example.to(p.dtype))

    assert "p: from 0.125 to 0.875 only" in quick(loss, loss, [example], level="forward").tried
    error = failure_of(wrong_on_it, loss, [example], level="forward")
    assert error.conditions[0] == "`p` is the example" and error.inputs["p"].dtype == torch.float16


def nested(x, scale=2):
    return {"y": [x.sin(), None], "rest": (x.cos(), {"total": scale * x.sum()})}


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (lambda x: nested(x, 3), "output['rest'][1]['total'] is wrong"),
        (lambda x: nested(x) | {"y": [x.sin(), x]}, "output['y'][1] is a tensor, and not None"),
        (lambda x: nested(x) | {"y": [None, None]}, "output['y'][0] is None, and not a tensor"),
        (lambda x: nested(x) | {"y": [x.detach().sin(), None]}, "gradient of x is wrong"),
        (lambda x: {"z": nested(x)["y"], "rest": nested(x)["rest"]}, "output['z'][0]"),
    ],
)
def test_outputs_may_be_nested_or_none(candidate, words):
    error = failure_of(candidate, nested, ["N"], **SMALL)
    assert words in str(error)
    assert_reproduces(error, candidate, nested)


def test_the_order_of_keys_does_not_matter():
    quick(lambda x: dict(reversed(nested(x).items())), nested, ["N"], level="gradients", **SMALL)


@torch.no_grad()
def step(weight, velocity, gradient, keeps_velocity=True):
    velocity = velocity.mul_(0.9) if keeps_velocity else 0.9 * velocity
    weight.sub_(velocity.add_(gradient), alpha=0.1)


def add_(x, y):
    return x.add_(y)


@pytest.mark.parametrize(
    ("candidate", "reference", "count", "more"),
    [
        (lambda x: x.mul_(x > 0), torch.relu_, 1, {}),
        (torch.relu_, torch.relu, 1, {"inplace": True}),
        (lambda x, y: x.sub_(-y), add_, 2, {"inplace": True}),
        (step, step, 3, {}),
    ],
)
def test_an_operator_may_work_in_place(candidate, reference, count, more):
    quick(candidate, reference, ["N 3"] * count, **SMALL, **more)


@pytest.mark.parametrize(
    ("candidate", "reference", "count", "more", "words"),
    [
        (torch.relu_, torch.relu, 1, {}, "in-place"),
        (torch.relu, torch.relu_, 1, {"inplace": True}, "new value of x is wrong"),
        (lambda x: x.contiguous().relu_(), torch.relu_, 1, {}, "`x` is not contiguous"),
        (lambda x: x.contiguous().relu_(), torch.relu, 1, {"inplace": True}, "did not leave"),
        (lambda x, y: x.sub_(y.data.neg_()), add_, 2, {"level": "forward"}, "changed y"),
        (lambda x, y: x.sub_(y.neg_()), torch.add, 2, {"inplace": True}, "changed y"),
        (lambda x, y: x.add_(y.detach()), add_, 2, {}, "gradient of y is wrong"),
        (lambda *t: step(*t, keeps_velocity=False), step, 3, {}, "new value of velocity"),
        (lambda *t: None, step, 3, {}, "new value of weight"),
    ],
)
def test_work_in_place_is_compared(candidate, reference, count, more, words):
    error = failure_of(candidate, reference, ["N 3"] * count, **SMALL, **more)
    assert words in str(error)
    with pytest.raises((AssertionError, RuntimeError)):
        names = {"candidate": candidate, "reference": reference}
        exec(f"import opbook, torch\n{error.reproduction}", names)


def test_a_reference_may_use_its_input_as_scratch_and_the_report_says_so():
    report = quick(torch.relu, torch.relu_, ["N"], level="gradients")
    assert any("inplace=True" in line for line in report.not_tried)


def roughly(got, expected):
    return torch.allclose(got, expected, rtol=0.01)


@pytest.mark.parametrize(
    ("loose", "strict", "words"),
    [
        ({"rtol": 0.01}, {"rtol": 1e-4}, "tolerance: rtol=0.01"),
        ({"rtol": 0, "atol": 0.003}, {"rtol": 0, "atol": 0.001}, "tolerance: rtol=0, atol=0.003"),
        ({"atol": 0.003}, {"atol": 0.001}, "tolerance: atol=0.003"),
        ({"compare": roughly}, {"compare": torch.testing.assert_close}, "comparison: roughly"),
        ({"compare": lambda a, b: (a - b).abs() < 1}, {"compare": torch.eq}, "comparison"),
    ],
)
def test_a_tolerance_of_ones_own_is_used_and_named(loose, strict, words):
    arguments = (lambda x: 2.002 * x), double, [Input("N", range=(-1, 1))]
    assert words in repr(quick(*arguments, level="forward", **loose))
    assert failure_of(*arguments, level="forward", **strict).kind == "values"


def test_a_tolerance_of_zero_means_bit_for_bit():
    failure_of(lambda x: x / 3, lambda x: x * (1 / 3), ["N"], rtol=0, atol=0)


PIECES = [
    torch.relu,
    torch.log,
    torch.linalg.inv,
    torch.rand_like,
    torch.Tensor.sigmoid_,
    lambda x: x.view(-1).view(x.shape),
    lambda x: F.dropout(x, 0.3),
    lambda x: x.softmax(-1) / x,
    lambda x: x.cumprod(0).sort().values,
    lambda x: F.cross_entropy(x, (x[:, 0].abs() * 0.7).long()) * x,
    BUGS["saves for backward in a global"].candidate,
    BUGS["ignores the storage offset"].candidate,
]


@pytest.mark.full
@settings(max_examples=10)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3), st.integers(0, 99))
def test_a_function_passes_against_itself(pieces, seed):
    def composed(x):
        for piece in pieces:
            x = piece(x)
        return x

    try:
        quick(composed, composed, ["N N"], seed=seed, **SMALL)
    except ValueError as error:  # that is no verdict on the candidate
        assert "proves too little" in str(error) or "Nothing was compared" in str(error)


def test_no_call_gets_values_that_the_reference_refuses():
    target = Input("N", dtype=torch.int64, range=(0, 9))

    def strict(x, target):
        assert not target.numel() or target.max() < x.shape[1], "the reference refuses this"
        return F.cross_entropy(x, target)

    assert quick(strict, F.cross_entropy, ["N C", target]).cases > 200


def test_the_lines_in_a_message_run_as_pasted_and_leave_other_names_alone():
    error = failure_of(torch.neg, double, ["N"])
    pasted, names = str(error).partition("two functions:\n")[2], {"x": 1, "reference": 2}
    with pytest.raises(AssertionError, match="not close"):
        exec(pasted, names)
    assert (names["x"], names["reference"]) == (1, 2)
    names["reproduce"](double, double)
    with pytest.raises(LookupError, match="run the check again"):
        failed_pair(0)
