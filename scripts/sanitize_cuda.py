"""Run the tests marked `sanitized` on the GPU, under each of compute-sanitizer's tools."""

import os
import re
import subprocess
import sys

from opbook.toolchain.tools import find_sanitizer


def says_clean(output: str) -> bool:
    """Whether compute-sanitizer ran to its summary, and every summary counts no error."""
    counts = re.findall(r"summary:.*?\b(\d+) errors?\b", output, re.IGNORECASE)
    return set(counts) == {"0"}


if __name__ == "__main__":
    sanitizer = find_sanitizer()
    # torch's allocator hands out pieces of large blocks, inside which no access looks stray.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--gpu",
        "-m",
        "sanitized",
        "tests/ops",
        "tests/nn",
    ]
    runs = {
        tool: subprocess.Popen(
            [sanitizer, "--tool", tool, "--error-exitcode", "1", *tests],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for tool in ("memcheck", "racecheck", "initcheck", "synccheck")
    }
    failed = []
    for tool, run in runs.items():
        output = run.communicate()[0]
        print(f"== {tool}\n{output}", flush=True)
        if run.returncode or not says_clean(output):
            failed.append(tool)
    sys.exit(f"Not clean: {', '.join(failed)}" if failed else 0)
