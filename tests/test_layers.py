"""Each package imports only what docs/architecture.md allows it, at any depth of its code."""

import ast
import re
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "lib" / "opbook"
#: From the bottom. A package may import those before it, unless `ONLY` names fewer.
LAYERS = ["toolchain", "sim", "device", "loading", "ops", "nn", "compat", "verification", "viz"]
LAYERS += ["course", "bench", "doctor", "commands", "__init__", "__main__"]
#: Modules at the top level that import no package, and that any may import.
SHARED = {path.stem for path in PACKAGE.glob("_[a-z]*.py")}
ONLY = {
    "ops": {"toolchain", "sim", "loading"},
    "verification": {"toolchain", "sim", "device"},
    "viz": {"sim", "ops"},
}
#: An error draws itself in Jupyter.
WAYS_BACK = {("_notebook", "viz")}


def imported(source, package):
    """Yield the part of opbook behind each import in `source`, a module of `package`."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names = [ast.unparse(node.args[0]).removeprefix("f").strip("'")]
        for name in names:
            top, part, *_ = [*name.split("."), ""]
            if top == "opbook":
                yield part if part in {*LAYERS, *SHARED} else "__init__"


def allowed(part):
    if part in SHARED:
        return SHARED
    below = set(LAYERS[: LAYERS.index(part)])
    # `opbook` itself brings no package above `verification`, so those may use its names.
    root = {"__init__"} if "verification" in below else set()
    return ONLY.get(part, below | root) | SHARED | {part}


def test_no_package_imports_one_that_it_may_not():
    edges = {
        (path, path.parts[0].removesuffix(".py"), target)
        for path in (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py"))
        for target in imported(
            (PACKAGE / path).read_bytes(), ".".join(["opbook", *path.parent.parts])
        )
    }
    assert {(part, target) for _, part, target in edges} > WAYS_BACK
    assert not [
        f"{path} imports {target}"
        for path, part, target in edges
        if target not in allowed(part) and (part, target) not in WAYS_BACK
    ]


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("import opbook.viz.panels as panels", "viz"),
        ("from opbook import viz", "viz"),
        ("from opbook import verify", "__init__"),
        ("import opbook", "__init__"),
        ("def f():\n    from opbook.course.checks import check", "course"),
        ("from .. import nn", "nn"),
        ("from ..ops.dgmm import dgmm", "ops"),
        ("importlib.import_module(f'opbook.ops.{name}')", "ops"),
    ],
)
def test_each_way_to_import_is_seen(source, part):
    assert list(imported(source, "opbook.sim")) == [part]
    assert part not in allowed("sim")


PRIVATE = re.compile(
    r"\btorch(\.\w+)*\._[A-Za-z]|^from torch\S* import .*\b_[A-Za-z]|unittest.*\bmock", re.MULTILINE
)


def test_torch_s_private_names_stand_in_one_place_and_nothing_is_mocked():
    texts = {str(file.relative_to(PACKAGE)): file.read_text() for file in PACKAGE.rglob("*.py")}
    found = [name for name, text in texts.items() if PRIVATE.search(text)]
    assert [name for name in found if not name.startswith("device/")] == ["_torch_private.py"]
    assert not any("mock" in text for text in texts.values())
