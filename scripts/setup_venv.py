"""Make `.venv`, with the tested versions and an editable install. Needs only Python itself."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
CONSTRAINTS = ROOT / "constraints.txt"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def check_machine() -> None:
    """Stop on what no download can mend, before downloading anything."""
    if tuple(map(int, platform.python_version_tuple()[:2])) < (3, 11):
        sys.exit(f"opbook needs Python 3.11 or later, and python3 is {platform.python_version()}.")
    named = os.environ.get("CXX", "").strip()
    candidates = [named, shlex.split(named)[0]] if named else ["c++", "g++", "clang++"]
    if not any(map(shutil.which, candidates)):
        if named:
            sys.exit(f"CXX names {named!r}, which was not found: correct it or unset it.")
        how = "xcode-select --install" if sys.platform == "darwin" else "sudo apt install g++"
        sys.exit(f"No C++ compiler was found: install g++ or clang, for example with `{how}`.")
    if not (Path(sysconfig.get_path("include")) / "Python.h").is_file():
        print(
            "Python.h was not found, and torch.compile needs it: install it, for example with "
            "`sudo apt install python3-dev`."
        )


def succeeds(*command: "str | Path", quiet: bool = False) -> bool:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=quiet).returncode == 0
    except OSError:
        return False


def pip_install(venv: Path, *arguments: "str | Path", quiet: bool = False) -> bool:
    return succeeds(venv / "bin" / "python", "-m", "pip", "install", *arguments, quiet=quiet)


def install_cpu_torch(venv: Path = VENV) -> None:
    """On Linux pip's default torch brings several GB of CUDA, of no use without a GPU."""
    if sys.platform != "linux" or succeeds("nvidia-smi", "-L", quiet=True):
        return
    [version] = re.findall(r"^torch==(\S+)", CONSTRAINTS.read_text(), re.MULTILINE)
    wanted = ("--no-deps", "--retries=0", "--timeout=15", f"torch=={version}+cpu")
    print("No GPU was found, so looking for the CPU build of torch.", flush=True)
    # First wherever pip already looks, which may be a mirror or a folder of wheels.
    if not (pip_install(venv, *wanted, quiet=True) or pip_install(venv, *wanted, "-i", CPU_INDEX)):
        print("The CPU build cannot be reached. Taking the default build, which is larger.")


def main() -> None:
    check_machine()
    has_pip = succeeds(VENV / "bin" / "python", "-m", "pip", "--version", quiet=True)
    if not has_pip and not succeeds(sys.executable, "-m", "venv", VENV, quiet=True):
        sys.exit(
            f"Python could not make {VENV}: install its venv module, for example with "
            "`sudo apt install python3-venv`."
        )
    install_cpu_torch()
    if not pip_install(VENV, "--constraint", CONSTRAINTS.name, "--editable", ".[course,test,lint]"):
        sys.exit("The install failed: see pip's message above, and then run make again.")


if __name__ == "__main__":
    main()
