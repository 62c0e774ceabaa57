"""Run the notebooks, and store their outputs. A notebook that fails is left as it was."""

import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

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
    notebooks = Path(__file__).parents[1] / "notebooks"
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(notebooks.glob("*.ipynb")):
        print(path.name, flush=True)
        # In a copy, so that a lesson which writes files meets none from an earlier run.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(path.parent / "files", Path(folder, "files"))
            for notebook in path.parent.glob("*.ipynb"):
                shutil.copy(notebook, folder)
            refresh(path, Path(folder))
