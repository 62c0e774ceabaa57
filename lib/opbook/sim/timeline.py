"""A program's copies and launches, each as early as its stream and its waits allow."""

import json
from pathlib import Path
from typing import NamedTuple

#: Names the file in which the engine lists them.
VARIABLE = "OPBOOK_TIMELINE"


class Work(NamedTuple):
    """One launch, copy or fill. It takes one unit of time, since the simulator knows no better."""

    #: The kernel, or the runtime's function.
    name: str
    #: `kernel`, `to device`, `to host`, or `in place` for any other copy or fill.
    kind: str
    line: int
    #: 0 for the default stream. The others count from 1, in the order of their first work.
    stream: int
    start: int


def read(path: Path) -> list[Work]:
    """Schedule them for a GPU that does one thing of each kind at a time."""
    timeline: list[Work] = []
    streams: dict[int, int] = {}
    free_at: dict[str, int] = {}
    # By the engine's stream and time.
    ends: dict[tuple[int, int], int] = {}
    for facts in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        waits = [ends.get(earlier, 0) for earlier in enumerate(facts["after"])]
        start = max([free_at.get(facts["kind"], 0), *waits])
        ends[facts["stream"], facts["time"]] = free_at[facts["kind"]] = start + 1
        stream = 0 if facts["is_default"] else streams.setdefault(facts["stream"], len(streams) + 1)
        timeline.append(Work(facts["name"], facts["kind"], facts["line"], stream, start))
    return timeline
