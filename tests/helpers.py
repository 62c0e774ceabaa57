"""What tests in several folders share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start_python(code, python=sys.executable, cwd=None, **environment):
    """Run `code` in a new interpreter that imports this checkout's opbook."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "lib")}
    env |= {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [python, "-c", textwrap.dedent(code)],
        env=env,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def output_of(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return stdout.strip()


def run_python(code, **options):
    return output_of(start_python(code, **options))
