"""Which cases are tried: a fixed plan that luck has no part in, then mixtures from Hypothesis."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from opbook.verification.description import Description
from opbook.verification.tensors import LAYOUTS, NONFINITE, VALUES, make_tensor

#: Stands for the upstream gradient among the inputs' names. It cannot be a parameter's name.
UPSTREAM = "the upstream gradient"

# Around the widths of vectors (4, 8, 16), warps (32) and blocks. Each range's ends are tried too.
_EDGES = (1, 4, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 127, 129, 256, 257, 1025)
_UNEQUAL = (2, 3, 5, 7, 4, 6)
_MIXTURES = {"forward": 20, "gradients": 20, "layouts": 40, "full": 60}


@dataclass(frozen=True)
class Case:
    """One call of each function. What a mapping leaves out is plain: random and contiguous."""

    sizes: Mapping[str, int]
    dtype: torch.dtype
    #: The index of each option's choice.
    choices: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)
    #: Inputs that could have a gradient, but do not ask for one here.
    frozen: frozenset[str] = frozenset()
    decimals: int | None = None
    seed: int = 0

    def resized(self, **sizes: int) -> "Case":
        return replace(self, sizes={**self.sizes, **sizes})

    def options(self, description: Description) -> dict[str, Any]:
        return {name: all_[self.choices.get(name, 0)] for name, all_ in description.options.items()}

    def _recipe(self, name: str, position: int) -> dict[str, Any]:
        return {
            "values": self.values.get(name, "random"),
            "layout": self.layouts.get(name, "contiguous"),
            "decimals": self.decimals,
            "seed": (100 * self.seed + position) % 2**63,
        }

    def input_recipes(self, description: Description) -> list[dict[str, Any]]:
        """The arguments of `make_tensor` for each input."""
        return [
            {
                "shape": each.shape_for(self.sizes),
                "dtype": each.dtype or self.dtype,
                "range": each.range,
            }
            | self._recipe(name, position)
            for position, (name, each) in enumerate(
                zip(description.names, description.inputs, strict=True)
            )
        ]

    def upstream_recipe(self, output: Tensor, index: int) -> dict[str, Any]:
        return {"shape": tuple(output.shape), "dtype": output.dtype} | self._recipe(
            UPSTREAM, 50 + index
        )

    def make_inputs(self, description: Description) -> list[Tensor]:
        recipes = self.input_recipes(description)
        return [make_tensor(**recipe, device=description.device) for recipe in recipes]

    def wants_gradients(self, description: Description) -> list[bool]:
        return [
            description.includes("gradients") and each.has_gradient and name not in self.frozen
            for name, each in zip(description.names, description.inputs, strict=True)
        ]


def value_kinds(description: Description) -> list[str]:
    left_out = {*(() if description.nonfinite else NONFINITE)}
    left_out |= set() if description.includes("full") else {"large"}
    return [kind for kind in VALUES if kind not in left_out]


def _within_range(description: Description, sizes: Mapping[str, int]) -> dict[str, int]:
    return {n: min(max(sizes[n], low), high) for n, (low, high) in description.sizes.items()}


def usual_sizes(description: Description) -> list[dict[str, int]]:
    """Two sets of small sizes that all differ, one in the other's reverse order."""
    count = len(description.sizes)
    unequal = [_UNEQUAL[index % len(_UNEQUAL)] for index in range(count)] if count != 1 else [6]
    orders = (dict(zip(description.sizes, o, strict=True)) for o in (unequal, unequal[::-1]))
    return [_within_range(description, sizes) for sizes in orders]


def _shapes(description: Description, usual: list[dict[str, int]]) -> Iterator[dict[str, int]]:
    names = list(description.sizes)
    yield from (dict.fromkeys(names, size) for size in (1, 4))
    ends = {end for low, high in description.sizes.values() for end in (low, high)}
    for size in sorted({*_EDGES, *ends}):  # the smallest first, and one long axis at a time
        for name, (low, high) in description.sizes.items():
            if low <= size <= high and (size in _EDGES or size in (low, high)):
                others = usual[0] if size < 16 else dict.fromkeys(names, 2)
                # Where that makes an input too large, it may yet fit with the other axes at 1.
                tight = not description.fits(_within_range(description, others | {name: size}))
                yield (dict.fromkeys(names, 1) if tight else others) | {name: size}
    for pair in itertools.pairwise(names):  # two-dimensional tiles
        yield dict.fromkeys(names, 2) | dict(zip(pair, (33, 35), strict=True))
    if len(names) > 2:  # many elements in all
        yield {name: round(5000 ** (1 / len(names))) + i for i, name in enumerate(names)}


def _planned(description: Description) -> Iterator[Case]:
    names, count = description.names, len(description.sizes)
    usual = usual_sizes(description)
    # Every choice of every option comes up, though not every combination.
    widest = max(map(len, description.options.values()), default=1)
    choices = [{n: i % len(c) for n, c in description.options.items()} for i in range(widest)]
    turns = itertools.cycle(itertools.product(choices, description.dtypes))

    def in_turn(sizes: Mapping[str, int], **features: Any) -> Case:
        choice, dtype = next(turns)
        return Case(sizes, dtype, choice, **features)

    for kind in value_kinds(description):
        values = {} if kind == "random" else dict.fromkeys(names, kind)
        for choice, dtype, sizes in itertools.product(choices, description.dtypes, usual):
            yield Case(sizes, dtype, choice, values)
        # Larger, so that a rare coincidence of values is sure to come up.
        roomy = {name: size + round(200 ** (1 / count)) // 2 for name, size in usual[0].items()}
        case = in_turn(roomy, values=values)
        yield from (replace(case, dtype=dtype) for dtype in description.dtypes)
        for name in names if values and len(names) > 1 else ():
            yield in_turn(roomy, values={name: kind})
    if description.includes("layouts"):
        for name, layout in itertools.product([*names, UPSTREAM], list(LAYOUTS)[1:]):
            yield in_turn(usual[0], layouts={name: layout})
        for layout in list(LAYOUTS)[1:]:
            yield in_turn(usual[1], layouts=dict.fromkeys(names, layout))
    if description.includes("full"):
        for frozen in [*([name] for name in names), names]:
            yield in_turn(usual[0], frozen=frozenset(frozen))
    for sizes in _shapes(description, usual):
        # Up to a warp's width and a little over, vector code differs from one dtype to the next.
        case = in_turn(sizes)
        is_small = max(sizes.values(), default=0) <= 33
        yield from (
            replace(case, dtype=d) for d in (description.dtypes if is_small else [case.dtype])
        )
        # Random values would only by luck put the extreme at a long axis's far end.
        if any(sizes[name] == high > 33 for name, (_, high) in description.sizes.items()):
            yield from (
                in_turn(sizes, values=dict.fromkeys(names, k)) for k in ("rising", "falling")
            )


def _mixtures(description: Description) -> list[Case]:
    try:
        import hypothesis
        from hypothesis import strategies as st
    except ImportError:
        raise ImportError("opbook.verify needs Hypothesis: run `pip install hypothesis`") from None

    def some_of(names: list[str], kinds: list[str]) -> Any:
        optional = dict.fromkeys(names, st.sampled_from(kinds[1:]))
        return st.fixed_dictionaries({}, optional=optional)

    names = list(description.names)
    small = st.fixed_dictionaries(dict.fromkeys(description.sizes, st.sampled_from((*_UNEQUAL, 1))))
    one_long = st.tuples(st.sampled_from([*description.sizes, ""]), st.sampled_from(_EDGES[:10]))
    options = {n: st.sampled_from(range(len(c))) for n, c in description.options.items()}
    strategy = st.builds(
        Case,
        sizes=st.builds(lambda sizes, long: sizes | dict([long]), small, one_long),
        dtype=st.sampled_from(description.dtypes),
        choices=st.fixed_dictionaries(options),
        values=some_of(names, value_kinds(description)),
        layouts=some_of([*names, UPSTREAM] if description.includes("layouts") else [], [*LAYOUTS]),
    )
    drawn: list[Case] = []

    # Hypothesis only draws. The functions run outside it, where they may crash, hang or be flaky.
    @hypothesis.seed(description.seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=_MIXTURES[description.level],
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn


def all_cases(description: Description) -> list[Case]:
    """Return the cases in order, each with its own seed. Some may be too large to try."""
    cases = [*_planned(description), *_mixtures(description)]
    return [
        replace(
            case, sizes=_within_range(description, case.sizes), seed=description.seed * 10_000 + i
        )
        for i, case in enumerate(cases)
    ]
