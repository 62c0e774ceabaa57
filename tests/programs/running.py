"""`opbook run` and the programs that it builds, as a user starts them."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opbook.sim import log, nvcc, running
from opbook.sim.nvcc_options import parse

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "opbook", "run"]


class Ran(NamedTuple):
    status: int
    #: stdout and stderr together.
    output: str
    faults: list[dict]


def opbook_run(folder, *arguments, **options):
    command = [*COMMAND, "--json", "faults.json", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    report = json.loads((folder / "faults.json").read_text())
    assert report["format"] == 1
    return Ran(done.returncode, done.stdout, report["faults"])


def build(source, folder, *options, is_fast=False, gpu=None):
    arguments = [str(source), *options, "-o", str(folder / source.stem)]
    return nvcc.build(replace(parse(arguments), gpu=gpu), is_fast)


def marked_line(text, case):
    """Return the number of the line that a case of cases.h has marked."""
    named = re.search(rf"// here:.* {case}\b", text)
    start = named.start() if named else text.index("// here\n", text.index(f"CASE({case})"))
    return text.count("\n", 0, start) + 1


def run(program, *arguments, is_fast=False):
    """As `opbook run --gpus 2` does, but without starting another Python for it."""
    outputs = []

    def capturing(command, environment):
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        outputs.append(done.stdout)
        return done.returncode

    ran = running.run(str(program), arguments, 2, is_fast, capturing)
    return Ran(ran.status, outputs[0], [*map(log.as_json, ran.faults)])
