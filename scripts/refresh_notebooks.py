"""Run the notebooks, and store their outputs. A notebook that fails is left as it was."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

_WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        kernel_name="python3",
        resources={"metadata": {"path": path.parent}},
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
        refresh(path)
