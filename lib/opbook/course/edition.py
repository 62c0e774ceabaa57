"""Writes the student edition into a folder, and never over a learner's work."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from opbook.course.exercises import (
    FORMAT,
    CourseError,
    exercise_id,
    lessons_folder,
    read_lesson,
    skeleton_of,
)

# The digest of what was last delivered under each name. It tells an edited file from an old one.
_RECORD = ".opbook.json"


def student_notebook(path: Path) -> bytes:
    """Return the lesson without its solutions, or the outputs that came from them."""
    notebook = read_lesson(path)
    notebook["metadata"]["opbook"] = {"format": FORMAT}
    for cell in notebook["cells"]:
        if name := exercise_id(cell):
            try:
                cell["source"] = skeleton_of(cell["source"])
            except CourseError as error:
                raise CourseError(f"{path.name}, exercise {name}: {error}") from None
        if cell["cell_type"] == "code" and "nbgrader" in cell["metadata"]:
            cell["outputs"], cell["execution_count"] = [], None
        cell["source"] = cell["source"].splitlines(keepends=True)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def _edition() -> dict[str, bytes]:
    lessons = lessons_folder()
    files = {path.name: student_notebook(path) for path in sorted(lessons.glob("*.ipynb"))}
    for path in sorted(lessons.glob("files/[!.]*.*")):
        files[f"files/{path.name}"] = path.read_bytes()
    return files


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


def write_course(folder: Path) -> Iterator[str]:
    """Write or update the student edition in `folder`, and yield a line for each change."""
    if folder.resolve() == lessons_folder():
        raise CourseError(f"{folder} holds the solved lessons: choose another folder")
    files = _edition()
    try:
        delivered = _read_record(folder)
        for name, content in files.items():
            if change := _deliver(folder / name, content, delivered.get(name)):
                yield change
            delivered[name] = _digest(content)
        record = {"format": FORMAT, "delivered": delivered}
        _write(folder / _RECORD, json.dumps(record, indent=1).encode())
    except OSError as error:
        raise CourseError(f"Cannot write the course to {folder}: {error}") from None
