"""A covering array: few rows, in which every two levels of every two factors meet."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

#: A factor, and one of its levels.
Level = tuple[str, Hashable]
Pair = frozenset[Level]
Row = dict[str, Hashable]


@dataclass(frozen=True)
class Factor:
    #: The levels that may fill any row.
    cheap: Sequence[Hashable]
    #: The levels that stand only in rows which were made for them.
    rare: Sequence[Hashable] = ()
    #: Whether a rare level can hide a bug of other factors, as equal values hide a wrong index.
    hides: bool = False


class Covering:
    def __init__(self, factors: Mapping[str, Factor]) -> None:
        self._factors = factors
        self._hiding = {(n, level) for n, f in factors.items() if f.hides for level in f.rare}

    def pairs(self) -> list[Pair]:
        """Return every pair that has to meet. Those of rare levels come first."""
        levels = [(n, level) for n, f in self._factors.items() for level in (*f.rare, *f.cheap)]
        pairs = [(a, b) for a, b in itertools.combinations(levels, 2) if a[0] != b[0]]
        pairs.sort(key=lambda pair: -sum(level in self._factors[n].rare for n, level in pair))
        return [frozenset(pair) for pair in pairs]

    def covered_by(self, row: Row) -> set[Pair]:
        """Return the pairs that meet in a row, with nothing beside them that could hide a bug."""
        hiding = self._hiding & set(row.items())
        pairs = map(frozenset, itertools.combinations(row.items(), 2))
        return {pair for pair in pairs if hiding <= pair or pair <= hiding}

    def rows(self) -> Iterator[Row]:
        pairs, used = self.pairs(), Counter[Level]()
        missing = set(pairs)
        for pair in pairs:
            if pair in missing:
                row = dict(sorted(pair, key=lambda level: level[0]))
                for name, factor in self._factors.items():
                    if name not in row:
                        row[name] = self._best(row, name, factor, missing, used)
                used.update(row.items())
                missing -= self.covered_by(row)
                yield row

    def _best(
        self, row: Row, name: str, factor: Factor, missing: set[Pair], used: Counter[Level]
    ) -> Hashable:
        def gain(level: Hashable) -> tuple[int, int]:
            return len(self.covered_by(row | {name: level}) & missing), -used[name, level]

        return max(factor.cheap, key=gain) if len(factor.cheap) > 1 else factor.cheap[0]
