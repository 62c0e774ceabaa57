"""Exercises as the lessons hold them, solved and in nbgrader's format, and their skeletons."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opbook.course.aids import Listing

#: The version of what opbook adds to a notebook, kept in its metadata as `opbook.format`.
FORMAT = 1
#: What an unfinished C++ or CUDA answer fails with.
NOT_ATTEMPTED = "not attempted"

Notebook = dict[str, Any]
Cell = dict[str, Any]

_STUBS = {
    "python": ["# YOUR CODE HERE", "raise NotImplementedError"],
    "cpp": ["// YOUR CODE HERE", f'throw "{NOT_ATTEMPTED}";'],
    "cuda": ["// YOUR CODE HERE", f'assert(!"{NOT_ATTEMPTED}");'],  # a kernel cannot throw
}


class CourseError(ValueError):
    """A lesson, an exercise or a course folder cannot be used. The text says which, and why."""


def lessons_folder() -> Path:
    folder = Path(__file__).resolve().parents[3] / "notebooks"
    if not (folder / "00_start_here.ipynb").is_file():
        raise CourseError(
            "The lessons come with a clone of opbook: install with `pip install -e .`"
        )
    return folder


def read_lesson(path: Path) -> Notebook:
    try:
        notebook: Notebook = json.loads(path.read_bytes())
        version = notebook["metadata"].get("opbook", {}).get("format", FORMAT)
        for cell in notebook["cells"]:
            cell["source"] = "".join(cell["source"]).replace("\r\n", "\n")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CourseError(f"{path.name} is not a whole notebook: {error!r}") from None
    if version != FORMAT:
        raise CourseError(f"{path.name} has format {version!r}, and this opbook reads {FORMAT}")
    return notebook


def exercise_id(cell: Cell) -> str | None:
    """Return the id of the exercise that this cell answers, if it answers one."""
    grading = cell["metadata"].get("nbgrader", {})
    return grading["grade_id"] if grading.get("solution") else None


def language_of(source: str) -> str:
    return next((magic for magic in ("cpp", "cuda") if source.startswith(f"%%{magic}")), "python")


def skeleton_of(source: str) -> str:
    """Replace each region between the solution markers with a stub in the cell's language."""
    kept, inside, regions = [], False, 0
    for line in source.split("\n"):
        if "BEGIN SOLUTION" in line or "END SOLUTION" in line:
            if inside != ("END SOLUTION" in line):
                raise CourseError(f"A solution marker is out of order: {line.strip()}")
            inside = not inside
            if inside:
                indent = line[: len(line) - len(line.lstrip())]
                kept += [indent + stub for stub in _STUBS[language_of(source)]]
                regions += 1
        elif not inside:
            kept.append(line)
    if inside or not regions:
        raise CourseError("An answer needs a region from BEGIN SOLUTION to END SOLUTION")
    return "\n".join(kept)


def solutions() -> Iterator[tuple[str, str]]:
    """Yield each exercise's id and its solved cell, in the order of the course."""
    for path in sorted(lessons_folder().glob("*.ipynb")):
        for cell in read_lesson(path)["cells"]:
            if name := exercise_id(cell):
                yield name, cell["source"]


def show_exercise(name: str, solution: bool = False) -> Listing:
    """List an exercise's skeleton, or its solution, to copy from. No file is changed."""
    solved = dict(solutions())
    if name not in solved:
        raise CourseError(f"There is no exercise {name!r}. There are: {', '.join(solved)}")
    source = solved[name]
    language = "python" if language_of(source) == "python" else "cpp"
    return Listing(source if solution else skeleton_of(source), language)
