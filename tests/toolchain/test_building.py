"""The cache, its lock and its key, when things go wrong or happen at once."""

import functools
import multiprocessing
import os
import platform
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import opbook
from opbook import BuildError
from opbook.toolchain import Recipe, build_library
from opbook.toolchain import cache as cache_module
from opbook.toolchain.cache import Entry, cache_root
from opbook.toolchain.tools import find_compiler
from tests.helpers import ROOT, output_of, run_python, start_python

pytestmark = pytest.mark.slow

SEVEN = "int seven() { return 7; }"
PRINT_SEVEN = f"import opbook; print(opbook.load_cpp({SEVEN!r}, fast=True).seven())"
# One build and no more. A checked one would first build the simulator.
load_cpp = functools.partial(opbook.load_cpp, fast=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_build_goes_through_torch_once_and_is_then_cached(monkeypatch, cache):
    from torch.utils import cpp_extension

    calls, load, environment = [], cpp_extension.load, dict(os.environ)
    monkeypatch.setattr(cpp_extension, "load", lambda **k: calls.append(k) or load(**k))
    assert [load_cpp(SEVEN).seven() for _ in range(2)] == [7, 7]
    assert len(calls) == len(list(cache.glob("*/library.so"))) == 1
    assert dict(os.environ) == environment


def test_a_killed_build_does_not_block_the_next(spy_compiler, tmp_path, cache):
    compiles = spy_compiler(f'[ -e "{tmp_path}/go" ] || sleep 100')
    doomed = start_python(PRINT_SEVEN)
    wait_until(compiles)
    os.kill(doomed.pid, signal.SIGKILL)
    doomed.communicate()
    assert list(cache.glob("*/*/lock")), "torch's own lock file should have been left behind"
    (tmp_path / "go").touch()
    assert load_cpp(SEVEN).seven() == 7  # while the killed build's compiler is still running
    os.killpg(doomed.pid, signal.SIGKILL)


def test_two_processes_share_one_build(spy_compiler, tmp_path):
    compiles = spy_compiler(f'until [ -e "{tmp_path}/go" ]; do sleep 0.05; done')
    processes = [start_python(PRINT_SEVEN) for _ in range(2)]
    for process in processes:  # one is compiling and the other waiting
        while "Building cell" not in (line := process.stderr.readline()):
            assert line
    (tmp_path / "go").touch()
    assert list(map(output_of, processes)) == ["7", "7"]
    assert compiles() == 1


@pytest.mark.parametrize("is_broken", [False, True])
def test_two_threads_share_one_build_or_its_error(is_broken, spy_compiler):
    compiles = spy_compiler("sleep 1.5")
    source = SEVEN.replace("7", "missing") if is_broken else SEVEN
    with ThreadPoolExecutor(2) as pool:
        outcomes = [pool.submit(load_cpp, source) for _ in range(2)]
    assert compiles() == 1
    for outcome in outcomes:
        if is_broken:
            assert isinstance(outcome.exception(), BuildError)
            assert "missing" in str(outcome.exception())
        else:
            assert outcome.result().seven() == 7


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_during_a_build_can_build(spy_compiler):
    compiles = spy_compiler("sleep 1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(load_cpp, SEVEN)
        wait_until(compiles)
        child = multiprocessing.get_context("fork").Process(target=load_cpp, args=["void f() {}"])
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("fast", [False, True])
def test_a_syntax_error_gives_the_same_message_twice(fast):
    messages = []
    for _ in range(2):
        with pytest.raises(BuildError, match=r"cell\.cpp:3:\d+: error") as caught:
            load_cpp("int f() {\n  int a = 1;\n  return a + ;\n}", fast=fast)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert "return a + ;" in messages[0]
    assert "ninja" not in messages[0] and "exports" not in messages[0]


def test_compiler_output_that_is_not_utf8_is_readable(spy_compiler):
    spy_compiler(r"printf 'erreur: caract\350re\n' >&2; exit 1")
    with pytest.raises(BuildError, match=r"^erreur: caract\ufffdre$"):
        load_cpp(SEVEN)


@pytest.mark.parametrize("fast", [False, True])
def test_an_edited_header_takes_effect(fast, tmp_path):
    folder = tmp_path / "my headers"
    folder.mkdir()
    (folder / "outer.h").write_text("#define INNER <inner.h>\n#include INNER\n")
    for value in (1, 2, 1):
        (folder / "inner.h").write_text(f"inline int value = {value};\n")
        module = load_cpp('#include "outer.h"\nint f() { return value; }', [folder], fast=fast)
        assert module.f() == value


def test_a_header_edited_during_a_build_is_not_cached_as_the_old_one(spy_compiler, tmp_path, cache):
    (tmp_path / "value.h").write_text("#define VALUE 1\n")
    spy_compiler(f'echo "#define VALUE 2" > "{tmp_path}/value.h"')
    with pytest.raises(BuildError, match="changed while it was being built"):
        load_cpp('#include "value.h"\nint f() { return VALUE; }', [tmp_path])
    assert not list(cache.glob("*/library.so"))


def test_a_cell_edited_and_changed_back_runs_the_matching_code():
    source = """
        inline int& kept() {{ static int n = {}; return n; }}
        int f() {{ return kept()++; }}
    """
    modules = [load_cpp(source.format(value)) for value in (10, 20, 10)]
    assert [module.f() for module in modules] == [10, 20, 11]


def test_anything_that_shapes_the_library_separates_builds(monkeypatch, script, cache):

    source = script("seven.cpp", "")
    source.write_text(SEVEN)
    real = " ".join(find_compiler().command)
    wrapper = script("wrapper++", f'exec {real} "$@"')
    monkeypatch.setenv("CXX", str(wrapper))
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(torch, "__version__", "2.99.0"),
        lambda: monkeypatch.setattr(sys, "version", "3.99.0"),
        lambda: monkeypatch.setattr(platform, "machine", lambda: "riscv64"),
        lambda: monkeypatch.setenv("OPBOOK_CXXFLAGS", "-O1"),
        # The same command on a CPU with one more feature, and then after an upgrade.
        lambda: script("wrapper++", f'exec {real} -D__AVX9000__ "$@"'),
        lambda: script("wrapper++", f'[ "$1" = --version ] && echo 99; exec {real} "$@"'),
    ]
    keys = []
    for change in changes:
        change()
        keys.append(Recipe.for_source(source).key())
    assert len(set(keys)) == len(changes)
    assert Recipe.for_source(source).key() == keys[-1]


def _cut_short(library):
    library.write_bytes(library.read_bytes()[:2000])


def _flip_a_byte(library):
    content = bytearray(library.read_bytes())
    content[len(content) // 2] ^= 1
    library.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [_cut_short, _flip_a_byte, Path.unlink, lambda lib: (lib.parent / "sha256").unlink()]
)
def test_a_damaged_entry_is_built_again(damage, spy_compiler, monkeypatch, tmp_path, cache):
    compiles = spy_compiler()
    load_cpp(SEVEN)
    # Damage a copy, since this process has the original mapped.
    shutil.copytree(cache, tmp_path / "copy" / "opbook")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "copy"))
    [library] = cache_root().glob("*/library.so")
    damage(library)
    assert load_cpp(SEVEN).seven() == 7
    assert compiles() == 2
    assert Entry(library.parent.name).is_whole()


@pytest.mark.full
def test_spaces_in_the_checkout_the_cache_and_the_environment(tmp_path):
    home = tmp_path / "Zoë's files"
    home.mkdir()
    (home / "site packages").symlink_to(Path(torch.__file__).parents[1])
    (home / "my checkout").symlink_to(ROOT / "lib")
    code = f"""
        import opbook, torch
        assert "site packages" in torch.__file__ and "my checkout" in opbook.__file__
        {PRINT_SEVEN}
        try:
            opbook.load_cuda("\\n__global__ void f(int* y) {{ *y = 0; }}").f[1, 1](None)
        except opbook.KernelFault as fault:
            print(fault.line)
    """
    paths = os.pathsep.join([str(home / "my checkout"), str(home / "site packages")])
    folders = {"TORCH_EXTENSIONS_DIR": home / "a $cache", "TMPDIR": home}
    assert run_python(code, cwd=home, PYTHONPATH=paths, **folders) == "7\n2"


@pytest.fixture
def unwritable(tmp_path):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    return str(tmp_path / "file" / "folder")


def test_a_read_only_home_gets_a_private_cache(unwritable, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_EXTENSIONS_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", unwritable)
    monkeypatch.setattr(cache_module.tempfile, "tempdir", str(tmp_path))
    assert load_cpp(SEVEN).seven() == 7
    assert cache_root() == tmp_path / f"opbook-{os.getuid()}"

    cache_root().chmod(0o777)  # anyone could plant a library here
    with pytest.raises(BuildError, match="set TORCH_EXTENSIONS_DIR"):
        load_cpp(SEVEN)


def test_a_chosen_cache_that_cannot_be_written_is_reported(unwritable, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", unwritable)
    with pytest.raises(BuildError, match="set TORCH_EXTENSIONS_DIR"):
        load_cpp(SEVEN)


def test_a_build_writes_nothing_beside_its_sources(tmp_path):

    source = tmp_path / "package" / "seven.cpp"
    source.parent.mkdir()
    source.write_text(f'extern "C" __attribute__((visibility("default"))) {SEVEN}')
    assert build_library("seven", Recipe.for_source(source)).seven() == 7
    assert list(source.parent.iterdir()) == [source]


def test_a_slow_build_says_so_once_in_a_log(spy_compiler, capsys):
    spy_compiler("sleep 1.2")
    load_cpp(SEVEN)
    assert capsys.readouterr() == ("", "Building cell...\n")
    load_cpp(SEVEN)
    assert capsys.readouterr() == ("", "")
