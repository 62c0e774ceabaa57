"""`opbook run`: a program, a script or any command, with the simulator in place of CUDA."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from opbook.sim import log, nvcc, profiling, toolkit
from opbook.sim.faults import KernelFault
from opbook.sim.nvcc_options import parse
from opbook.toolchain import BuildError

#: Runs a command in an environment, and returns its status as `subprocess` gives it.
Runner = Callable[[Sequence[str], dict[str, str]], int]


@dataclass(frozen=True)
class Run:
    """How a command ended, and what was found in it."""

    own_status: int
    faults: list[KernelFault]
    #: Whether a Python under it has started torch's device.
    had_device: bool = False
    profile: profiling.Profile | None = None

    @property
    def status(self) -> int:
        has_error = any(f.severity == "error" and not f._was_in_python for f in self.faults)
        return self.own_status or int(has_error)

    def summary(self, is_fast: bool) -> str:
        def counted(severity: str) -> str:
            count = sum(fault.severity == severity for fault in self.faults)
            return f"{count or 'no'} {severity}{'s' * (count != 1)}"

        lines = [f"opbook: {counted('error')}, {counted('warning')}."]
        if self.had_device:
            lines[0] += " torch's cuda device was simulated."
        if is_fast:
            lines[0] += " With --fast, kernels are not checked."
        if self.own_status:
            lines[0] += f" The command failed with status {self.own_status}."
        for fault in self.faults:
            where = f" at {fault.file}:{fault.line}" * (fault.line is not None)
            where += f" in `{fault.kernel}`" * bool(fault.kernel)
            times = "once" if fault.count == 1 else f"{fault.count:,} times"
            lines.append(f"  {fault.severity}: {fault.kind}{where}, {times}")
        return "\n".join(lines)

    def write_json(self, path: Path) -> None:
        report = {"format": 1, "status": self.status, "faults": [*map(log.as_json, self.faults)]}
        if self.profile is not None:
            report["profile"] = [kernel.as_json() for kernel in self.profile.kernels]
        path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


@contextmanager
def _passing_signals_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        # A terminal has sent its interrupt to the child too, which may be ending already.
        timer = threading.Timer(0.3 * (number == signal.SIGINT), child.send_signal, [number])
        timer.daemon = True
        timer.start()

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run_in_terminal(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        # A Makefile's jobs share descriptors with the make above them.
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        print(f"opbook: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    with _passing_signals_to(child):
        return child.wait()


def _build_alone(source: str, program: str, is_fast: bool, model: str | None) -> None:
    try:
        nvcc.build(replace(parse([source, "-o", program]), gpu=model), is_fast)
    except BuildError as error:
        if not re.search("undefined (reference|symbol)", str(error), re.IGNORECASE):
            raise
        raise BuildError(
            f"{error}\nIf the program has other files, name them all: "
            f"`opbook run nvcc {source} OTHERS -run`."
        ) from None


def run(
    what: str,
    arguments: Sequence[str] = (),
    gpus: int = 1,
    is_fast: bool = False,
    runner: Runner = _run_in_terminal,
    settings: Mapping[str, str] | None = None,
    model: str | None = None,
    profile: profiling.Profile | None = None,
) -> Run:
    with tempfile.TemporaryDirectory() as temporary:
        (log_file := Path(temporary, "findings")).touch()
        environment = {
            **os.environ,
            **toolkit.environment(gpus, is_fast, model),
            **(settings or {}),
        }
        environment[log.VARIABLE], command = str(log_file), [what]
        (counts := Path(temporary, "profile")).touch()
        if profile is not None:
            environment[profiling.VARIABLE] = str(counts)
        if what.endswith(".cu"):
            command = [f"{temporary}/program/{Path(what).stem}"]
            Path(command[0]).parent.mkdir()
            _build_alone(f"./{what}" if what.startswith("-") else what, command[0], is_fast, model)
        elif what.endswith(".py"):
            command = [sys.executable, what]
        status = runner([*command, *arguments], environment)
        status = status if status >= 0 else 128 - status
        if profile is not None:
            profile.read(counts)
        return Run(status, log.read(log_file), log.had_device(log_file), profile)
