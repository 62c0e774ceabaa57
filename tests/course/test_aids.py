import re
from unittest.mock import Mock

import pytest
import torch

from opbook import KernelFault
from opbook.course import aids, expect_fault, show_source, time_each, time_on_gpu
from opbook.ops.directional_pool.passes import KERNELS
from opbook.ops.directional_pool.reference import mean_cell


def test_source_comes_from_the_file_one_definition_at_a_time():
    assert show_source(mean_cell)._repr_markdown_().startswith("```python\ndef mean_cell(")
    code = show_source("directional_pool/rules.h", "struct MaxSlope").code
    assert code.startswith("// Replays forward") and code.endswith("\n};")
    assert code.count("\nstruct ") == 1
    with pytest.raises(ValueError, match="defines nothing with 'struct Min'"):
        show_source("directional_pool/rules.h", "struct Min")


def test_each_function_is_timed(capsys):
    calls = []
    time_each({"a": lambda: calls.append("a"), "long": lambda: calls.append("b")}, rounds=3)
    assert sorted(calls) == list("aaaabbbb")
    assert re.fullmatch(r"a +\d+\.\d\d ms\nlong +\d+\.\d\d ms\n", capsys.readouterr().out)


def test_an_expected_fault_must_come_and_be_of_its_kind(capsys):
    with expect_fault("race") as caught:
        raise KernelFault.of("race", "as planned")
    assert (caught.fault.kind, capsys.readouterr().out) == ("race", "race: as planned\n")
    with pytest.raises(KernelFault, match="barrier"), expect_fault("race"):
        raise KernelFault.of("barrier", "a surprise")
    with pytest.raises(AssertionError, match="ran clean"), expect_fault("race"):
        pass


def test_a_gpu_without_nvcc_says_what_to_install_and_goes_on(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "RTX")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    time_on_gpu(lambda: KERNELS.cuda([torch.float32]).build_for_gpu(print, [86]))
    assert re.search("not timed. nvcc was not found.* install the CUDA", capsys.readouterr().out)

    monkeypatch.setattr(aids, "find_nvcc", lambda: None)
    time_on_gpu(Mock(side_effect=torch.OutOfMemoryError))
    assert "too little free memory" in capsys.readouterr().out
    with pytest.raises(ZeroDivisionError):
        time_on_gpu(lambda: 1 / 0)
