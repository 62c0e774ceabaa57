"""Run the notebooks, and store their outputs. A notebook that fails is left as it was."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from opbook.course.notebooks import choose, scratch_copy

_WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path, folder: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        kernel_name="python3",
        resources={"metadata": {"path": folder}},
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )
    client.execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A finished build leaves an empty output, and a stored widget opens as an error.
            for output in cell.outputs:
                output.get("data", {}).pop(_WIDGET, None)
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in choose(sys.argv[1:]):
        print(path.name, flush=True)
        with scratch_copy(path.parent) as folder:
            refresh(path, folder)
