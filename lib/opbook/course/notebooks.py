"""Finds the lessons, and reads notebooks as people really save them."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

#: The version of what opbook adds to a notebook, kept in its metadata as `opbook.format`.
FORMAT = 1

Notebook = dict[str, Any]
Cell = dict[str, Any]


class CourseError(ValueError):
    """A lesson, an exercise or a course folder cannot be used. The text says which, and why."""


def lessons_folder() -> Path:
    """A wheel has the lessons inside the package, and a clone beside `lib`."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "lessons", package.parents[1] / "notebooks"):
        if (folder / "00_start_here.ipynb").is_file():
            return folder
    raise CourseError(f"The lessons are missing from {package}: install opbook again")


def all_lessons() -> list[Path]:
    return sorted(lessons_folder().glob("*.ipynb"))


@contextmanager
def scratch_copy(folder: Path) -> Iterator[Path]:
    """A place to run a lesson, where it meets no file that an earlier run wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder / "files", Path(scratch, "files"))
        for notebook in folder.glob("*.ipynb"):
            shutil.copy(notebook, scratch)
        yield Path(scratch)


def choose(names: Sequence[str]) -> list[Path]:
    """Turn numbers, ranges such as `07-13`, lessons' names and notebooks' paths into paths.

    No names at all stand for every lesson.
    """
    lessons, chosen = all_lessons(), []
    for name in names:
        if numbers := re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", name):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
            found = [lesson for lesson in lessons if first <= int(lesson.name[:2]) <= last]
        elif (path := Path(name).expanduser()).is_file():
            found = [path.resolve()]
        else:
            found = [lesson for lesson in lessons if name in (lesson.stem, lesson.name)]
        if not found:
            last_lesson = lessons[-1].name[:2]
            raise CourseError(f"{name} is neither a file nor a lesson from 00 to {last_lesson}")
        chosen += found
    return list(dict.fromkeys(chosen)) or lessons


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        if not content.strip():
            raise ValueError("it is empty") from None
        if re.search(rb"^<<<<<<< ", content, re.MULTILINE):
            raise ValueError("it holds a merge conflict") from None
        if content.lstrip().startswith(b"<"):
            raise ValueError("it is a web page. Download the raw file") from None
        raise ValueError(f"its JSON is damaged or cut short at line {error.lineno}") from None


def _mend(cell: Cell, ids: set[str]) -> None:
    cell["source"] = re.sub(r"\r\n?", "\n", "".join(cell["source"]))
    grading = cell.setdefault("metadata", {}).get("nbgrader", {})
    if grading.get("solution") or grading.get("grade"):
        grading["grade_id"] = "".join(grading["grade_id"])
    if cell["cell_type"] == "code":
        cell.setdefault("execution_count", None)
        for output in cell.setdefault("outputs", []):
            if output["output_type"] == "stream":
                output["text"] = "".join(output["text"])
    # nbformat would make up random ids, and then no two copies of a notebook would be equal.
    number = len(ids)
    while not cell.get("id") or cell["id"] in ids:
        cell["id"], number = f"cell-{number}", number + 1
    ids.add(cell["id"])


def read_notebook(path: Path) -> Notebook:
    """Return the notebook with a string for each source, Unix line ends and an id on each cell."""
    part = "it"
    try:
        notebook: Notebook = _parse(path.read_bytes())
        if notebook["nbformat"] != 4:
            raise ValueError(f"it has nbformat {notebook['nbformat']!r}. Save it in JupyterLab")
        notebook["nbformat_minor"] = max(notebook.get("nbformat_minor", 0), 5)
        version = notebook.setdefault("metadata", {}).get("opbook", {}).get("format", FORMAT)
        ids: set[str] = set()
        for number, cell in enumerate(notebook["cells"], 1):
            part = f"cell {number}"
            _mend(cell, ids)
    except OSError as error:
        cause = error.strerror or str(error)
    except ValueError as error:
        cause = str(error)
    except KeyError as error:
        cause = f"{part} has no {error}"
    except (TypeError, AttributeError, RecursionError):
        cause = f"{part} is not laid out as in a notebook"
    else:
        if version == FORMAT:
            return notebook
        cause = f"it has format {version!r}, and this opbook reads {FORMAT}"
    raise CourseError(f"Cannot read {path}: {cause}.")


def notebook_bytes(notebook: Notebook) -> bytes:
    """Return the file as Jupyter would write it."""
    cells = [c | {"source": c["source"].splitlines(keepends=True)} for c in notebook["cells"]]
    metadata = notebook["metadata"] | {"opbook": {"format": FORMAT}}
    text = json.dumps(
        notebook | {"cells": cells, "metadata": metadata}, indent=1, ensure_ascii=False
    )
    return f"{text}\n".encode(errors="backslashreplace")
