"""One block of a traced launch, played a request at a time, with the values in its arrays."""

import itertools
import math
import textwrap
from collections.abc import Sequence

import torch

from opbook.sim import KernelFault
from opbook.sim.arrays import Access, flat, name_thread
from opbook.sim.tracing import Launch
from opbook.viz.controls import Explorer, explore
from opbook.viz.panels import Cell, Panel, number
from opbook.viz.picture import Picture
from opbook.viz.threads import EARLIER, READ, WRITTEN, Sheet, draw_sheets, sheets_of

_CLASH, _WARP, _CAPTION_WIDTH = "#F3A07A", 32, 90
_KEY = {"read now": READ, "written now": WRITTEN, "written earlier": EARLIER}
_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}


class _Replay:
    """Step 0 is before the block's first request, and step n just after its nth."""

    def __init__(
        self, launch: Launch, arrays: Sequence[str], block: int, fault: KernelFault | None
    ) -> None:
        self._sheets = sheets_of(launch, arrays)
        if not 0 <= block < math.prod(launch.grid):
            raise ValueError(f"block must lie in 0..{math.prod(launch.grid) - 1}, but got {block}")
        shown = (a for a in launch.accesses.where(block=block) if a.array in self._sheets)
        self.requests = [list(same) for _, same in itertools.groupby(shown, lambda a: a.request)]
        self._launch, self._fault = launch, fault
        self.clash = self._step_of(fault) if fault else None

    def _step_of(self, fault: KernelFault) -> int | None:
        """Return the first step by which all of its accesses in this block have been made."""
        own = [a for a in fault.accesses if a.block == fault.block]
        steps: dict[Access, int] = {}
        for step, request in enumerate(self.requests, 1):
            for made, wanted in itertools.product(request, own):
                count = max((made.size or 0) // self._launch.arrays[made.array].element_bytes, 1)
                is_alike = all(
                    getattr(made, n) == getattr(wanted, n)
                    for n in ("array", "kind", "line", "thread")
                )
                if is_alike and 0 <= wanted.index - made.index < count:
                    # What a barrier lies between is no race.
                    steps = {
                        a: s
                        for a, s in steps.items()
                        if self.requests[s - 1][0].phase == made.phase
                    }
                    steps[wanted] = step
            if own and len(steps) == len(own):
                return step
        return None

    def _panel(self, name: str, sheet: Sheet, step: int) -> Panel:
        values = torch.full(sheet.shape, math.nan, dtype=torch.float64)
        known: set[Cell] = set()
        met: set[Cell] = set()
        fills: dict[Cell, str] = {}
        is_global = self._launch.arrays[name].space != "shared"
        for moment, request in enumerate(self.requests, 1):
            for access in (access for access in request if access.array == name):
                is_read = access.kind == "read"
                for part, cell in sheet.cells(access):
                    # What is read before anything is written has been there from the start.
                    if (is_read and is_global and cell not in met) or (
                        moment <= step and not is_read
                    ):
                        known.add(cell)
                        values[cell] = access.values[part] if access.values else math.nan
                    met.add(cell)
                    if moment == step:
                        fills[cell] = READ if is_read else WRITTEN
                    elif moment < step and not is_read:
                        fills[cell] = EARLIER
        clashing = self._fault.accesses[-1] if self._fault and step == self.clash else None
        frame = (
            next((c for _, c in sheet.cells(clashing)), None)
            if clashing and clashing.array == name
            else None
        )
        fills |= {frame: _CLASH} if frame else {}
        has_values = self._launch.arrays[name].dtype
        labels = {cell: number(values[cell].item()) if has_values else "•" for cell in known}
        return Panel(
            name,
            values,
            "shape",
            frame=frame,
            labels=labels,
            fills=fills,
            row_names=sheet.row_names,
        )

    def _caption(self, step: int) -> str:
        if not step:
            return "Before the block's first step. An empty cell holds nothing that it has seen."
        first, lanes = self.requests[step - 1][0], len(self.requests[step - 1])
        who = f"{lanes} lanes of warp {flat(first.thread, self._launch.block) // _WARP}"
        verb = _VERBS[first.kind].removesuffix("s" * (lanes > 1))
        if lanes == 1:
            who = name_thread(first.block, first.thread, (self._launch.grid, self._launch.block))
        barriers = f"{first.phase} barrier{'s' * (first.phase != 1)}"
        lines = [
            f"Step {step}, after {barriers}: {who} {verb} {first.array}.",
            f"Line {first.line}: {self._launch.source.get(first.line or 0, '')}",
        ]
        if step == self.clash:
            lines.append(str(self._fault).partition("\n")[0])
        return "\n".join(textwrap.fill(line, _CAPTION_WIDTH) for line in lines)

    def draw(self, step: int) -> Picture:
        if not 0 <= step <= len(self.requests):
            raise ValueError(f"step must lie in 0..{len(self.requests)}, but got {step}")
        panels = [self._panel(name, sheet, step) for name, sheet in self._sheets.items()]
        key = _KEY | ({"the fault": _CLASH} if step == self.clash else {})
        title = f"A replay of {self._launch.kernel}"
        return draw_sheets(panels, self._sheets.values(), title, self._caption(step), key)


def _replay_of(
    launch: Launch, arrays: Sequence[str], block: int | None, fault: KernelFault | None
) -> _Replay:
    if block is None:
        block = flat(fault.block, launch.grid) if fault and fault.block else 0
    played = _Replay(launch, arrays, block, fault)
    if fault and played.clash is None:
        raise ValueError("the fault's accesses are not among those of these arrays in this block")
    return played


def replay(
    launch: Launch,
    *arrays: str,
    step: int | None = None,
    block: int | None = None,
    fault: KernelFault | None = None,
) -> Picture:
    """Draw one block's arrays after `step` requests: by default all, or up to the `fault`."""
    played = _replay_of(launch, arrays, block, fault)
    return played.draw((played.clash or len(played.requests)) if step is None else step)


def explore_replay(
    launch: Launch, *arrays: str, block: int | None = None, fault: KernelFault | None = None
) -> Explorer:
    """Return a widget that plays one block forward and back. With a `fault`, it opens there."""
    played = _replay_of(launch, arrays, block, fault)
    return explore(played.draw, step=(played.clash or 0, 0, len(played.requests)))
