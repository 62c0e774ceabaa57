"""Which cases are tried. Luck has no part in that: a seed changes only values and mixtures."""

import functools
import itertools
import math
import random
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from opbook.verification.cases import EXAMPLE, UPSTREAM, Case
from opbook.verification.covering import Covering, Factor, Pair, Row
from opbook.verification.description import Description
from opbook.verification.sizes import Sizes
from opbook.verification.tensors import EXTREME, FAR, LAYOUTS, NONFINITE, VALUES

#: The elements that a cheap function meets in one tensor.
HUGE = 2**20
#: Past a 16-bit index, and cheap enough to meet every layout and kind of values.
LARGE = 2**16 + 1

# Around the widths of vectors (4, 8, 16), warps (32) and blocks. Each range's ends are tried too.
_EDGES = (1, 4, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 127, 129, 256, 257)
_LONG_EDGES = (128, 512, 513, 1024, 1025, 2049, 4096, 4097, 32_769, 65_536, 65_537)
#: A set with up to this many sizes is a factor, like an option.
_MAX_SET_LEVELS = 8
_MIXTURES = {"forward": 10, "gradients": 10, "layouts": 30, "full": 40}
_OF_ANY_SIZE = ("large", "tiny", *FAR)
#: Given to one input at a time. The product of two such inputs would be too coarse to judge.
_ALONE = (*EXTREME, *FAR)


@dataclass(frozen=True)
class Planned:
    case: Case
    #: Its claim on the time budget. With none, it is tried at its full size whatever that takes.
    weight: float = 0
    #: The row of the covering array that it stands for.
    row: Row | None = None


def value_kinds(description: Description) -> list[str]:
    settings = description.settings
    left_out = {*(() if settings.nonfinite else NONFINITE)}
    left_out |= set() if settings.includes("full") else {*_OF_ANY_SIZE}
    return [kind for kind in VALUES if kind not in left_out and _takers(description, kind)]


def _takers(description: Description, kind: str) -> list[str]:
    """Return the inputs on which this kind of values differs from random ones."""
    names = []
    for name, each in description.inputs.items():
        is_real = not (each.is_whole or (each.dtype and each.dtype.is_complex))
        if kind in (*_OF_ANY_SIZE, *NONFINITE) and each.is_whole:
            continue
        if (kind in EXTREME and not is_real) or (kind in (*EXTREME, "large") and each.range):
            continue
        names.append(name)
    return names


class Plan:
    def __init__(self, description: Description) -> None:
        self._description, self._settings = description, description.settings
        axes = description.axes
        self._sets = [n for n, a in axes.items() if a.is_set and len(a.allowed) <= _MAX_SET_LEVELS]
        self._free = [n for n, a in axes.items() if a.low < a.high and n not in self._sets]
        self._factors = self._make_factors()
        self.covering = Covering(self._factors)
        self._filled = functools.cache(self._fill)
        self._turns = itertools.cycle(self._plain_rows())

    def _make_factors(self) -> dict[str, Factor]:
        description, settings = self._description, self._settings
        extents = ["usual", "reversed", *(("long", name) for name in self._free), "large"]
        factors = {
            "sizes": Factor(["aligned"], extents if self._free else []),
            "dtype": Factor(settings.dtypes),
            **{f"option {n}": Factor(range(len(all_))) for n, all_ in settings.options.items()},
            **{f"size {name}": Factor(description.axes[name].allowed) for name in self._sets},
            "mode": Factor(description.modes or [None]),
            "values": Factor(["random"], value_kinds(description)[1:], hides=True),
        }
        if settings.includes("layouts"):
            factors["layout"] = Factor(["contiguous"], list(LAYOUTS)[1:], hides=True)
        if settings.includes("full"):
            factors["frozen"] = Factor([frozenset()], self._frozen_sets(), hides=True)
        return factors

    def _frozen_sets(self) -> list[frozenset[str]]:
        inputs, state = (
            frozenset(name for name, each in described.items() if each.has_gradient)
            for described in (self._description.inputs, self._description.state)
        )
        singles = [frozenset([name]) for name in self._description.inputs if name in inputs]
        return [s for s in dict.fromkeys([*singles, inputs, state, inputs | state]) if s]

    def _plain_rows(self) -> list[Row]:
        """Return rows in which every two of the dtypes, options, sets and modes meet."""
        factors = {n: f for n, f in self._factors.items() if not f.hides and n != "sizes"}
        return list(Covering(factors).rows())

    # Sizes

    def _aligned(self) -> Sizes:
        """Multiples of a vector's width, with room for every one of a few dozen values."""
        count = len(self._free)
        wishes = {1: [208], 2: [24, 16]}.get(count, [*[4] * count, 8, 16][-count:])
        least = self._description.least
        sizes = {n: max(w, -(-least[n] // 4) * 4) for n, w in zip(self._free, wishes, strict=False)}
        return self._within({**self._description.usual[0], **sizes})

    def _within(self, sizes: Sizes) -> dict[str, int]:
        """Return the nearest sizes that are in their ranges, none of them past its top."""
        axes = self._description.axes
        return self._description.nearest({n: min(size, axes[n].high) for n, size in sizes.items()})

    def _with_long(self, base: Sizes, long: Sizes) -> Sizes:
        """Lengthen some axes, and shorten others until no input is needlessly large."""
        description, sizes = self._description, {**base, **long}
        for name in [name for name in self._free if name not in long]:
            if description.elements(sizes) > 1.1 * HUGE:
                shorter = self._within(sizes | {name: 1})
                if description.elements(shorter) < description.elements(sizes):
                    sizes = shorter
        return sizes

    def _fill(self, base: tuple[tuple[str, int], ...], elements: int) -> Sizes:
        """Lengthen all axes together until an input has this many elements, or they end."""
        description, axes = self._description, self._description.axes
        sizes = dict(base)
        for passes_the_top in (False, True):
            growing = [n for n in self._free if axes[n].is_open or not passes_the_top]
            growing = growing[-1:] if passes_the_top else growing
            length = 1.0
            while description.elements(sizes) < elements and length < 2 * elements:
                length *= 1.03
                for index, name in enumerate(growing):
                    size = max(sizes[name], int(length) + index)
                    sizes[name] = axes[name].nearest(
                        size if passes_the_top else min(size, axes[name].high)
                    )
        return sizes

    def _sizes(self, row: Row) -> Sizes:
        description = self._description
        chosen: Any = {name: row[f"size {name}"] for name in self._sets}
        least = {**description.least, **chosen}
        match row.get("sizes", "usual"):
            case "usual" | "reversed" as order:
                return {**description.usual[order == "reversed"], **chosen}
            case "aligned":
                return {**self._aligned(), **chosen}
            case "large" | "huge" as extent:
                return self._filled(tuple(least.items()), LARGE if extent == "large" else HUGE)
            case ("long", *long):
                names = map(str, long)
                return self._with_long(least, {n: description.axes[n].high for n in names})
        raise AssertionError(row)

    # Cases

    def case(self, row: Row) -> Case:
        description = self._description
        levels: Any = {name: factor.cheap[0] for name, factor in self._factors.items()} | row
        kind, layout = levels["values"], levels.get("layout", "contiguous")
        takers = [] if kind == "random" else _takers(description, kind)
        laid_out = [] if layout == "contiguous" else [*description.inputs, UPSTREAM]
        return Case(
            self._sizes(levels),
            levels["dtype"],
            {name: levels[f"option {name}"] for name in self._settings.options},
            dict.fromkeys(takers[:1] if kind in _ALONE else takers, kind),
            dict.fromkeys(laid_out, layout),
            levels.get("frozen", frozenset()),
            levels["mode"],
        )

    def _for_row(self, row: Row) -> Planned:
        case, extent = self.case(row), row.get("sizes")
        is_plain = not (case.values or case.layouts or case.frozen)
        weight = 2 if extent == "large" else int(isinstance(extent, tuple) and not is_plain)
        return Planned(case, weight, row)

    def _in_turn(self, sizes: Hashable) -> Case:
        return self.case(next(self._turns) | {"sizes": sizes})

    def _one_input_at_a_time(self) -> Iterator[Case]:
        description, settings = self._description, self._settings
        upstream = [UPSTREAM] if settings.includes("gradients") else []
        for kind in value_kinds(description)[1:]:
            takers = _takers(description, kind)
            names = takers[1:] if kind in _ALONE else takers if len(description.inputs) > 1 else []
            for name in names + upstream * (kind in ("zeros", "large")):
                case = replace(self._in_turn("aligned"), values={name: kind})
                yield from (replace(case, dtype=d) for d in settings.dtypes if kind in _ALONE)
                yield from [case] * (kind not in _ALONE)
        if settings.includes("layouts"):
            for name, layout in itertools.product([*description.inputs, *upstream], LAYOUTS):
                if layout != "contiguous":
                    yield replace(self._in_turn("usual"), layouts={name: layout})
        if settings.includes("full"):
            for name in [n for n, each in description.state.items() if each.has_gradient][:8]:
                yield replace(self._in_turn("usual"), frozen=frozenset([name]))

    def _edge_sizes(self) -> Iterator[Planned]:
        description, rows = self._description, self._plain_rows()
        for size, row in itertools.product((1, 4), rows):
            case = self.case(row | {"sizes": "usual"})
            yield Planned(
                case.resized(**self._within({**case.sizes, **dict.fromkeys(self._free, size)}))
            )
        for name in self._free:
            axis = description.axes[name]
            wishes = axis.allowed if axis.is_set else {axis.low, *_EDGES, *_LONG_EDGES}
            for size in sorted(size for size in wishes if axis.low <= size < axis.high):
                # Code for no element, one, or a vector's tail often differs by dtype or option.
                turns = rows if size <= 1 else [next(self._turns)]
                if 1 < size <= 33:
                    turns = [turns[0] | {"dtype": dtype} for dtype in self._settings.dtypes]
                for row in turns:
                    case = self.case(row | {"sizes": "usual" if size < 16 else ("long",)})
                    sizes = self._with_long(case.sizes, {name: size})
                    weight = size in _LONG_EDGES and not axis.is_set
                    yield Planned(replace(case, sizes=sizes), weight)

    def _long_together(self) -> Iterator[Planned]:
        for pair in itertools.combinations(self._free, 2):
            case = self._in_turn(("long",))
            tiles = self._within({**case.sizes, pair[0]: 33, pair[1]: 35})
            yield Planned(replace(case, sizes=tiles))
            yield Planned(self._in_turn(("long", *pair)), weight=8)
        if self._free:
            for row in self._plain_rows():
                yield Planned(self.case(row | {"sizes": "huge"}), weight=12)

    def _mixtures(self) -> Iterator[Case]:
        """Yield cases with three or more unusual things at once."""
        description, settings = self._description, self._settings
        chance = random.Random(settings.seed)

        def some_of(names: Iterable[str], kinds: list[str]) -> dict[str, str]:
            return {name: chance.choice(kinds) for name in names if kinds and chance.random() < 0.5}

        kinds = [kind for kind in value_kinds(description)[1:] if kind not in _ALONE]
        layouts = list(LAYOUTS)[1:] if settings.includes("layouts") else []
        for _ in range(_MIXTURES[settings.level]):
            row = {name: chance.choice(factor.cheap) for name, factor in self._factors.items()}
            case = self.case(row | {"sizes": "usual"})
            sizes = {n: description.least[n] + chance.randrange(-1, 6) for n in self._free}
            for name in chance.sample(self._free, min(1, len(self._free))):
                sizes[name] = max(sizes[name], chance.choice(_EDGES[:10]))
            yield replace(
                case,
                sizes=self._within({**case.sizes, **sizes}),
                values=some_of(description.inputs, kinds),
                layouts=some_of([*description.inputs, UPSTREAM], layouts),
            )

    def _examples(self) -> Iterator[Case]:
        description = self._description
        for row in self._plain_rows() if description.examples else ():
            case = self.case(row | {"sizes": "usual"}).resized(**description.example_sizes)
            yield replace(case, values=dict.fromkeys(description.examples, EXAMPLE))

    def cases(self) -> list[Planned]:
        """Return the cases, each with its own seed. Small and plain ones come first."""
        planned = [
            *map(self._for_row, self.covering.rows()),
            *map(Planned, (*self._examples(), *self._one_input_at_a_time(), *self._mixtures())),
            *self._edge_sizes(),
            *self._long_together(),
        ]

        roomy = math.prod(self._aligned().values())

        def rank(each: Planned) -> tuple[float, bool, int, int, bool]:
            case = each.case
            is_small = math.prod(case.sizes.values()) <= roomy
            oddities = sum(map(bool, (case.values, case.layouts, case.frozen)))
            kind = max(map([*VALUES, EXAMPLE].index, case.values.values()), default=0)
            return (
                each.weight,
                not is_small,
                oddities,
                kind or len(VALUES),
                case.sizes not in self._description.usual,
            )

        return self._seeded(sorted(planned, key=rank), 0)

    def second_tries(self, covered: set[Pair]) -> list[Planned]:
        """Return a case for each pair that a refused row has lost, among levels that do work."""
        working = {level for pair in covered for level in pair}
        plain = {
            name: next((v for v in (*f.cheap, *f.rare) if (name, v) in working), f.cheap[0])
            for name, f in self._factors.items()
        }
        lost = [pair for pair in self.covering.pairs() if pair not in covered and pair <= working]
        return self._seeded([self._for_row(plain | dict(pair)) for pair in lost], 15_000)

    def _seeded(self, planned: list[Planned], first: int) -> list[Planned]:
        start = self._settings.seed * 100_000 + 3 * first
        return [replace(p, case=replace(p.case, seed=start + 3 * i)) for i, p in enumerate(planned)]
