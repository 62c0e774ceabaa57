"""`isolate=True`, with each way of starting a worker."""

import multiprocessing
import os
import signal

import psutil
import pytest
import torch

from opbook import VerificationError, load_cpp, verify
from opbook.verification import isolation, shrinking


@pytest.fixture(
    params=["as this machine prefers", pytest.param("new interpreter", marks=pytest.mark.full)]
)
def isolated(request, monkeypatch, device):
    if request.param == "new interpreter":
        monkeypatch.setattr(isolation, "can_fork", lambda: False)
    # torch has used its threads and autograd by now, which is what trips a plain fork.
    torch.randn(1000, 1000, device=device, requires_grad=True).exp().sum().backward()
    before = psutil.Process().children()
    yield lambda *functions, **more: verify(
        *functions, ["N"], isolate=True, device=device, time_budget=1, **more
    )
    assert psutil.Process().children() == before


def test_a_right_candidate_passes_and_may_use_threads(isolated):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x + 0 * torch.ones(200_000).sum()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * grad

    assert isolated(Doubled.apply, lambda x: 2 * x, level="gradients").cases > 50


def test_a_crash_is_a_failure_with_its_input(isolated, monkeypatch):
    poke = load_cpp("void poke(long address) { *(volatile int*)address = 1; }", fast=True).poke

    def crashes_on_long_input(x):
        return poke(8) if len(x) > 3 else x.clone()

    monkeypatch.setattr(
        shrinking, "_SECONDS_AFTER_A_LOST_WORKER", 600
    )  # a new interpreter is slow to start
    with pytest.raises(VerificationError, match="ended its process with SIGSEGV") as caught:
        isolated(crashes_on_long_input, torch.clone, sizes={"N": (1, 5)}, dtypes=[torch.float32])
    assert caught.value.kind == "crash" and len(caught.value.inputs["x"]) == 4


def test_a_hang_is_a_failure_with_its_input(isolated, monkeypatch):
    def hangs_on_six_elements(x):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
        while len(x) == 6:
            pass
        return x.clone()

    monkeypatch.setattr(shrinking, "_SECONDS_AFTER_A_LOST_WORKER", 0)
    with pytest.raises(VerificationError, match="did not finish in 1 s") as caught:
        isolated(hangs_on_six_elements, torch.clone, timeout=1)
    assert caught.value.kind == "hang" and len(caught.value.inputs["x"]) == 6


def test_a_hang_is_reported_with_the_time_that_it_was_really_given(monkeypatch):
    def hangs(x):
        while True:
            pass

    monkeypatch.setattr(shrinking, "_SECONDS_AFTER_A_LOST_WORKER", 0.5)
    with pytest.raises(VerificationError, match=r"(?s)in 1\.5 s.*while True.*given 1 s each"):
        verify(hangs, torch.clone, ["N"], isolate=True, timeout=1.5)


def test_an_exit_and_a_wrong_value_are_told_apart(isolated, monkeypatch):
    monkeypatch.setattr(shrinking, "_SECONDS_AFTER_A_LOST_WORKER", 0)
    with pytest.raises(VerificationError, match="exit status 3"):
        isolated(lambda x: os._exit(3), torch.clone)
    with pytest.raises(VerificationError, match="The output is wrong"):
        isolated(torch.neg, torch.clone)


def test_a_candidate_that_cannot_reach_a_new_interpreter_is_explained(monkeypatch):
    monkeypatch.setattr(isolation, "can_fork", lambda: False)
    lock = multiprocessing.Lock()
    with pytest.raises(TypeError, match="a candidate that it can pickle"):
        verify(lambda x: lock and x, torch.clone, ["N"], isolate=True)
