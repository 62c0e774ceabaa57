import shutil

import pytest

from opbook.toolchain.tools import find_compiler


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test here starts cold."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "opbook"


@pytest.fixture
def script(tmp_path):
    """Makes a shell script in a folder of tools."""

    def make(name, body):
        path = tmp_path / "tools" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return make


@pytest.fixture
def spy_compiler(script, tmp_path, monkeypatch):
    """Sets CXX to the real compiler behind a script, which runs `before` ahead of each compile.

    Returns a function that counts the compiles.
    """
    real, log, sleep = " ".join(find_compiler().command), tmp_path / "log", shutil.which("sleep")

    def install(before=":"):
        log.touch()
        before = before.replace("sleep", sleep)
        body = f'case " $* " in *" -c "*) echo >> "{log}"; {before};; esac\nexec {real} "$@"'
        monkeypatch.setenv("CXX", str(script("spy++", body)))
        return lambda: len(log.read_text())

    return install
