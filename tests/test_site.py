"""The check that `make site` ends with. Building the site itself needs the `site` extra."""

import json
import runpy

import pytest

from tests.helpers import ROOT

faults = runpy.run_path(str(ROOT / "scripts" / "check_site.py"))["faults"]

FIGURE = '<img src="../a%20b.png" alt="A grid">'
LESSON = f'<h1 id="top">Lesson</h1><a href="../index.html">home</a>{FIGURE}'
HOME = '<a href="notebooks/00.html#top">go</a><a href="#">up</a><a href="https://x.invalid">out</a>'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("", "", None),
        ("../index.html", "../gone.html", "../gone.html is no file of the site"),
        ("../index.html", "../../00.ipynb", "../../00.ipynb is no file of the site"),
        ('id="top"', "", "notebooks/00.html#top has no such anchor"),
        ("a%20b.png", "gone.png", "../gone.png is no file of the site"),
        ("A grid", "../a%20b.png", "has no alt text"),
        (FIGURE, "", "it shows 0 of the notebook's 1 figures"),
    ],
)
def test_the_check_finds_each_kind_of_fault(tmp_path, old, new, message):
    site = tmp_path / "site"
    (site / "notebooks").mkdir(parents=True)
    (site / "a b.png").touch()
    (site / "index.html").write_text(HOME)
    (site / "notebooks" / "00.html").write_text(LESSON.replace(old, new))
    cells = [{}, {"outputs": [{"text": "hello"}, {"data": {"image/png": ""}}]}]
    (tmp_path / "00.ipynb").write_text(json.dumps({"cells": cells}))
    found = list(faults(site, tmp_path))
    assert [fault.endswith(message) for fault in found] == ([True] if message else [])
