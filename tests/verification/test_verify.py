"""What `verify` says, and what it refuses."""

import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opbook import Input, VerificationError, verify
from opbook.verification import make_tensor
from opbook.verification.tensors import LAYOUTS
from tests.verification.gallery import BUGS, double, memory


@pytest.mark.parametrize(
    ("name", "passes", "fails", "not_tried"),
    [
        ("ignores the upstream gradient", "forward", "gradients", "gradients of x"),
        ("ignores the storage offset", "gradients", "layouts", "layouts: "),
        ("saves for backward in a global", "layouts", "full", "two calls in flight"),
    ],
)
def test_a_level_asks_for_less_and_says_so(name, passes, fails, not_tried):
    bug = BUGS[name]
    report = verify(bug.candidate, bug.reference, bug.inputs, level=passes, time_budget=0)
    assert not_tried in repr(report).partition("Not tried:")[2]
    with pytest.raises(VerificationError):
        verify(bug.candidate, bug.reference, bug.inputs, level=fails)


def test_runs_may_differ_on_request():
    bug = BUGS["adds in another order each run"]
    report = verify(bug.candidate, bug.reference, bug.inputs, repeatable=False, time_budget=0)
    assert "runs that repeat bit for bit" in report.not_tried


def test_a_failure_is_small_and_shown_as_text(device):
    with pytest.raises(VerificationError) as caught, torch.no_grad():
        verify(
            lambda x, guide: x * memory(guide),
            lambda x, guide: x * guide,
            ["H W"] * 2,
            device=device,
        )
    error = caught.value
    assert error.conditions == ("`guide` is not contiguous",)
    assert error.inputs["guide"].shape == (2, 2) and error.inputs["x"].is_contiguous()
    assert error.inputs["x"].device.type == device.type
    assert all(word in str(error) for word in ("expected", "got", "difference", "To reproduce"))
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_tenth_of_a_percent_is_caught_at_any_scale_and_in_a_long_sum(scale, dtype, device):
    def total(x):
        return scale * x.sum(-1)

    settings = {
        "sizes": {"N": 2, "C": 100_000},
        "level": "forward",
        "dtypes": [dtype],
        "device": device,
    }
    with pytest.raises(VerificationError):
        verify(lambda x: 1.001 * total(x), total, ["N C"], **settings)


@pytest.mark.parametrize(
    ("candidate", "kind", "words"),
    [
        (lambda x: x.tolist(), "exception", "must return a tensor"),
        (lambda x: (2 * x, x), "shape", "returned 2 tensors, and not 1"),
        (lambda x: 1 / 0, "exception", "ZeroDivisionError"),
        (lambda x: 2 * x * math.nan, "values", "is wrong"),
    ],
)
def test_odd_results_fail(candidate, kind, words):
    with pytest.raises(VerificationError, match=words) as caught:
        verify(candidate, double, ["N"])
    assert caught.value.kind == kind


def test_an_infinite_output_is_compared_but_an_overflow_is_not():
    with pytest.raises(VerificationError):
        verify(torch.clone, lambda x: x.masked_fill(x < -1, -math.inf), ["N"], level="forward")
    positive = [Input("N", range=(50, 100), grad=False)]
    verify(torch.clone, lambda x: x.exp().log(), positive, dtypes=[torch.float32])


def test_a_reference_may_be_a_module_or_have_sparse_gradients():
    def normalized(x):
        return (x - x.mean(0)) / ((x - x.mean(0)).square().mean(0) + 1e-5).sqrt()

    report = verify(normalized, torch.nn.BatchNorm1d(4), ["N 4"], dtypes=[torch.float32])
    assert "parameters that are not inputs" in report.not_tried[-1]
    embedding = torch.nn.functional.embedding
    inputs = [Input("N", dtype=torch.int64, range=(0, 6)), "7 3"]
    report = verify(
        lambda i, w: w[i], lambda i, w: embedding(i, w, sparse=True), inputs, level="gradients"
    )
    assert "i: int64, from 0 to 6 only" in report.tried
    with pytest.raises(ValueError, match=r"range must lie in -128\.\.127"):
        Input("N", dtype=torch.int8, range=(0, 200))


def test_what_the_reference_refuses_is_reported_and_cannot_make_a_pass():
    report = verify(lambda x: x.max(0).values, lambda x: x.amax(0), ["N"], level="forward")
    assert any(
        "reference raised, first IndexError" in line and "(N = 0)" in line
        for line in report.not_tried
    )
    with pytest.raises(ValueError, match=r"cases could be tried.*It said: ."):
        verify(*[lambda x: x @ torch.ones(3, 3)] * 2, ["N C"])
    with pytest.raises(ValueError, match="Nothing was compared"):
        verify(double, lambda x: x * math.nan, ["N"], level="forward")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": "N C"}, "inputs must be a list"),
        ({"inputs": ["N, C"]}, "'N,' in 'N, C' is no axis"),
        ({"inputs": [(2, 3)]}, "shape must be a string"),
        ({"inputs": ["9999 9999"]}, "at most 4,194,304 elements"),
        ({"level": "all"}, "level must be one of"),
        ({"sizes": {"M": 2}}, r"sizes names 'M', but the inputs use only \['N'\]"),
        ({"sizes": {"N": (3, 2)}}, "must be a size or"),
        ({"dtypes": [torch.int32]}, "dtypes must be a list of floating"),
        ({"options": {"mode": "max"}}, "must be a list of choices"),
        ({"timeout": 0}, "timeout positive"),
        ({"sizes": {"N": set()}}, "or a set of sizes"),
        ({"inputs": [Input("N", range=(0, "C-1"))]}, "a range names 'C'"),
        ({"inputs": [torch.ones(2)], "sizes": {"x_1": 3}}, r"use only \['x_0'\]"),
        ({"inputs": [torch.ones(2, device="meta")]}, "a dense tensor with values"),
        ({"modes": "eval"}, "modes must be a list"),
        ({"inplace": ["x"]}, "inplace must be True or False"),
        ({"rtol": -1}, "rtol must be a finite number"),
        ({"atol": 1, "compare": torch.equal}, "leave out atol"),
        ({"compare": "allclose"}, "compare must take"),
        ({"time_budget": -1}, "time_budget must be"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        verify(double, double, **{"inputs": ["N"]} | settings)


@given(st.text("NC²2 0*+_-,é", max_size=8))
def test_a_shape_is_understood_or_refused(text):
    try:
        described = Input(text)
    except ValueError:
        return
    assert len(described.shape_for(dict.fromkeys(described.size_names(), 2))) == len(text.split())


@given(st.lists(st.integers(0, 4), max_size=5), st.sampled_from(list(LAYOUTS)))
def test_a_layout_keeps_the_values_and_room_for_a_dense_read(shape, layout):
    tensor, plain = make_tensor(shape, layout=layout), make_tensor(shape)
    assert tensor.shape == plain.shape and plain.is_contiguous()
    assert layout.startswith("expanded") or torch.equal(tensor, plain)
    assert memory(tensor).shape == tensor.shape
