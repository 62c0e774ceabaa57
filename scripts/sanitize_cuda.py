"""Run the tests marked `sanitized` on the GPU, under each of compute-sanitizer's tools."""

import os
import subprocess
import sys

from opbook.toolchain.tools import find_sanitizer

if __name__ == "__main__":
    sanitizer = find_sanitizer()
    # torch's allocator hands out pieces of large blocks, inside which no access looks stray.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    tests = [sys.executable, "-m", "pytest", "-q", "--gpu", "-m", "sanitized", "tests/ops"]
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
    for tool, run in runs.items():
        print(f"== {tool}\n{run.communicate()[0]}", flush=True)
    sys.exit(any(run.returncode for run in runs.values()))
