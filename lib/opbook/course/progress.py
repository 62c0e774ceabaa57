"""Which exercises a learner has passed, as their saved notebooks tell it."""

import html
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from opbook.course.exercises import exercise_id, is_check
from opbook.course.notebooks import CourseError, read_notebook


def _verdicts(path: Path) -> dict[str, bool]:
    cells = [cell for cell in read_notebook(path)["cells"] if cell["cell_type"] == "code"]
    said = {
        line
        for cell in filter(is_check, cells)
        if all(output["output_type"] != "error" for output in cell["outputs"])
        for output in cell["outputs"]
        if output["output_type"] == "stream"
        for line in output["text"].splitlines()
    }
    return {name: f"{name}: passed" in said for name in map(exercise_id, cells) if name}


@dataclass(frozen=True, repr=False)
class Progress:
    #: For each notebook's name, whether each of its exercises is passed.
    passed: dict[str, dict[str, bool]]
    problems: list[str]

    def _rows(self) -> list[tuple[str, str, str]]:
        return [
            (
                name,
                "".join("●" if is_passed else "○" for is_passed in verdicts.values()),
                next((f"next: {name}" for name, done in verdicts.items() if not done), "done"),
            )
            for name, verdicts in self.passed.items()
        ]

    def _total(self) -> str:
        verdicts = [done for each in self.passed.values() for done in each.values()]
        return f"{sum(verdicts)} of {len(verdicts)} exercises passed."

    def __repr__(self) -> str:
        rows = [f"{dots}  {name}  {status}" for name, dots, status in self._rows()]
        return "\n".join([*rows, self._total(), *self.problems])

    def _repr_html_(self) -> str:
        left = '<td style="text-align: left">'
        rows = "".join(
            f'<tr>{left}<a href="./{quote(name)}">{html.escape(name.removesuffix(".ipynb"))}</a>'
            f"</td>{left}{dots}</td>{left}{html.escape(status)}</td></tr>"
            for name, dots, status in self._rows()
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in [self._total(), *self.problems])
        return f'<table style="margin-left: 0">{rows}</table>{notes}'


def show_progress(folder: str | Path = ".") -> Progress:
    """List the notebooks in `folder`, and the exercises that passed when each was last saved."""
    if not Path(folder).is_dir():
        raise CourseError(f"{folder} is not a folder")
    passed, problems = {}, []
    for path in sorted(Path(folder).glob("[!.]*.ipynb")):
        try:
            # A newer version that `opbook course` put beside a notebook would count twice.
            if ".new-" not in path.name and (verdicts := _verdicts(path)):
                passed[path.name] = verdicts
        except CourseError as error:
            problems.append(str(error))
    return Progress(passed, problems)
