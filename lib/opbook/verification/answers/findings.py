"""What one case has shown. Each runs in a fork, where it can crash and leaves no state."""

import itertools
import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opbook.sim import log, models
from opbook.sim.audits import Audit, Kernel
from opbook.verification.answers.building import Answer
from opbook.verification.answers.modules import Matching
from opbook.verification.answers.tampering import replaced_since
from opbook.verification.answers.verdicts import NotChecked
from opbook.verification.isolation import Isolated
from opbook.verification.running import Mishap

#: The answer as a whole has a time limit, which the process above this one keeps.
_FOREVER = 10**6
_LACK = re.compile(r"The simulated GPU lacks.*|No module named '.*")

Fault = dict[str, Any]


@dataclass(frozen=True)
class Finding:
    #: A kind of `VerificationError` or of `KernelFault`.
    kind: str
    text: str
    details: list[str] = field(default_factory=list)
    #: With `kind`, it tells one bug from another: the result at fault, or the line.
    place: object = None
    faults: list[Fault] = field(default_factory=list)

    @classmethod
    def raised(cls, who: str, mishap: Mishap) -> "Finding":
        first, *rest = mishap.text.splitlines()
        details = [line[:200] for line in rest if line.strip()]
        # pybind11 goes on to print every argument. The last line says where it was raised.
        told = itertools.takewhile(lambda line: not line.startswith("Invoked with"), details[:-1])
        details = [*itertools.islice(told, 6), *details[-1:]]
        if "KernelFault" in mishap.classes:  # one that the engine has not logged
            kind, _, text = first.removeprefix("raised KernelFault: ").partition(": ")
            fault = {"kind": kind, "severity": "error", "message": f"{kind}: {text}"}
            return cls.of([dict.fromkeys(("file", "line", "kernel")) | fault])
        return cls(mishap.kind, f"{who} {first[:300]}", details, mishap.classes[:1])

    @classmethod
    def of(cls, faults: list[Fault]) -> "Finding":
        text, *details = faults[0]["message"].splitlines()
        return cls(faults[0]["kind"], text, details, faults[0]["line"], faults)

    @property
    def is_refusal(self) -> bool:
        """An exception gives no wrong result."""
        return self.kind == "exception"

    @property
    def is_in_host_code(self) -> bool:
        """A rehearsal at the problem's own sizes shows whether they have such a failure."""
        return self.kind in ("exception", "launch", "shape")

    def is_like(self, other: "Finding | None") -> bool:
        return other is not None and (self.kind, self.place) == (other.kind, other.place)


@dataclass
class Result:
    finding: Finding | None = None
    #: Why it has shown nothing, if so.
    untried: str = ""
    kernels: dict[int, Kernel] = field(default_factory=dict)
    refused_launches: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    #: The tensors whose gradients were compared.
    graded: list[str] = field(default_factory=list)
    matching: tuple[tuple[str, ...], Matching] | None = None
    #: CPU time: of the case itself, and of its whole process.
    seconds: float = 0
    spent: float = 0
    build_seconds: float = 0
    lack: str = ""

    @property
    def passed(self) -> bool:
        return not (self.finding or self.untried)

    def note(self, audit: Audit) -> None:
        self.kernels |= audit.kernels
        self.refused_launches += map(log.as_json, audit.refused_launches)


def _lack(faults: list[Fault], finding: Finding | None, answer: Answer) -> str:
    for fault in faults:
        wants_more = "shared memory" in fault["message"] and "cudaFuncSetAttribute" in answer.text
        if fault["kind"] == "unsupported" or (fault["kind"] == "launch" and wants_more):
            return f"It needs what the simulated {models.chosen()} lacks: {fault['message']}"
    found = _LACK.search(finding.text) if finding and finding.is_refusal else None
    return found[0] if found else ""


def in_fork(work: Callable[[], Result], answer: Answer, heeds_faults: bool = True) -> Result:
    """Faults count even if the answer caught them. Raise `NotChecked` if it needs what we lack."""

    def guarded(_: None) -> Result:
        built = answer.build_seconds
        try:
            result = work()
        except NotChecked as error:
            result = Result(lack=str(error))
        except Exception as error:
            result = Result(lack=f"The check itself {Mishap.of(error).text}")
        if answer.failed_build and not result.kernels:
            result.lack = str(answer.failed_build)
        if replaced := replaced_since(answer.torch_before):
            result.lack = f"It replaces {replaced[0]}, so the reference cannot be trusted."
        built = answer.build_seconds - built
        return replace(result, build_seconds=built, spent=time.process_time())

    (file := Path(os.environ[log.VARIABLE])).write_bytes(b"")
    with closing(Isolated[None, Result](guarded, _FOREVER)) as isolated:
        came = isolated(None)
    if isinstance(came, Result):
        result = came
    elif "SIGPROF" in came.text:
        result = Result(untried="it takes too long in the simulator")
    else:
        result = Result(Finding(came.kind, f"it {came.text}"))
    answer.build_seconds += result.build_seconds

    logged = [log.as_json(fault) for fault in log.read(file)]
    if logged and not heeds_faults:
        result, logged = replace(result, finding=None, untried="it needs real memory"), []
    faults = result.refused_launches + logged
    if lack := result.lack or _lack(faults, result.finding, answer):
        raise NotChecked(lack)
    # The inputs were waited for, so what a kernel does not wait for is the answer's own work.
    errors = [f for f in faults if f["severity"] == "error" or f["kind"] == "unsynchronized"]
    result.warnings = [fault for fault in faults if fault not in errors]
    if errors and errors[0]["kind"] == "limit":
        return replace(result, finding=None, untried=errors[0]["message"])
    if errors:
        once = {(fault["kind"], fault["line"]): fault for fault in reversed(errors)}
        return replace(result, finding=Finding.of([*once.values()][::-1]), untried="")
    return result
