"""A source's `main`, which runs in a process of its own, as under `opbook run`."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from opbook._output import call_allowance, sink_of
from opbook.loading.sources import Source
from opbook.sim import InstrumentedRecipe, KernelFault, nvcc, profiling, running, timeline
from opbook.sim.faults import open_collections
from opbook.sim.nvcc_options import Options
from opbook.sim.toolkit import MAX_GPUS, engine_library
from opbook.toolchain import BuildError
from opbook.toolchain.cache import Entry


def _build(source: Source, is_fast: bool, gpu: str) -> Path:
    with source.recipe(partial(InstrumentedRecipe.of, gpu=gpu)) as recipe:

        def link(build_dir: Path) -> Path:
            given = [("o", str(build_dir / "program")), ("Xcompiler", f"-iquote{source.folder}")]
            given += [("I", str(folder)) for folder in recipe.include_dirs]
            try:
                nvcc.build(Options([recipe.source], given, gpu=gpu), is_fast)
            except BuildError as error:
                raise BuildError(str(error).replace(f"{recipe.source.parent}/", "")) from None
            return build_dir / "program"

        facts = (
            f"{recipe.key()} {is_fast} {engine_library()}".encode()
            + Path(nvcc.__file__).read_bytes()
        )
        entry = Entry(f"program-{hashlib.sha256(facts).hexdigest()[:20]}")
        with entry.in_use():
            if not entry.is_whole():
                entry.fill(link)
        return entry.library


def _run_into_stdout(command: Sequence[str], environment: dict[str, str], log: Path) -> int:
    """Both streams go to `sys.stdout`, in order. nbgrader counts stderr as a failure."""
    allowance, sink = call_allowance(), sink_of(sys.stdout)
    with subprocess.Popen(
        ["main", *command[1:]],
        executable=command[0],
        env={**environment, timeline.VARIABLE: str(log)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as child:
        assert child.stdout
        read = partial(os.read, child.stdout.fileno(), 2**16)
        try:
            for data in iter(read, b""):
                allowance.spend(data, sink)
                sys.stdout.flush()
            return child.wait()
        except BaseException:  # an interrupt, or a check's time limit
            child.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                allowance.spend(child.communicate(timeout=1)[0], sink)
            child.kill()
            raise


class Main:
    """Call it with the program's arguments. It raises if the program fails, or has an error."""

    def __init__(self, source: Source, gpu: str) -> None:
        self._source, self._gpu = source, gpu
        self._builds = {False: _build(source, False, gpu)}
        #: The copies and launches of its last run.
        self.timeline: list[timeline.Work] = []

    def __repr__(self) -> str:
        return "main(*arguments, fast=False, gpus=1)"

    def __call__(self, *arguments: object, fast: bool = False, gpus: int = 1) -> None:
        if not 1 <= gpus <= MAX_GPUS:
            raise ValueError(f"gpus must be from 1 to {MAX_GPUS}, but got {gpus}")
        if fast not in self._builds:
            self._builds[fast] = _build(self._source, fast, self._gpu)
        with tempfile.TemporaryDirectory() as folder:
            (log := Path(folder, "timeline")).touch()
            runner = partial(_run_into_stdout, log=log)
            profile = next(reversed(profiling.open_profiles()), None)
            run = running.run(
                str(self._builds[fast]),
                [*map(str, arguments)],
                gpus,
                fast,
                runner,
                model=self._gpu,
                profile=profile,
            )
            self.timeline = timeline.read(log)
        for collection in open_collections():
            collection.extend(run.faults)
        errors = [fault for fault in run.faults if fault.severity == "error"]
        if errors and not open_collections():
            # Each has been printed in full, in its place among the program's output.
            summary = KernelFault(run.summary(fast).removeprefix("opbook: "))
            vars(summary).update(vars(errors[0]))
            raise summary
        if run.own_status and not errors:
            raise RuntimeError(f"main ended with status {run.own_status}")
