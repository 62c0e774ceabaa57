"""Writes the student edition, or an nbgrader assignment, and never over anybody's work."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from opbook.course.exercises import for_students
from opbook.course.notebooks import (
    FORMAT,
    CourseError,
    all_lessons,
    notebook_bytes,
    read_notebook,
)

# The digest of what was last delivered under each name. It tells an edited file from an old one.
_RECORD = ".opbook.json"

_NBGRADER_CONFIG = b"""from opbook.course.grading import configure

c = get_config()
configure(c)

# The seconds that one cell may take, its builds included.
c.Execute.timeout = 300
"""


def _files_of(path: Path, solved: bool) -> Iterator[tuple[str, bytes]]:
    """Yield a notebook, and what lies in the `files` folder beside it."""
    notebook = read_notebook(path)
    try:
        unsolved = for_students(notebook)
    except CourseError as error:
        raise CourseError(f"{path}, {error}") from None
    stem = unicodedata.normalize("NFC", path.stem)  # as grading spells a name with accents
    yield f"{stem}.ipynb", notebook_bytes(notebook if solved else unsolved)
    for file in sorted(path.parent.glob("files/**/*")):
        name = file.relative_to(path.parent)
        if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
            yield name.as_posix(), file.read_bytes()


def _edition(notebooks: Sequence[Path], assignment: str | None) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path in notebooks:
        for name, content in _files_of(path, solved=assignment is not None):
            if files.setdefault(name, content) != content:
                raise CourseError(f"{path} brings a second, different {name}: rename one")
    if assignment is None:
        return files
    # nbgrader puts the name into patterns, and into file names that it splits at a plus sign.
    if not re.fullmatch(r"\w([\w .-]*\w)?", assignment):
        raise CourseError(
            f"An assignment's name takes letters, digits, spaces and .-_ but got {assignment!r}"
        )
    sources = {f"source/{assignment}/{name}": content for name, content in files.items()}
    return sources | {"nbgrader_config.py": _NBGRADER_CONFIG}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_record(folder: Path) -> dict[str, str]:
    """A record that is lost or damaged is empty, so every file that differs counts as edited."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        version, delivered = record["format"], dict(record["delivered"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    if version != FORMAT:
        raise CourseError(f"{folder} has format {version!r}, and this opbook writes {FORMAT}")
    return delivered


def _write(path: Path, content: bytes) -> None:
    """Write the file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _deliver(target: Path, content: bytes, delivered: str | None) -> str | None:
    """Bring one file up to date, and say what was done."""
    if not os.path.lexists(target):
        _write(target, content)
        return f"wrote {target.name}"
    present = _digest(target.read_bytes()) if target.is_file() else "not a file"
    if _digest(content) in (present, delivered):
        return None
    if present == delivered and not target.is_symlink():
        _write(target, content)
        return f"updated {target.name}, which you had not changed"
    beside = target.with_stem(f"{target.stem}.new-{_digest(content)[:6]}")
    if not os.path.lexists(beside):
        _write(beside, content)
    return f"kept your {target.name}; the newer version is {beside.name}"


def write_course(
    folder: Path, notebooks: Sequence[Path] = (), assignment: str | None = None
) -> Iterator[str]:
    """Write or update `notebooks`, or every lesson, in `folder`. Yield a line for each change.

    With an `assignment`, the folder is an nbgrader course, and gets them solved as its source.
    """
    notebooks = notebooks or all_lessons()
    if assignment is None and folder.resolve() in {path.resolve().parent for path in notebooks}:
        raise CourseError(f"{folder} holds the solved lessons: choose another folder")
    try:
        files = _edition(notebooks, assignment)
        delivered = _read_record(folder)
        for name, content in files.items():
            if change := _deliver(folder / name, content, delivered.get(name)):
                yield change
            delivered[name] = _digest(content)
        record = {"format": FORMAT, "delivered": delivered}
        _write(folder / _RECORD, json.dumps(record, indent=1).encode())
    except OSError as error:
        raise CourseError(f"Cannot write the course to {folder}: {error}") from None
