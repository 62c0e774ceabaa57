import pytest

import opbook
from opbook.verification import shrinking
from tests.verification.failures import assert_reproduces, failure_of
from tests.verification.gallery import BUGS
from tests.verification.right import RIGHT

pytestmark = pytest.mark.slow

SLOW = ("stops after", "skips the tiles")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.full) if n.startswith(SLOW) else n for n in BUGS]
)
def test_a_bug_is_caught_explained_and_reproduced(name):
    bug = BUGS[name]
    error = failure_of(bug.candidate, bug.reference, bug.inputs, **bug.settings)
    assert error.kind == bug.kind
    assert bug.says in str(error)
    assert_reproduces(error, bug.candidate, bug.reference)


@pytest.mark.full
@pytest.mark.parametrize(("seed", "name"), list(enumerate(BUGS, 1)))
def test_a_bug_is_caught_under_another_seed(name, seed, monkeypatch):
    monkeypatch.setattr(shrinking, "_SECONDS", 0)
    bug = BUGS[name]
    error = failure_of(bug.candidate, bug.reference, bug.inputs, seed=seed, **bug.settings)
    assert error.kind == bug.kind


QUICK = ("softmax", "layer_norm", "attention", "cross entropy")


@pytest.mark.parametrize(
    ("seed", "name"),
    [pytest.param(s, n, marks=() if n in QUICK else pytest.mark.full) for s, n in enumerate(RIGHT)],
)
def test_a_right_operator_raises_no_alarm(name, seed):
    pair = RIGHT[name]
    settings = {"seed": seed, "time_budget": 1} | pair.settings
    assert opbook.verify(pair.candidate, pair.reference, pair.inputs, **settings).cases > 300
