"""How far a result may lie from the reference's, and still be only rounding."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from opbook.verification.cases import Case, usual_sizes
from opbook.verification.description import Description
from opbook.verification.running import Function, Outcome, call


def _eps(dtype: torch.dtype) -> float:
    # float64 has digits to spare: a thousand roundings are still far less than one of float32's.
    return max(torch.finfo(dtype).eps, 2.0**-42)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _finite_sizes(tensor: Tensor) -> Tensor:
    return _wide(tensor[tensor.isfinite()]).abs()


def _largest(tensor: Tensor) -> float:
    sizes = _finite_sizes(tensor)
    return sizes.max().item() if sizes.numel() else 0.0


def _typical(tensor: Tensor) -> float:
    sizes = _finite_sizes(tensor)
    return sizes[sizes > 0].median().item() if sizes.any() else 0.0


class Tolerance:
    """Judges results for one case. It runs the reference again only when a close call needs it."""

    def __init__(
        self, reference: Function, description: Description, case: Case, expected: Outcome
    ) -> None:
        self._reference, self._description = reference, description
        self._case, self._expected = case, expected
        self._terms = max(16, *(math.prod(i.shape_for(case.sizes)) for i in description.inputs))

    def wrong(self, name: str, got: Tensor) -> Tensor:
        """Return a mask of the elements that rounding does not explain."""
        expected = self._expected.results[name]
        if not (expected.is_floating_point() or expected.is_complex()):
            return got != expected
        excused = self._excused(name)
        eps = max(
            _eps(expected.dtype), _eps(self._case.dtype) if _eps(expected.dtype) < 1e-9 else 0
        )
        # The rounding errors of n additions grow as the root of n. Half precision is expected to
        # add in float32, and round once.
        summing_eps = min(eps, _eps(torch.float32))
        relative = max(2 * eps, 4 * math.sqrt(self._terms) * summing_eps)
        smallest = torch.finfo(expected.dtype).tiny

        def beyond(absolute: float) -> Tensor:
            close = torch.isclose(_wide(got), _wide(expected), relative, absolute + smallest, True)
            return ~(close | excused)

        wrong = beyond(relative * _typical(expected))
        if not wrong.any():
            return wrong
        # A sum that cancels is small, but its error is not. The reference's own error shows that.
        factor = 32 if eps < 1e-6 else 4
        absolute = relative * _typical(expected) + factor * self._own_error.get(name, 0)
        is_far_off = beyond(absolute + 0.05 * max(1, _largest(expected))).any()
        if is_far_off or not beyond(absolute).any():
            return beyond(absolute)
        # One draw can be lucky, and some shapes cancel to nothing. Other draws, of this shape and
        # of ordinary ones, show how large this result and its errors usually are.
        for other in self._other_draws:
            result = other._expected.results.get(name, expected)
            usual = max(relative * _typical(result), 32 * summing_eps * _largest(result))
            absolute = max(absolute, usual + factor * other._own_error.get(name, 0))
        return beyond(absolute)

    def _excused(self, name: str) -> Tensor:
        """Outside the reference's domain there is nothing to agree with, unless that was asked."""
        expected = self._expected.results[name]
        excused = ~expected.isfinite() & (not self._description.nonfinite)
        # An infinite output is an answer, as in a mask, unless it is only an overflow.
        if name in self._expected.outputs and (excused & expected.isinf()).any():
            excused &= ~(expected.isinf() & self._rerun(torch.float64).get(name, expected).isinf())
        return excused

    def _rerun(self, dtype: torch.dtype, jitter: float = 0) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(0)

        def prepare(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.contiguous()
            noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
            return (tensor * (1 + jitter * noise).to(tensor.device)).to(dtype).contiguous()

        try:
            outcome = call(self._reference, self._description, self._case, prepare, self._expected)
        except Exception:  # a reference for one dtype has no error to show
            return {}
        shapes = {name: result.shape for name, result in self._expected.results.items()}
        return {name: r for name, r in outcome.results.items() if r.shape == shapes.get(name)}

    @cached_property
    def _own_error(self) -> dict[str, float]:
        """How far the reference's results move in float64, or for inputs one rounding away."""
        expected, is_float64 = self._expected.results, self._case.dtype == torch.float64
        other = self._rerun(torch.float32 if is_float64 else torch.float64)
        errors = {name: _largest(_wide(other[name]) - _wide(expected[name])) for name in other}
        # A reference with float32 weights runs in no other dtype, and is jittered in its own.
        is_wide = is_float64 or bool(other)
        dtype, jitter = (torch.float64, 2.0**-40) if is_wide else (self._case.dtype, 2.0**-23)
        exact = other if other and not is_float64 else expected
        for name, result in self._rerun(dtype, jitter).items():
            moves = (_wide(result) - _wide(exact.get(name, result))).abs() * (2.0**-24 / jitter)
            # One rounding makes a large move only where it undoes a tie, which says nothing.
            smooth = _largest(moves[moves < 5e-3 * max(1, _largest(result))])
            errors[name] = max(errors.get(name, 0), smooth)
        # Nothing is wider than float64, so there float32's errors are scaled down.
        scale = _eps(torch.float64) / _eps(torch.float32) if is_float64 else 1
        return {name: scale * error for name, error in errors.items()}

    @cached_property
    def _other_draws(self) -> list["Tolerance"]:
        large = {name: kind for name, kind in self._case.values.items() if kind == "large"}
        plain = replace(self._case, values={}, layouts={}, decimals=None)
        cases = [replace(plain, values=large, seed=plain.seed + step) for step in (1, 2)]
        cases += [replace(plain, sizes=sizes) for sizes in usual_sizes(self._description)]
        # A sum of sorted values grows as if they had one sign, before it cancels.
        if not {"rising", "falling"}.isdisjoint(self._case.values.values()):
            cases.append(replace(plain, values=dict.fromkeys(self._case.values, "negative")))
        draws = []
        for case in cases:
            with suppress(Exception):  # the reference need not accept every case
                expected = call(self._reference, self._description, case)
                draws.append(Tolerance(self._reference, self._description, case, expected))
        return draws
