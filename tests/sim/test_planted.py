"""Each planted fault is found and placed, and its mended twin runs clean straight afterwards."""

import re

import pytest

from opbook import KernelFault
from tests.sim.planted import PLANTED, SOURCE, launch, marked_line


def test_every_kernel_is_listed():
    assert re.findall(r"^KERNEL\((\w+)\)", SOURCE.read_text(), re.MULTILINE) == list(PLANTED)


@pytest.mark.parametrize("name", PLANTED)
def test_the_fault_is_found_and_the_twin_is_clean(name, monkeypatch):
    monkeypatch.setenv("OPBOOK_MOST_STEPS", str(2**21))
    planted = PLANTED[name]
    with pytest.raises(KernelFault) as caught:
        launch(name, is_mended=False)
    fault = caught.value
    assert (fault.kind, fault.file) == (planted.kind, "planted.cu"), fault
    if line := marked_line(name, "here"):
        assert (fault.kernel, fault.line) == (name, line), fault
        assert SOURCE.read_text().splitlines()[line - 1].strip() in str(fault)
    if planted.culprit:
        assert (fault.block[0], fault.thread[0]) == planted.culprit, fault
    if planted.element:
        assert (fault.array, fault.index) == planted.element, fault
    if planted.kind == "race":
        earlier, later = fault.accesses
        assert (earlier.line, later.line) == (marked_line(name, "there"), line), fault
        assert (earlier.block, earlier.thread) != (later.block, later.thread)
        assert {earlier.kind, later.kind} not in ({"read"}, {"atomic"})

    assert launch(name, is_mended=True).isfinite().all()
