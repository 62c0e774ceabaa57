"""Sees each of torch's operators that a reference calls: to note its constants, or to add noise."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opbook._torch_private import TorchDispatchMode, decompositions, schema_of

# Operators that round. All others select, compare or move values, or are unknown, and get no noise.
#: On round numbers these give the same result however they are implemented.
_EXACT = re.compile(
    r"r?sub|add|mul|div|addc(mul|div)|lerp|pow|reciprocal|sqrt|(cum|nan)?sum|(cum)?prod"
    r"|(add|b|badd|addb)?mm|(add)?mv|v?dot|(index|scatter)_add|embedding_dense_backward"
)
_INEXACT = re.compile(
    r"(exp(2|m1)?|log(2|10|1p|it|addexp|sumexp|cumsumexp|_sigmoid\w*)?|xlogy|a?(sin|cos|tan)h?|atan2"
    r"|hypot|sigmoid|erf(c|inv)?|[ld]i?gamma|gelu|silu|mish|glu|softplus|rsqrt|mean|(var|std)(_mean)?"
    r"|\w*(norm|softmax|attention|convolution|avg_pool|_fft_|linear[123]d|cubic|dist|rnn|linalg_)\w*"
    r"|(mse|nll)_loss\w*)(_backward)?"
)
#: These hide a statistic, whose error a whole row shares. So they are taken apart.
_FUSED = re.compile(r"native_(layer|group|batch)_norm(_backward)?|_(log_)?softmax_backward_data")
_REDUCES = re.compile(r"(nan)?sum|mean|(var|std)(_mean)?")
_NOISE_LENGTH = 65_537
_TO_WHOLE = re.compile(r"(round|floor|ceil|trunc)_?|_?fake_quantize\w*")
#: One of these is an exact half after any usual fixed-point scale.
_FRACTIONS = {2.0**-bits for bits in range(2, 10)}


class Watcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds


class Constants(Watcher):
    """Collects the numbers that operators are given, such as a clamp's limits."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[float] = set()

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        for position, parameter in enumerate(schema_of(func).arguments):
            given = (kwargs or {}).get(parameter.name, parameter.default_value)
            value = args[position] if position < len(args) else given
            is_value = re.search("number|float|Tensor", str(parameter.type))  # not a size or axis
            if is_value and isinstance(value, int | float) and 1e-3 <= abs(value) <= 1e4:
                self.found.add(abs(float(value)))
        if _TO_WHOLE.fullmatch(func.overloadpacket.__name__):
            self.found |= _FRACTIONS
        return func(*args, **(kwargs or {}))


def rounding_unit(dtype: torch.dtype) -> float:
    # float64 has digits to spare: a thousand roundings are still far less than one of float32's.
    return max(torch.finfo(dtype).eps, 2.0**-42)


@functools.cache
def _random_steps() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    steps = torch.rand(_NOISE_LENGTH, generator=generator, dtype=torch.float64) - 0.5
    return steps + 0.5 * steps.sign()  # half a unit to one, up or down


def _is_real_number(value: object) -> bool:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return is_dense and (value.is_floating_point() or value.is_complex())  # type: ignore[attr-defined]


def _real(values: object) -> list[Tensor]:
    return [*filter(_is_real_number, values if isinstance(values, tuple) else (values,))]


def _as_large_as_its_neighbours(sums: Tensor) -> Tensor:
    """Return each sum's size, or that of the sums beside it if it is much smaller."""
    sizes: Tensor = torch.atleast_1d(sums.abs().nan_to_num(0, 0).squeeze())
    return sizes.mean(-1, keepdim=True).clamp(sizes, 16 * sizes).view(sums.shape)


class Noise(Watcher):
    """Errs a little in every operator that rounds, as another implementation might.

    How far a result then moves shows the size of the terms that cancelled in it.

    Args:
        unit: One rounding's relative size.
        draw: Picks the errors. An odd draw has those of the one before it, with the other sign.
            In a negative one, all the elements of a tensor err alike, as equal rows do.
        adds_alike: Whether the terms of a sum may be alike, so that their errors pile up.
        keeps_exact: Leave round numbers alone in sums and products, so that exact ties stay.
        gain: Multiplies every error.
    """

    def __init__(
        self, unit: float, draw: int, adds_alike: bool, keeps_exact: bool = False, gain: float = 1
    ) -> None:
        super().__init__()
        self._unit, self._adds_alike, self._keeps_exact = unit, adds_alike, keeps_exact
        self._gain, self._start = -gain if draw % 2 else gain, 7919 * (draw // 2)
        self._errs_alike = draw < 0
        self._subtracted: object = None
        self._exponent = 0.0

    def jittered(self, tensor: Tensor, terms: int = 1, keeps_round: bool = False) -> Tensor:
        """Return a copy with the error of a sum of so many terms."""
        return tensor.clone().mul_(self._factors(tensor, terms, keeps_round))

    def _factors(self, tensor: Tensor, terms: int, keeps_round: bool) -> Tensor:
        unit = max(self._unit, rounding_unit(tensor.dtype))
        # Half precision is expected to add in float32, and round once.
        summing = min(unit, rounding_unit(torch.float32))
        roundings = max(4, math.sqrt(terms), self._adds_alike * terms / 8, 4 * self._exponent)
        size = max(unit, min(0.05, summing * roundings))
        count, self._start = tensor.numel(), (self._start + 10_007) % _NOISE_LENGTH
        steps = _random_steps()[self._start : self._start + count]
        if self._errs_alike:
            steps = steps[:1].expand(count)
        elif len(steps) < count:
            turns = count // _NOISE_LENGTH + 1
            steps = _random_steps().roll(-self._start).repeat(turns)[:count]
        factors = (1 + self._gain * size * steps).view(tensor.shape).to(tensor.device)
        if keeps_round and not tensor.is_complex():
            factors.masked_fill_(tensor == tensor.bfloat16(), 1)  # eight bits, such as 127.5 has
        return factors

    def _note_exponent(self, name: str, args: Sequence[Any]) -> None:
        """A softmax errs by the rounding of the maximum that it subtracts. The reference's own
        division hides that, but not that of a candidate which computes its weights again."""
        maximum = self._subtracted if name == "exp" else None
        if name in ("_softmax", "_safe_softmax") and args[0].numel():
            maximum = args[0].amax(args[1])
        if isinstance(maximum, Tensor) and maximum.numel():
            self._exponent = max(self._exponent, maximum.abs().nan_to_num(0, 0).median().item())
        self._subtracted = args[1] if name == "sub" else None

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if _FUSED.fullmatch(name) and func in decompositions() and args[0].numel():
            with self:
                return decompositions()[func](*args, **kwargs)
        is_exact = bool(_EXACT.fullmatch(name.removesuffix("_")))
        rounds = is_exact or _INEXACT.fullmatch(name.removesuffix("_"))
        if func.namespace != "aten" or not rounds or kwargs.get("rounding_mode"):
            return func(*args, **kwargs)

        keeps_round, terms = is_exact and self._keeps_exact, 1
        tensors = _real(tuple(args))
        is_pointwise = torch.Tag.pointwise in func.tags
        if not is_pointwise:
            terms = max((size for each in tensors for size in each.shape), default=1)
        if _REDUCES.fullmatch(name) or name == "convolution_backward":  # these add over many axes
            shortest = min(
                (r.numel() for r in _real(func(*args, **kwargs)) if r.numel()), default=1
            )
            terms = max(terms, args[0].numel() // shortest)
        # A pointwise operator may have a threshold of its own, as softplus has.
        if not (is_pointwise and (is_exact or self._keeps_exact)):
            # cuDNN's batch norm writes to its running statistics, and its schema hides that.
            min_rank = 2 if "batch_norm" in name else 0
            args = [
                self.jittered(each, terms, keeps_round)
                if _is_real_number(each) and each.dim() >= min_rank and not parameter.is_write
                else each
                for each, parameter in zip(args, schema_of(func).arguments, strict=False)
            ]
        self._note_exponent(name, args)  # only now: its inputs' errors already grow with them
        results = func(*args, **kwargs)
        for result in _real(results):
            if not is_pointwise and result.numel():
                terms = max(terms, *(each.numel() // result.numel() for each in tensors), 1)
            factors = self._factors(result, terms, keeps_round)
            if name == "sum" and not torch.is_grad_enabled():
                # In backward a sum may be small by the luck of the upstream gradient. Added in
                # another order, as FlashAttention's row term is, it errs as much as any other.
                result.add_((factors - 1) * _as_large_as_its_neighbours(result))
            else:
                result.mul_(factors)
        return results
