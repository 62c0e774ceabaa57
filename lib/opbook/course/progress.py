"""Which exercises a learner has passed, as their checks noted it or their saved outputs tell."""

import hashlib
import html
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from opbook._notebook import present_request, running_kernel
from opbook.course.cells import is_grading
from opbook.course.exercises import exercise_id, is_check, solutions
from opbook.course.notebooks import Cell, CourseError, lessons_folder, read_notebook

# A file for each pass, so that two kernels never write the same one.
_PASSES = ".opbook-passed"


def _pass_file(folder: Path, name: str, check: str) -> Path:
    """The check's text tells apart two notebooks' exercises that have the same id."""
    digest = hashlib.sha256(ascii([name, *check.split()]).encode()).hexdigest()
    return folder / _PASSES / digest[:16]


def record_verdict(name: str, is_passed: bool) -> None:
    """Note beside the notebook how the running check ended."""
    if not (ipython := running_kernel()) or is_grading():
        return
    folder = Path(ipython.get_ipython().starting_dir)
    file = _pass_file(folder, name, present_request().get("content", {}).get("code", ""))
    with suppress(OSError):  # in a folder that cannot be written, the saved output still counts
        if not is_passed:
            file.unlink(missing_ok=True)
        elif not folder.samefile(lessons_folder()):
            file.parent.mkdir(exist_ok=True)
            # In a repository, an instructor's passes would reach every student who clones it.
            (file.parent / ".gitignore").write_text("*\n", encoding="utf-8")
            file.write_text(f"{name}\n", encoding="utf-8")


def _says_passed(name: str, check: Cell) -> bool:
    outputs = check["outputs"]
    said = "".join(output["text"] for output in outputs if output["output_type"] == "stream")
    has_raised = any(output["output_type"] == "error" for output in outputs)
    return f"{name}: passed" in said.splitlines() and not has_raised


def _verdicts(path: Path) -> dict[str, bool]:
    cells = [cell for cell in read_notebook(path)["cells"] if cell["cell_type"] == "code"]
    return {
        name: any(
            _says_passed(name, check) or _pass_file(path.parent, name, check["source"]).is_file()
            for check in filter(is_check, cells)
        )
        for name in filter(None, map(exercise_id, cells))
    }


def _original(path: Path) -> str:
    """Undo what JupyterLab, `opbook course`, Colab or a file manager adds to a copy's name."""
    added = r"^(Copy of )+|([ _-]+copy ?\d*| ?\((copy|\d+)\)|\.new-\w+)+$"
    return re.sub(added, "", path.stem, flags=re.IGNORECASE)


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
    """List the notebooks in `folder`, and the exercises that have passed in each or in a copy."""
    if not Path(folder).is_dir():
        raise CourseError(f"{folder} is not a folder")
    passed: dict[str, dict[str, bool]] = {}
    listed_as: dict[tuple[str, str], str] = {}
    problems, of_lessons = [], dict(solutions())
    # A notebook comes before its copies, whose names are longer.
    for path in sorted(Path(folder).glob("[!.]*.ipynb"), key=lambda p: (len(p.name), p.name)):
        try:
            verdicts = _verdicts(path)
        except CourseError as error:
            problems.append(str(error))
            continue
        for name, is_passed in verdicts.items():
            # A lesson's id is unique, whatever a copy is called. An instructor may use one again.
            scope = "" if name in of_lessons else _original(path)
            row = passed.setdefault(listed_as.setdefault((scope, name), path.name), {})
            row[name] = row.get(name, False) or is_passed
    return Progress(dict(sorted(passed.items())), sorted(problems))
