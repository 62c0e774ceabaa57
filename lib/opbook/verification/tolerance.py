"""How far a result may lie from the reference's, and still be only rounding."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property

import torch
from torch import Tensor

from opbook.verification.cases import Case
from opbook.verification.running import Caller, Job, Outcome, Subject
from opbook.verification.tensors import EXTREME, FAR, NONFINITE, TIED, is_inexact
from opbook.verification.watching import Noise, rounding_unit

_FLOAT32 = rounding_unit(torch.float32)
_SAMPLE = 4096  # elements enough for a median

Results = dict[str, Tensor]


def differs(a: Tensor, b: Tensor) -> Tensor:
    return (a != b) & ~(a.isnan() & b.isnan())


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _sizes(tensor: Tensor) -> Tensor:
    return _wide(tensor).abs().nan_to_num(0, 0, 0)


def _largest(tensor: Tensor) -> float:
    return _sizes(tensor).max().item() if tensor.numel() else 0.0


def _sample(tensor: Tensor) -> Tensor:
    return _sizes(tensor.flatten()[:: tensor.numel() // _SAMPLE | 1])


def _median(tensor: Tensor) -> float:
    return _sample(tensor).median().item()


def _typical(tensor: Tensor) -> float:
    """Return the median size of the elements that are not 0."""
    sizes = _sample(tensor)
    return sizes[sizes > 0].median().item() if sizes.any() else 0.0


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """Infinite where only one is a number, or where integers differ: an index has no near miss."""
    if not is_inexact(a):
        return torch.where(a != b, math.inf, 0.0).double()
    apart = (_wide(a) - _wide(b)).abs().nan_to_num(math.inf, math.inf)
    return apart.masked_fill_(~differs(a, b), 0)


class Yardstick:
    """Knows how large the reference's results usually are."""

    def __init__(self, reference: Subject) -> None:
        self.reference = reference
        self._typical: dict[str, dict[str, float]] = {}

    def ordinary_size(self, case: Case, name: str) -> float:
        """On random values. Some shapes cancel to nothing, so at the usual sizes too."""
        all_sizes = [case.sizes] * bool(case.values or case.layouts) + [
            *self.reference.description.usual
        ]
        plain = [Case(sizes, case.dtype, case.choices, mode=case.mode) for sizes in all_sizes]
        return max((self._of(each).get(name, 0) for each in plain), default=0)

    def _of(self, case: Case) -> dict[str, float]:
        if (key := repr(case)) not in self._typical:
            self._typical[key] = {}
            with suppress(Exception):  # the reference need not accept every case
                results = Caller(self.reference, case, is_reference=True).call().results
                self._typical[key] = {name: _typical(result) for name, result in results.items()}
        return self._typical[key]


class Tolerance:
    """Judges results for one case. It runs the reference again only when a close call needs it."""

    def __init__(self, yardstick: Yardstick, job: Job, expected: Outcome, draws: int) -> None:
        self._yardstick, self._job, self._expected, self._draws = yardstick, job, expected, draws
        self._reference, self._case = yardstick.reference, job.case
        self._description = self._reference.description
        self._settings = self._description.settings
        self._moves: dict[tuple[str, int], Results] = {}
        #: Whether something was let pass only because rounding changes it altogether.
        self.met_unstable_elements = False

    def wrong(self, name: str, got: Tensor) -> Tensor:
        """Return a mask of the elements that rounding does not explain."""
        expected, settings = self._expected.results[name], self._settings
        if settings.compare is not None:
            return self._by_callers_comparison(name, got, settings.compare)
        wrong = differs(got, expected)
        if not wrong.any() or not (wrong := wrong & self._judged(name, got)).any():
            return wrong
        error, size = _distance(got, expected), _sizes(expected)
        relative = self._relative(expected) if settings.rtol is None else settings.rtol
        if settings.atol is not None:
            return wrong & (error > relative * size + settings.atol)
        for allowance in self._allowances(name, relative * size):
            if not (wrong := wrong & ~(error <= allowance)).any():
                break
        if self._moves and not wrong.any():
            scale = max(_largest(expected), self._yardstick.ordinary_size(self._case, name))
            self.met_unstable_elements |= bool((error[self._judged(name, got)] > scale / 10).any())
        return wrong

    def _by_callers_comparison(
        self, name: str, got: Tensor, compare: Callable[[Tensor, Tensor], object]
    ) -> Tensor:
        judged, expected = self._judged(name, got), self._expected.results[name]
        try:
            verdict = compare(got.masked_fill(~judged, 0), expected.masked_fill(~judged, 0))
        except AssertionError:
            verdict = False
        close = torch.as_tensor(True if verdict is None else verdict, dtype=torch.bool)
        if close.shape == got.shape:
            return ~close
        unequal = differs(got, expected)
        return (unequal if unequal.any() else judged) & ~close.all()

    def _judged(self, name: str, got: Tensor) -> Tensor:
        """Outside the reference's domain there is nothing to agree with, unless that was asked."""
        expected = self._expected.results[name]
        if extreme := [n for n, kind in self._case.values.items() if kind in EXTREME]:
            # Any sum may overflow here, so only what the reference picked from its input counts.
            if name not in self._expected.outputs or not expected.is_floating_point():
                return torch.zeros_like(expected, dtype=torch.bool)
            inputs = self._reference.stock.inputs(self._case)
            values = torch.cat([inputs[n].flatten().cpu().double() for n in extreme])
            return torch.isin(expected.double(), values) & got.isfinite()
        judged = expected.isfinite() | self._settings.nonfinite
        if self._settings.nonfinite and set(self._case.values.values()) & set(NONFINITE):
            return judged
        # An infinite output is an answer, as in a mask, unless it is only an overflow.
        if (is_infinite := expected.isinf()).any():
            is_answer = is_infinite & self._exact.get(name, expected).isinf()
            is_answer &= name in self._expected.outputs or self._settings.nonfinite
            judged = (judged & ~is_infinite) | is_answer
        return judged

    def _unit(self, result: Tensor) -> float:
        """The size of one rounding. A float64 result is no finer than what it was made from."""
        own = rounding_unit(result.dtype) if is_inexact(result) else 0
        return own if own > 1e-9 else self._working_unit

    @cached_property
    def _working_unit(self) -> float:
        inputs = [each for each in self._description.inputs.values() if not each.is_whole]
        dtypes = [self._case.dtype, *(each.dtype for each in inputs if each.dtype)]
        dtypes += [torch.float32] * self._description.has_float32_constants
        return max(map(rounding_unit, dtypes))

    def _relative(self, result: Tensor) -> float:
        case, unit = self._case, self._unit(result)
        terms = max(16, self._description.elements(case.sizes))
        roundings = max(4 * math.sqrt(terms), case.may_repeat_values * terms / 4)
        # Half precision is expected to add in float32, and round once.
        return max(2 * unit, min(roundings * min(unit, _FLOAT32), 0.02))

    def _allowances(self, name: str, allowance: Tensor) -> Iterator[Tensor]:
        """Yield how far each element may be off, by ever dearer arguments."""
        expected = self._expected.results[name]
        if not is_inexact(expected):
            allowance = torch.zeros_like(allowance)
        else:
            relative, typical = self._relative(expected), _typical(expected)
            allowance = allowance + relative * typical + torch.finfo(expected.dtype).tiny
            yield allowance
            # Products of large inputs are large, and so is the error of their difference.
            unit = 4 * min(self._unit(expected), _FLOAT32)
            sizes = self._input_sizes
            coarse = min(0.02, unit * math.prod(max(1, size / 4) for size in sizes))
            allowance = allowance + coarse * _sizes(expected) + coarse * typical  # no overflow
            if coarse > 8 * unit:
                allowance = allowance + unit * max(sizes)
            yield allowance
            # A result that is small here, as 1 - tanh is far out, errs as much as where it is not.
            allowance = allowance + max(relative / 4, 8 * unit) * self._yardstick.ordinary_size(
                self._case, name
            )
            yield allowance
        if name in self._exact:
            allowance = allowance + 4 * _distance(self._exact[name], expected).where(
                self._exact[name].isfinite(), 0
            )
            yield allowance
        # Equal rows get equal errors, which add up where independent ones would cancel.
        repeats = any(map(self._has_equal_rows, self._description.inputs))
        for draw in [*range(self._draws), *(-1, -2) * repeats]:
            for experiment in (self._moves_with_flips, self._smooth_moves):
                if (key := (experiment.__name__, draw)) not in self._moves:
                    self._moves[key] = experiment(draw)
                if (moves := self._moves[key].get(name)) is not None:
                    # One draw can be lucky, so no element gets less than most do.
                    moves = moves + _median(moves) * is_inexact(expected)
                    # Where rounding is all that is left of an element, its size is a rough guess.
                    is_lost = 4 * moves > _sizes(self._exact.get(name, expected))
                    yield allowance + moves * torch.where(is_lost, 8, 2)

    def _has_equal_rows(self, name: str) -> bool:
        is_expanded = self._case.layouts.get(name, "").startswith("expanded")
        return is_expanded or self._case.values.get(name) == "constant"

    @cached_property
    def _input_sizes(self) -> list[float]:
        inputs = self._reference.stock.inputs(self._case)
        return [_largest(t) for n, t in inputs.items() if n in self._case.values and is_inexact(t)]

    def _rerun(
        self, is_wide: bool, noise: Noise | None = None, spares: Callable[[str], bool] | None = None
    ) -> Results:
        """Run the reference again. With `spares`, the noise leaves those inputs alone, and round
        numbers in the others."""

        def prepare(name: str, tensor: Tensor) -> Tensor:
            tensor = _wide(tensor) if is_wide else tensor
            if noise is None or (spares and spares(name)):
                return tensor
            return noise.jittered(tensor, max(tensor.shape, default=1), keeps_round=bool(spares))

        try:
            caller = Caller(
                self._reference,
                self._case,
                prepare,
                torch.float64 if is_wide else None,
                is_reference=True,
                is_seeded=self._job.is_seeded,
                upstream_like=self._expected,
                watcher=noise or nullcontext(),
            )
            results = caller.call().results
        except Exception:  # it may know one dtype only, and noise may leave its domain
            return {}
        shapes = {name: result.shape for name, result in self._expected.results.items()}
        return {name: r for name, r in results.items() if r.shape == shapes.get(name)}

    @cached_property
    def _exact(self) -> Results:
        """The reference's results in float64. Its random numbers would not be the same there."""
        return {} if self._job.is_seeded else self._rerun(is_wide=True)

    def _noise(self, draw: int, keeps_exact: bool = False, gain: float = 1) -> Noise:
        return Noise(self._working_unit, draw, self._case.may_repeat_values, keeps_exact, gain)

    def _moves_under(self, noise: Noise, spares: Callable[[str], bool] | None = None) -> Results:
        """How far each element of the reference's results moves when it rounds differently."""
        still = self._exact or self._expected.results
        results = self._rerun(bool(self._exact), noise, spares)
        return {name: _distance(r, still[name]) for name, r in results.items() if name in still}

    def _moves_with_flips(self, draw: int) -> Results:
        """A rounded value may fall on either side of a threshold, and all that follows is excused.
        An exact tie may not, so the noise leaves those as they are."""
        case = self._case

        def is_tied(name: str) -> bool:
            # Far from 0 values are coarse, and tie by chance. Noise on them would swamp a spread.
            kinds = TIED + FAR * (draw // 2 % 2)
            is_round = case.decimals is not None
            return self._has_equal_rows(name) or case.values.get(name) in kinds or is_round

        soft, loud = (self._moves_under(self._noise(draw, True, g), is_tied) for g in (1, 4))
        # A flip is all or nothing, so it needs a margin: a jump under louder noise counts too.
        jumps = {
            n: loud[n].where(loud[n] > 8 * soft[n], soft[n]) for n in soft.keys() & loud.keys()
        }
        return soft | jumps

    def _smooth_moves(self, draw: int) -> Results:
        """Noise everywhere shows what cancels between exact values too. It also undoes ties, so a
        move counts only if louder noise makes it larger."""
        soft, loud = (self._moves_under(self._noise(draw, gain=g)) for g in (1, 4))
        return {n: soft[n].where(loud[n] > 2 * soft[n], 0) for n in soft.keys() & loud.keys()}
