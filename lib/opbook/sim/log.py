"""The findings of all the processes under one `opbook run`, as lines of JSON in a file."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from opbook.sim.faults import KernelFault
from opbook.sim.reports import read_program_fault

#: Names the file. The engine adds to it too, when a finding has come again.
VARIABLE = "OPBOOK_LOG"
_IDENTITY = ("kind", "severity", "file", "line", "kernel")


def is_kept() -> bool:
    """Whether this process is under an `opbook run`, which it may outlive."""
    return VARIABLE in os.environ and Path(os.environ[VARIABLE]).is_file()


def _add(record: dict[str, Any]) -> None:
    if is_kept():
        # One write, which others cannot split.
        with Path(os.environ[VARIABLE]).open("ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")


def note_device() -> None:
    """The summary says that torch's device was simulated, once for all processes."""
    if is_kept():
        Path(os.environ[VARIABLE]).with_suffix(".device").touch()


def had_device(path: Path) -> bool:
    return path.with_suffix(".device").exists()


def as_json(fault: KernelFault) -> dict[str, Any]:
    return {**{name: getattr(fault, name) for name in (*_IDENTITY, "count")}, "message": str(fault)}


def add_call_fault(fault: KernelFault) -> None:
    """Python is told of it, and decides for itself whether that is a failure."""
    _add(as_json(fault))


def report(occasion: str, finding: str) -> None:
    """Print what a program's engine has found. This is `opbook report`, which the engine runs."""
    facts = json.loads(finding)
    fault = read_program_fault(facts)
    if occasion == "cause":
        print(f"opbook: the last runtime call that failed: {fault}", file=sys.stderr)
    else:
        print(f"opbook: {fault.severity}: {fault}", file=sys.stderr)
        _add(facts)


def read(path: Path) -> list[KernelFault]:
    """Return each finding once, in the order of their first times, with its whole count."""
    faults: dict[object, KernelFault] = {}
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
        facts = json.loads(line)
        if "message" in facts:
            fault = KernelFault(facts.pop("message"))
            vars(fault).update(facts, _was_in_python=True)
        else:
            fault = read_program_fault(facts)
        other = (facts.get("other") or [None])[0] or ()
        key = (*(getattr(fault, name) for name in _IDENTITY), fault._was_in_python, *other[:2])
        if faults.setdefault(key, fault) is not fault:
            faults[key].count += fault.count
    return list(faults.values())
