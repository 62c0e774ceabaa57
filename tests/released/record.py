"""Write down what a release offers and what it stores, in a folder beside this file.

With CHECKOUT a copy of the released commit:

    PYTHONPATH=CHECKOUT/lib:. python tests/released/record.py NAME
"""

import ast
import importlib
import io
import json
import pkgutil
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
import torch
from nbclient import NotebookClient

import opbook
from opbook import bench
from opbook.course import show_progress
from opbook.course.edition import write_course
from opbook.course.exercises import exercise_id, solutions
from opbook.course.notebooks import all_lessons, read_notebook
from tests.released import surface

CHECKOUT = Path(opbook.__file__).parents[2]
#: Those that the manual describes, beside `opbook` itself and `compat`.
PACKAGES = ["ops", "nn", "verification", "viz", "course"]


def public_names():
    compat = pkgutil.walk_packages(
        importlib.import_module("opbook.compat").__path__, "opbook.compat."
    )
    paths = ["opbook", *(f"opbook.{name}" for name in PACKAGES), *(found.name for found in compat)]
    for module in (importlib.import_module(path) for path in paths if "._" not in path):
        own = [
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        # The originals have public classes whose names begin with an underscore.
        for name in getattr(module, "__all__", [n for n in own if re.match("_?[A-Z]|[a-z]", n)]):
            yield f"{module.__name__}.{name}"


def lesson_trees():
    for path in all_lessons():
        cells = [c["source"] for c in read_notebook(path)["cells"] if c["cell_type"] == "code"]
        python = "\n".join(source for source in cells if not source.startswith("%%"))
        yield ast.parse(re.sub(r"(?m)^[%!].*", "", python))


def names_in(tree):
    """Yield what a lesson imports from opbook, and each attribute that it takes of those."""
    bound = {"opbook": "opbook"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("opbook"):
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    yield from bound.values()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
            first, _, rest = text.partition(".")
            if first in bound:
                yield f"{bound[first]}.{rest}"


def listings_in(tree):
    for node in ast.walk(tree):
        is_listing = isinstance(node, ast.Call) and ast.unparse(node.func) == "show_source"
        if is_listing and isinstance(node.args[0], ast.Constant):
            yield [ast.literal_eval(argument) for argument in node.args]


def interface(scratch):
    names = {*public_names(), *(name for tree in lesson_trees() for name in names_in(tree))}
    things = {name: surface.resolve(name) for name in sorted(names)}
    operators = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("opbook::")]
    return {
        "names": {name: surface.parameters_of(thing) for name, thing in things.items()},
        "classes": {n: surface.members_of(t) for n, t in things.items() if isinstance(t, type)},
        "returned": {
            n: surface.members_of(t) for n, t in surface.returned_objects(scratch).items()
        },
        "commands": surface.commands(),
        "operators": {n: str(torch._C._get_schema(n, "")) for n in sorted(operators)},
        "lists": {
            "listings": [arguments for tree in lesson_trees() for arguments in listings_in(tree)],
            "suites": list(bench.SUITES),
            "lessons": [path.name for path in all_lessons()],
            "exercises": list(dict(solutions())),
        },
    }


def trained_layer(name):
    torch.manual_seed(0)
    layer, inputs = surface.new_layer(name), [torch.rand(s) for s in surface.LAYERS[name][1]]
    for parameter in layer.parameters():
        parameter.data.uniform_(-0.5, 0.5)
    surface.results(layer, inputs)  # so that its statistics are not the initial ones
    torch.save(layer, pickled := io.BytesIO())
    state = {key: value.clone() for key, value in layer.state_dict().items()}
    stored = {"pickled": pickled.getvalue(), "state": state, "inputs": inputs}
    return stored | {"results": surface.results(layer, inputs)}


def student_folder(scratch):
    """Two copies of the example homework, one untouched and one with two answers that passed."""
    homework, folder = CHECKOUT / "examples" / "homework.ipynb", scratch / "course"
    handed_out = [Path(shutil.copy(homework, scratch / n)) for n in ("done.ipynb", "new.ipynb")]
    list(write_course(folder, handed_out))
    notebook = nbformat.read(folder / "done.ipynb", as_version=4)
    for cell, solved in zip(notebook.cells, read_notebook(homework)["cells"], strict=True):
        if exercise_id(cell) in ("cube", "positive"):
            cell.source = re.sub(r".* SOLUTION\n?", "", solved["source"])
    nbformat.write(NotebookClient(notebook).execute(), folder / "done.ipynb")
    (folder / "progress.txt").write_text(repr(show_progress(folder)), encoding="utf-8")
    return folder


if __name__ == "__main__":
    (out := Path(__file__).with_name(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as name:
        parts = [
            f"{json.dumps(part)}: {{\n"
            + ",\n".join(f" {json.dumps(key)}: {json.dumps(entry)}" for key, entry in rows.items())
            + "\n}"
            for part, rows in interface(Path(name)).items()
        ]
        (out / "interface.json").write_text("{" + ",\n".join(parts) + "}\n")
        torch.save({layer: trained_layer(layer) for layer in surface.LAYERS}, out / "layers.pt")
        # In an archive, where neither nbval nor ruff takes the notebooks for ours.
        shutil.make_archive(str(out / "course"), "zip", student_folder(Path(name)))
