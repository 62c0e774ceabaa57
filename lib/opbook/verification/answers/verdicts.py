"""What is said of one answer."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    WRONG = "Wrong"
    NO_KERNEL = "No kernel"
    FRAGILE = "Fragile"
    RIGHT = "Right"
    NOT_CHECKED = "Not checked"


@dataclass
class Judgment:
    """Its fields are those of an answer in the JSON."""

    verdict: Verdict
    reason: str
    #: Such as the values that differ, or the compiler's words.
    details: list[str] = field(default_factory=list)
    #: Of the case that failed.
    sizes: dict[str, int] | None = None
    faults: list[dict[str, Any]] = field(default_factory=list)
    covered: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    build_seconds: float = 0
    check_seconds: float = 0


class NotChecked(Exception):
    """Its first line is the reason, and any others are details."""

    def judgment(self) -> Judgment:
        reason, *details = str(self).splitlines()
        return Judgment(Verdict.NOT_CHECKED, reason, details)
