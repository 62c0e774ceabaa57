"""The recipe's pin of torch. tests/test_ways_in.py runs the recipe whole."""

import importlib.metadata
import re

import torch
from packaging.requirements import Requirement

from tests.helpers import ROOT


def test_the_pin_is_the_version_that_pip_knows(monkeypatch):
    # PyPI's torch is 2.13.0 to pip, and calls itself 2.13.0+cu130.
    monkeypatch.setattr(torch, "__version__", "2.13.0+cu130")
    monkeypatch.setattr(importlib.metadata, "version", {"torch": "2.13.0"}.get)
    manual = (ROOT / "docs" / "installing.md").read_text(encoding="utf-8")
    code, pin = re.search(r"```ipython\n(.*?)%pip .*? (torch==\S+)", manual, re.DOTALL).groups()
    exec(code, names := {})
    assert "2.13.0" in Requirement(eval(f"f{pin!r}", names)).specifier
