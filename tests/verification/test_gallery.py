import pytest
import torch

import opbook
from tests.verification.gallery import BUGS, RIGHT

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 10))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_caught_explained_and_reproduced(name, seed):
    bug = BUGS[name]
    with pytest.raises(opbook.VerificationError) as caught:
        opbook.verify(bug.candidate, bug.reference, bug.inputs, seed=seed, **bug.settings)
    assert caught.value.kind == bug.kind
    assert bug.says in str(caught.value)
    if seed == 0:
        names = {"torch": torch, "opbook": opbook, **vars(bug)}
        try:
            with pytest.raises((AssertionError, RuntimeError)):
                exec(caught.value.reproduction, names)
        finally:
            torch.set_deterministic_debug_mode("default")
        if "set_deterministic" not in caught.value.reproduction:
            exec(caught.value.reproduction, names | {"candidate": bug.reference})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_operator_raises_no_alarm(name, seed):
    pair = RIGHT[name]
    report = opbook.verify(pair.candidate, pair.reference, pair.inputs, seed=seed, **pair.settings)
    assert report.cases > 150
