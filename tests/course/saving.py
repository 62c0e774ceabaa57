"""Notebooks as people and their tools leave them. Each function turns one into a file's bytes."""

import copy
import json


def plain(notebook):
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def _edited(notebook, edit):
    notebook = copy.deepcopy(notebook)
    edit(notebook["cells"])
    return notebook


def on_windows(notebook):
    """A byte-order mark, and CRLF both between the file's lines and inside the cells."""

    def edit(cells):
        for cell in cells:
            cell["source"] = "".join(cell["source"]).replace("\n", "\r\n").splitlines(True)

    return b"\xef\xbb\xbf" + plain(_edited(notebook, edit)).replace(b"\n", b"\r\n")


def without_ids(notebook):
    return plain(_edited(notebook, lambda cells: [cell.pop("id", None) for cell in cells]))


def by_an_old_jupyter(notebook):
    return plain(json.loads(without_ids(notebook)) | {"nbformat_minor": 2})


def with_notes(notebook):
    note = {"cell_type": "markdown", "id": "note", "metadata": {}, "source": "Übung: café ☕"}
    return plain(_edited(notebook, lambda cells: [cells.insert(at, note) for at in (4, 0)]))


HARMLESS = [on_windows, without_ids, by_an_old_jupyter, with_notes]

#: What is left of a damaged notebook, by the cause that a message must give.
DAMAGED = {
    "it is empty": lambda notebook: b"",
    "cut short at line": lambda notebook: plain(notebook)[:900],
    "it holds a merge conflict": lambda notebook: b"{\n<<<<<<< HEAD\n" + plain(notebook)[2:],
    "it is a web page": lambda notebook: b"\n<!DOCTYPE html><html></html>",
    "it is not UTF-8": lambda notebook: with_notes(notebook).decode().encode("cp1252", "ignore"),
    "it has no 'nbformat'": lambda notebook: b"{}",
    "it is not laid out": lambda notebook: b"[1]",
    "it has nbformat 3": lambda notebook: plain(notebook | {"nbformat": 3}),
    "cell 2 has no 'source'": lambda notebook: plain(
        _edited(notebook, lambda cells: cells[1].pop("source"))
    ),
    "it has format 2": lambda notebook: plain(notebook | {"metadata": {"opbook": {"format": 2}}}),
}
