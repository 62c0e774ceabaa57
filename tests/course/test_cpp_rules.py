"""The rules on C++ answers, each against a kernel that keeps it and one that does not."""

import pytest
import torch

import opbook
from opbook.course import cpp_rules as rules
from opbook.sim.host_tracing import HostAccess

SOURCE = """
#include <vector>
void once(const double* x, double* y, long n) {
  for (long i = 0; i < n; ++i) y[i] = 0;
  for (long i = 0; i < n; ++i) y[i] = x[i] + (i ? y[i - 1] : 0);
}
void there_and_back(const double* x, double* y, long n) {
  for (long i = 0; i < n; ++i) y[i] = x[i];
  for (long i = n; i--;) y[i] *= 2;
}
void search_a_copy(const double* x, double* y, long n) {
  const std::vector<double> copy(x, x + n);
  for (long i = 0; i < n; ++i) {
    for (y[i] = i; y[i] > 0 && copy[y[i] - 1] < copy[i];) --y[i];
  }
}
"""


@pytest.fixture(scope="module")
def answers():
    def wrap(kernel):
        return lambda x: kernel(x, torch.empty_like(x), len(x))

    return {name: wrap(kernel) for name, kernel in vars(opbook.load_cpp(SOURCE)).items()}


@pytest.mark.parametrize(
    ("rule", "keeps", "breaks", "words"),
    [
        (rules.in_passes(1, (96,)), "once", "there_and_back", "about 2 times"),
        (rules.in_passes(2, (96,)), "there_and_back", "search_a_copy", "the task allows 2"),
        # Only rising values make that search long.
        (rules.linear_work((24,)), "there_and_back", "search_a_copy", "grows with the input"),
        (rules.stores_no_array((24,)), "once", "search_a_copy", "an array of its own"),
    ],
)
def test_a_rule_tells_two_kernels_apart(answers, rule, keeps, breaks, words):
    rule(answers[keeps])
    with pytest.raises(AssertionError, match=words):
        rule(answers[breaks])


def test_code_that_cannot_be_watched_does_not_pass():
    with pytest.raises(AssertionError, match="--fast"):
        rules.in_passes(1, (96,))(lambda x: x)


def test_fetches_and_turns_by_hand():
    reads = [HostAccess(True, index, "read") for index in (0, 1, 0, 2, 0, 1)]
    assert (rules.fetches(reads, cache=2), rules.fetches(reads, cache=2, cell=2)) == (4, 2)
    writes = [(False, 70), (False, 71), (True, 1), (True, 5), (True, 5), (False, 70)]
    assert rules.turns([*reads, *(HostAccess(*w, "write") for w in writes)]) == [0, 1, 5, 0]
