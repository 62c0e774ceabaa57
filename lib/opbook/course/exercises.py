"""Exercises as the lessons hold them, solved and in nbgrader's format, and their skeletons."""

import re
from collections.abc import Iterator, Sequence

from opbook.course.aids import Listing
from opbook.course.markers import refuse_mistyped_markers
from opbook.course.notebooks import Cell, CourseError, Notebook, all_lessons, read_notebook

#: What an unfinished C++ or CUDA answer fails with.
NOT_ATTEMPTED = "not attempted"

_NO_OUTPUT = "remove-output"  # a cell's tag, which the site's MyST-NB obeys too
_STUBS = {
    "python": ["# YOUR CODE HERE", "raise NotImplementedError"],
    "cpp": ["// YOUR CODE HERE", f'throw "{NOT_ATTEMPTED}";'],
    "cuda": ["// YOUR CODE HERE", f'assert(!"{NOT_ATTEMPTED}");'],  # a kernel cannot throw
}
_WORDS_STUB = "YOUR ANSWER HERE"


def grade_id(cell: Cell) -> str | None:
    """Return nbgrader's name for an answer, a check or a locked cell."""
    name: str | None = cell["metadata"].get("nbgrader", {}).get("grade_id")
    return name


def exercise_id(cell: Cell) -> str | None:
    """Return the id of the exercise that this cell answers, if it answers one."""
    grading = cell["metadata"].get("nbgrader", {})
    return grading["grade_id"] if grading.get("solution") else None


def is_check(cell: Cell) -> bool:
    grading = cell["metadata"].get("nbgrader", {})
    return bool(grading.get("grade")) and not grading.get("solution")


def language_of(source: str) -> str:
    first = source.lstrip()
    return next((magic for magic in ("cpp", "cuda") if first.startswith(f"%%{magic}")), "python")


def _without(region: str, source: str, stub: Sequence[str] = ()) -> str:
    """Replace the lines from each BEGIN `region` to its END `region` with the stub."""
    kept, inside = [], False
    for line in source.split("\n"):
        if f"BEGIN {region}" in line or f"END {region}" in line:
            if inside != (f"END {region}" in line):
                raise CourseError(f"A marker is out of order: {line.strip()}")
            inside = not inside
            if inside:
                indent = line[: len(line) - len(line.lstrip())]
                kept += [indent + part for part in stub]
        elif not inside:
            kept.append(line)
    if inside:
        raise CourseError(f"BEGIN {region} has no END {region}")
    return "\n".join(kept)


def skeleton_of(source: str) -> str:
    """Replace each region between the solution markers with a stub in the cell's language."""
    if "BEGIN SOLUTION" not in source:
        raise CourseError("An answer needs a region from BEGIN SOLUTION to END SOLUTION")
    return _without("SOLUTION", source, _STUBS[language_of(source)])


def unsolved(cell: Cell) -> str:
    """Return the cell's source with a stub for each solution."""
    source: str = cell["source"]
    refuse_mistyped_markers(source, is_code=cell["cell_type"] == "code")
    if not exercise_id(cell):
        if "BEGIN SOLUTION" in source:
            raise CourseError("It holds a solution, but lacks nbgrader's `solution` metadata")
        return source
    if cell["cell_type"] == "code":
        return skeleton_of(source)
    return (
        _without("SOLUTION", source, [_WORDS_STUB]) if "BEGIN SOLUTION" in source else _WORDS_STUB
    )


def for_students(notebook: Notebook) -> Notebook:
    """Return a copy without solutions, hidden checks, or the outputs that came from them."""
    cells, ids = [], set()
    for number, cell in enumerate(notebook["cells"], 1):
        name = grade_id(cell)
        try:
            if name in ids:
                raise CourseError("An earlier cell has the same id")
            if "BEGIN HIDDEN TESTS" in cell["source"] and not is_check(cell):
                raise CourseError("It holds hidden tests, but lacks nbgrader's `grade` metadata")
            source = _without("MARK SCHEME", _without("HIDDEN TESTS", unsolved(cell)))
        except CourseError as error:
            raise CourseError(f"cell {number}{f' ({name})' if name else ''}: {error}") from None
        ids |= {name} - {None}
        cells.append(cell | {"source": source})
        if cell["cell_type"] == "code" and (name or _NO_OUTPUT in cell["metadata"].get("tags", ())):
            cells[-1] |= {"outputs": [], "execution_count": None}
    return notebook | {"cells": cells}


def solutions() -> Iterator[tuple[str, str]]:
    """Yield each exercise's id and its solved cell, in the order of the course."""
    for path in all_lessons():
        for cell in read_notebook(path)["cells"]:
            if name := exercise_id(cell):
                yield name, cell["source"]


def _code_lines(source: str) -> list[str]:
    lines = ("".join(line.split()) for line in source.split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def forgotten_stub(name: str, source: str, error: str) -> str | None:
    """Return the stub's line that raised `error`, if an answer has been written around it."""
    comment, stub = _STUBS[language_of(source)]
    lines = [line.strip() for line in source.split("\n")]
    stubs = [at for at, line in enumerate(lines) if line.startswith(stub)]
    reached = [at for at in stubs if re.search(rf"\bline {at + 1}\b", error)] or stubs

    def follows_code(at: int) -> bool:
        above = [line for line in lines[:at] if line == comment or _code_lines(line)]
        return bool(above) and above[-1] != comment and not above[-1].endswith((":", "{"))

    if reached and all(map(follows_code, reached)):
        return stub
    # Code above the comment or below the stub may have been given. Only the skeleton tells.
    if stubs and (solved := dict(solutions()).get(name)):
        given, written = _code_lines(skeleton_of(solved)), _code_lines(source)
        if len(stubs) == solved.count("BEGIN SOLUTION") == 1 and set(given) < set(written):
            return stub
    return None


def show_exercise(name: str, solution: bool = False) -> Listing:
    """List an exercise's skeleton, or its solution, to copy from. No file is changed."""
    solved = dict(solutions())
    if name not in solved:
        # No other notebook is searched: one that an instructor has solved is not for students.
        near = [known for known in solved if known[:2] == name[:2]]
        raise CourseError(
            f"There is no exercise {name!r} in opbook's lessons. For one that an instructor set, "
            "the skeleton is in the notebook as it was handed out, and only they have the "
            f"solution. The lessons have: {', '.join(near or solved)}"
        )
    source = solved[name]
    language = "python" if language_of(source) == "python" else "cpp"
    return Listing(source if solution else skeleton_of(source), language)
