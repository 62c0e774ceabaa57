"""How `opbook check` finds and shrinks sizes, pairs parameters and keeps an answer's lines."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from opbook.device.weightless import NeedsValues, Weightless
from opbook.verification.answers.building import Answer, with_lines_of
from opbook.verification.answers.modules import Matching
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.scales import Scales, ladder

CONVOLUTION = """
import torch
from torch import nn


class Model(nn.Sequential):
    def __init__(self, channels, kernel, groups, scale):
        super().__init__(
            nn.Conv2d(3, channels, kernel), nn.GroupNorm(groups, channels), nn.MaxPool2d(4)
        )


batch = 2**12
channels, kernel = 768, 5
height = width = 2048
height: int = 4095
groups = 64
scale = 100
shape = (height, width)


def get_inputs():
    return [torch.rand(batch, 3, *shape).cuda()]


def get_init_inputs():
    return [channels, kernel, groups, scale]
"""


def problem(text, folder):
    (folder / "problem.py").write_text(text)
    return Problem(folder / "problem.py")


def test_sizes_are_found_however_they_are_written_and_what_follows_from_them_follows(tmp_path):
    found = problem(CONVOLUTION.replace("batch, 3,", "batch, 3, 224,"), tmp_path)
    assert found.sizes == {
        "batch": 4096,
        "channels": 768,
        "kernel": 5,
        "width": 2048,
        "height": 4095,
        "groups": 64,
        "scale": 100,
        "224": 224,
    }
    assert found.at(found.sizes | {"height": 7, "width": 9})["shape"] == (7, 9)


@given(st.integers(2, 2**31), st.sampled_from([2, 4]))
def test_each_rung_keeps_what_a_tile_below_it_leaves_over(size, least):
    rungs = ladder(size, least)
    assert rungs == sorted(set(rungs)) and rungs[-1] == size
    for rung in rungs:
        tiles = [2**power for power in range(31) if 16 * 2**power <= rung]
        assert all(rung % tile == size % tile for tile in tiles)


def test_small_factors_are_kept():
    assert ladder(768, 4) == [6, 12, 24, 48, 96, 192, 384, 768]
    assert ladder(1000, 2) == [2, 4, 8, 24, 40, 104, 232, 488, 1000]


@pytest.mark.simulated
def test_terabytes_shrink_without_being_allocated_and_keep_what_the_reference_needs(tmp_path):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    scales = Scales(problem(CONVOLUTION, tmp_path), {})
    assert torch.cuda.max_memory_allocated() - before < 10**6
    least = {"batch": 2, "channels": 12, "width": 16, "height": 15, "groups": 4}
    assert scales.path[0] == {**least, "kernel": 5, "scale": 100}
    assert scales.path[-1] == scales.original
    assert all(sizes["channels"] % sizes["groups"] == 0 for sizes in scales.path)
    assert scales.in_order(scales.path[0])["batch"] > scales.in_order(scales.path[0])["height"]


@pytest.mark.simulated
def test_only_small_tensors_have_values():
    with Weightless():
        assert torch.arange(4).sum().item() == 6
        huge = torch.ones(2**20, 2**20).t().relu_()
        assert (huge.is_cuda, huge.stride()) == (True, (1, 2**20))
        with pytest.raises(NeedsValues):
            huge.sum().item()


def test_parameters_are_paired_by_their_values_before_their_names():
    linear, extra = nn.Linear(3, 3), torch.randn(3, 1)
    reference = nn.ModuleDict({"linear": linear, "norm": nn.LayerNorm(3)})
    reference.bias = nn.Parameter(extra)
    answer = nn.Module()
    answer.bias = nn.Parameter(linear.bias.detach().clone())
    answer.turned = nn.Parameter(linear.weight.detach().t().contiguous())
    answer.beta, answer.gamma = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.ones(3))
    answer.extra, answer.folded = extra.flatten(), linear.weight.detach().sum()
    matching = Matching.of(answer, reference)
    assert matching.partners == {
        "bias": "extra",
        "linear.weight": "turned",
        "linear.bias": "bias",
        "norm.weight": "gamma",
        "norm.bias": "beta",
    }
    assert (matching.transposed, matching.derived) == ({"linear.weight"}, ("folded",))
    assert not matching.drawn_apart


def test_a_source_gets_the_lines_of_its_string():
    text = (
        'N = 4\nsource = f"""\n#define TWO(x) \\\n  2 * x\nint a;\nint b[{N}];\nint c;\nint d;"""'
    )
    text = text.replace("int d;", "int d;\nint e;\nint f;\n")
    exec(text, names := {})
    number, places = 0, {}
    for line in with_lines_of(names["source"], text, Path('/a "b".py')).splitlines():
        if marker := re.fullmatch(r'#line (\d+) "/a \\"b\\".py"', line):
            number = int(marker[1])
        else:
            places[line], number = number, number + 1
    assert [places[line] for line in ("int a;", "int b[4];", "int f;")] == [5, 6, 10]
    assert with_lines_of("int x;\nint y;", text, Path("a.py")) == "int x;\nint y;"


def test_a_number_counts_only_in_code(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "size = 64\n# 128\ns = '''#define K 256 // 512\n1024u'''\n"
        "def __init__(self, size: int = 1000, other=2000): ..."
    )
    numbers = (64, 128, 256, 512, 1024, 24, 1000, 2000)
    assert [n for n in numbers if Answer(path).spells_out("size", n)] == [256, 1024, 2000]
