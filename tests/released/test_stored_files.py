"""What the release stored opens whole, and gives the results that it gave then."""

import io
import shutil
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from torch.testing import assert_close

from opbook.course import show_progress
from opbook.course.edition import write_course
from opbook.course.exercises import is_check
from tests.helpers import ROOT
from tests.released import surface

STORED = Path(__file__).parent / "0.1.0"
LAYERS = torch.load(STORED / "layers.pt")


@pytest.mark.parametrize("form", ["pickled", "state"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_outputs_gradients_and_statistics(name, form):
    stored = LAYERS[name]
    if form == "pickled":
        layer = torch.load(io.BytesIO(stored["pickled"]), weights_only=False)
    else:
        (layer := surface.new_layer(name)).load_state_dict(stored["state"])
    assert type(layer) is surface.resolve(f"opbook.{name}") and repr(layer)
    # Another CPU adds in another order.
    assert_close(surface.results(layer, stored["inputs"]), stored["results"], rtol=1e-4, atol=1e-4)


@pytest.fixture
def course(tmp_path):
    shutil.unpack_archive(STORED / "course.zip", tmp_path / "course")
    return tmp_path / "course"


def test_a_students_folder_keeps_its_progress_and_its_work_through_an_update(course, tmp_path):
    progress, work = (
        (course / "progress.txt").read_text("utf-8"),
        (course / "done.ipynb").read_bytes(),
    )
    assert repr(show_progress(course)) == progress and "2 of 6" in progress
    newer = (ROOT / "examples" / "homework.ipynb").read_bytes().replace(b"Homework", b"Revised")
    for name in ("done.ipynb", "new.ipynb"):
        (tmp_path / name).write_bytes(newer)
    kept, updated = write_course(course, sorted(tmp_path.glob("*.ipynb")))
    assert kept.startswith("kept your done") and updated.startswith("updated new")
    assert (course / "done.ipynb").read_bytes() == work
    assert repr(show_progress(course)) == progress


@pytest.mark.full
def test_a_students_notebook_gets_the_same_verdicts(course):
    def verdicts(notebook):
        checks = filter(is_check, notebook.cells)
        return ["".join(output.get("text", "") for output in cell.outputs) for cell in checks]

    notebook = nbformat.read(course / "done.ipynb", as_version=4)
    stored = verdicts(notebook)
    assert stored == ["cube: passed\n", "steps: not attempted\n", "positive: passed\n"]
    client = NotebookClient(notebook, resources={"metadata": {"path": course}})
    assert verdicts(client.execute()) == stored
