"""How the GPU tests read compute-sanitizer's summary. This part needs no GPU."""

import runpy

import pytest

from tests.helpers import ROOT

says_clean = runpy.run_path(str(ROOT / "scripts" / "sanitize_cuda.py"))["says_clean"]


@pytest.mark.parametrize(
    ("output", "is_clean"),
    [
        ("========= ERROR SUMMARY: 0 errors", True),
        ("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", True),
        ("========= ERROR SUMMARY: 10 errors", False),
        ("========= ERROR SUMMARY: 1 error", False),
        ("========= RACECHECK SUMMARY: 10 hazards displayed (10 errors, 0 warnings)", False),
        ("========= ERROR SUMMARY: 0 errors\n========= ERROR SUMMARY: 2 errors", False),
        ("12 passed", False),
    ],
)
def test_only_a_summary_of_no_errors_is_clean(output, is_clean):
    assert says_clean(output) == is_clean
