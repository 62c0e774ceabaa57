"""`profile`: what each simulated kernel, and each of its lines, asks of a GPU. All are counts."""

import json
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from opbook.sim import models, profile_views, registers

#: Names the file to which the engine adds each launch's counts.
VARIABLE = "OPBOOK_PROFILE"
_WARP, _REGISTERS, _PARTITIONS, _REGISTER_UNIT = 32, 64 * 1024, 4, 8


@dataclass(repr=False, eq=False)
class Counts:
    """In the order of `Counts` in the engine's profile.h. docs/profiling.md explains each."""

    requests: int = 0
    sectors: int = 0
    fewest_sectors: int = 0
    bytes: int = 0
    shared_requests: int = 0
    shared_passes: int = 0
    bank_conflicts: int = 0
    _warp_steps: int = 0
    _lane_steps: int = 0
    barriers: int = 0
    atomics: int = 0
    shuffles: int = 0
    products: int = 0
    copies: int = 0

    @property
    def bytes_per_request(self) -> float:
        return self.bytes / self.requests if self.requests else 0

    @property
    def active_lanes(self) -> float:
        """How many of a warp's 32 lanes run together, on average."""
        return self._lane_steps / self._warp_steps if self._warp_steps else _WARP

    def _add(self, numbers: Sequence[int]) -> None:
        for field, number in zip(fields(Counts), numbers, strict=True):
            vars(self)[field.name] += number

    def as_json(self) -> dict[str, Any]:
        names = [field.name for field in fields(Counts) if not field.name.startswith("_")]
        return {name: getattr(self, name) for name in (*names, "bytes_per_request", "active_lanes")}


class LineProfile(Counts):
    def __init__(self, file: str, line: int, text: str) -> None:
        super().__init__()
        self.file, self.line, self.text = file, line, text

    def __repr__(self) -> str:
        return f"<line {self.line}: {self.sectors} sectors, {self.bank_conflicts} bank conflicts>"

    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line, "text": self.text, **super().as_json()}


class KernelProfile(Counts):
    """The sums over all launches of one kernel that had one shape."""

    def __init__(self, facts: dict[str, Any], origin: dict[str, Any], asks_nvcc: bool) -> None:
        super().__init__()
        self.name: str = facts["kernel"]
        self.gpu: str = facts["gpu"]
        self.grid, self.block = tuple(facts["grid"]), tuple(facts["block"])
        self.shared_bytes: int = facts["shared_bytes"]
        self.launches = 0
        self._facts, self._origin, self._asks_nvcc = facts, origin, asks_nvcc
        self._lines: dict[tuple[str, int], LineProfile] = {}

    def _add_launch(self, rows: Sequence[Sequence[Any]]) -> None:
        self.launches += 1
        for line, *numbers in rows:
            counts = Counts(*numbers)
            # Here the first thread sets a shared array up, which is no step on a GPU.
            if (
                line
                and "opbook_shared_" in line[3]
                and not counts.shared_requests + counts.requests
            ):
                continue
            self._add(numbers)
            if line:
                file, number, text, _ = line
                self._lines.setdefault((file, number), LineProfile(file, number, text))._add(
                    numbers
                )

    @property
    def lines(self) -> list[LineProfile]:
        """Those that have run, in the order of their files."""
        return [self._lines[place] for place in sorted(self._lines)]

    def listing(self) -> list[LineProfile]:
        """Return those and the kernel's other lines, with their indentation."""
        _, path, first, last = self._facts["definition"]
        file, text = Path(path).name, self._origin["texts"].get(Path(path).name, "")
        with suppress(OSError):
            text = text or Path(path).read_text("utf-8-sig", "replace")
        source, shown = text.split("\n"), {}
        for number in range(first, min(last, len(source)) + 1):
            shown[file, number] = LineProfile(file, number, "")
        for place, line in (shown := {**shown, **self._lines}).items():
            if line.file == file and line.line <= len(source):
                shown[place].text = source[line.line - 1].rstrip().expandtabs(4) or line.text
        return [shown[place] for place in sorted(shown, key=lambda p: (p[0] == file, p))]

    @cached_property
    def _usage(self) -> registers.Usage | str:
        if not self._asks_nvcc:
            return "nvcc was not asked"
        symbol = self._facts["definition"][0]
        return registers.usage(self._origin, symbol, models.capability(self.gpu))

    @property
    def registers(self) -> int | None:
        """Of each thread. To ask runs nvcc, and without nvcc it is None."""
        return None if isinstance(self._usage, str) else self._usage.registers

    @property
    def spilled_bytes(self) -> int | None:
        return None if isinstance(self._usage, str) else self._usage.spilled_bytes

    @property
    def _warps(self) -> int:
        return math.ceil(math.prod(self.block) / _WARP)

    @property
    def _limits(self) -> dict[str, int]:
        limits: dict[str, int] = dict(self._facts["limits"])
        if self.registers:
            of_warp = _WARP * _REGISTER_UNIT * math.ceil(self.registers / _REGISTER_UNIT)
            limits["registers"] = _REGISTERS // _PARTITIONS // of_warp * _PARTITIONS // self._warps
        return limits

    @property
    def limited_by(self) -> str:
        """What a multiprocessor runs out of first: threads, blocks, shared memory or registers."""
        return min(self._limits, key=self._limits.__getitem__)

    @property
    def resident_blocks(self) -> int:
        return self._limits[self.limited_by]

    @property
    def occupancy(self) -> float:
        """The share of a multiprocessor's places for warps that its blocks can fill."""
        return float(self.resident_blocks * self._warps / self._facts["max_warps"])

    @property
    def waves(self) -> float:
        """How many times the grid fills the GPU."""
        room = self.resident_blocks * self._facts["multiprocessors"]
        return math.prod(self.grid) / room if room else math.inf

    @property
    def worst_line(self) -> LineProfile | None:
        """The one that wastes the most sectors and passes, or else the one that takes the most."""

        def cost(line: LineProfile) -> tuple[int, int]:
            wasted = line.sectors - line.fewest_sectors + line.bank_conflicts
            is_much = 10 * wasted > self.sectors + self.shared_passes
            return wasted * is_much, line.sectors + line.shared_passes

        return max((line for line in self.lines if any(cost(line))), key=cost, default=None)

    def beside(self, other: "KernelProfile") -> profile_views.Comparison:
        """Return the two side by side, to print or to show in a notebook."""
        return profile_views.Comparison(self, other)

    def as_json(self) -> dict[str, Any]:
        names = ("gpu", "grid", "block", "launches", "shared_bytes", "registers", "spilled_bytes")
        return {
            "kernel": self.name,
            **{name: getattr(self, name) for name in (*names, "occupancy", "limited_by")},
            "waves": self.waves if self.resident_blocks else None,
            **super().as_json(),
            "lines": [line.as_json() for line in self.lines],
        }

    def __repr__(self) -> str:
        return profile_views.as_text(self)

    def _repr_html_(self) -> str:
        return profile_views.as_html(self)


class Profile:
    def __init__(self, asks_nvcc: bool = True) -> None:
        self._asks_nvcc = asks_nvcc
        self._kernels: dict[str, KernelProfile] = {}
        self._origins: dict[str, dict[str, Any]] = {}

    @property
    def kernels(self) -> list[KernelProfile]:
        """In the order of their first launches."""
        return list(self._kernels.values())

    def __getitem__(self, name: str) -> KernelProfile:
        found = [kernel for kernel in self.kernels if kernel.name == name]
        if len(found) > 1:
            raise KeyError(f"`{name}` ran in {len(found)} forms or shapes: choose from `.kernels`")
        if not found:
            names = ", ".join(dict.fromkeys(kernel.name for kernel in self.kernels)) or "none"
            raise KeyError(f"no kernel `{name}` was launched. These were: {names}")
        return found[0]

    def add(self, facts: dict[str, Any]) -> None:
        """Take in one launch, as the engine describes it."""
        origin = self._origins.setdefault(facts["unit"], facts.get("origin", {}))
        key = repr(
            [facts[name] for name in ("unit", "definition", "grid", "block", "shared_bytes", "gpu")]
        )
        if key not in self._kernels:
            self._kernels[key] = KernelProfile(facts, origin, self._asks_nvcc)
        self._kernels[key]._add_launch(facts["lines"])

    def read(self, path: Path) -> None:
        with path.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                self.add(json.loads(line))

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.kernels)) or "No kernel was simulated."

    def _repr_html_(self) -> str:
        return "".join(map(profile_views.as_html, self.kernels)) or f"<p>{self}</p>"


class _Open(threading.local):
    def __init__(self) -> None:
        self.profiles: list[Profile] = []


_open = _Open()


def open_profiles() -> list[Profile]:
    return _open.profiles


@contextmanager
def profile(registers: bool = True) -> Iterator[Profile]:
    """Count for each kernel that this thread simulates until the block ends, and for each line.

    Print the result, or show it in a notebook. `.kernels` lists the kernels, and `[name]` picks
    one. Without `registers` it never runs nvcc, and so is the same on every machine.
    """
    _open.profiles.append(Profile(registers))
    try:
        yield _open.profiles[-1]
    finally:
        _open.profiles.pop()
