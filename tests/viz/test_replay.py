"""A trace's values, and the replay of a block that is drawn from them."""

import pytest
import torch

import opbook
from opbook import viz
from opbook.viz import replaying

SOURCE = """
__global__ void reverse(const float* x, int* y, bool waits) {
  __shared__ float tile[4];
  tile[threadIdx.x] = 2 * x[4 * blockIdx.x + threadIdx.x];
  if (waits) __syncthreads();
  y[4 * blockIdx.x + threadIdx.x] = -tile[3 - threadIdx.x];
}
"""


def traced(waits):
    y = torch.zeros(8, dtype=torch.int32)
    with opbook.collect_faults() as faults, opbook.trace() as trace:
        opbook.load_cuda(SOURCE).reverse[2, 4](torch.arange(1.0, 9), y, waits)
    return trace.launches[0], faults


def known(picture, array):
    values = picture.data[array].flatten()
    return values[~values.isnan()].tolist()


def test_an_access_has_what_it_read_or_wrote():
    accesses = traced(waits=True)[0].accesses
    assert [a.values for a in accesses.where("x", block=1)] == [(5,), (6,), (7,), (8,)]
    assert [a.values for a in accesses.where("y", block=0)] == [(-8,), (-6,), (-4,), (-2,)]


def test_the_explorer_fills_the_arrays_in_and_empties_them_again():
    explorer = viz.explore_replay(traced(waits=True)[0], block=1)
    tile, y = [10, 12, 14, 16], [-16, -14, -12, -10]
    for step, line, wanted in [(4, 6, [tile, y]), (2, 4, [tile, []]), (1, 4, [[], []])]:
        explorer.controls["step"].value = step
        assert [known(explorer.picture, array) for array in ("tile", "y")] == wanted
        assert known(explorer.picture, "x") == [5, 6, 7, 8]
        assert f"Line {line}: {SOURCE.splitlines()[line - 1].strip()}" in explorer.picture.alt


def test_the_values_are_printed_in_their_cells(monkeypatch):
    monkeypatch.setattr(replaying, "draw_sheets", lambda panels, *_: panels)
    [panel] = viz.replay(traced(waits=True)[0], "tile")
    assert panel.labels == {(0, 0): "2", (0, 1): "4", (0, 2): "6", (0, 3): "8"}


def test_a_race_opens_at_its_moment():
    launch, faults = traced(waits=False)
    race = next(fault for fault in faults if fault.kind == "race")
    explorer = viz.explore_replay(launch, fault=race)
    assert explorer.controls["step"].value == 3 and "race in `reverse`" in explorer.picture.alt
    assert "race" not in viz.replay(launch, step=2, fault=race).alt
    with pytest.raises(ValueError, match="not among those of these arrays"):
        viz.replay(launch, "x", fault=race)


@pytest.mark.parametrize(("name", "value"), [("step", 5), ("step", -1), ("block", 2)])
def test_what_is_out_of_range_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must lie in 0"):
        viz.replay(traced(waits=True)[0], **{name: value})
