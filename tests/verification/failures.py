"""What tests of failing candidates share."""

import pytest
import torch

import opbook


def failure_of(candidate, reference, inputs, **settings):
    with pytest.raises(opbook.VerificationError) as caught:
        opbook.verify(candidate, reference, inputs, **settings)
    return caught.value


def assert_reproduces(error, candidate, reference):
    """The lines fail on the candidate, and pass on the reference in its place."""
    names = {"torch": torch, "opbook": opbook, "reference": reference}
    with pytest.raises((AssertionError, RuntimeError, KeyError, TypeError)):
        exec(error.reproduction, names | {"candidate": candidate})
    assert not torch.are_deterministic_algorithms_enabled()
    exec(error.reproduction, names | {"candidate": reference})


def quick(candidate, reference, inputs, **settings):
    """A pass with no time for large cases."""
    settings = {"time_budget": 0, "dtypes": [torch.float32]} | settings
    return opbook.verify(candidate, reference, inputs, **settings)
