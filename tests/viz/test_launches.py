"""The data behind figures of traces and faults."""

import pytest
import torch

import opbook
from opbook import viz
from opbook.viz import panels
from tests.sim import planted
from tests.sim.test_trace import SOURCE


@pytest.fixture(scope="module")
def launches():
    cuda = opbook.load_cuda(SOURCE)
    with opbook.trace() as trace:
        cuda.both_transposes(torch.randn(32, 32), torch.empty(32, 32))
        cuda.quads[1, 2](torch.zeros(3, 4), 0)
        cuda.strided[2, 3](torch.zeros(4, 4)[:, :2], 4)
        cuda.strided[1, 32](torch.zeros(99)[1:], 1)
        for size, stride in [(8, 2), (16, 2), (1, 8), (4, 0)]:
            cuda.banks[1, 32, 4096](size, stride)
    return trace.launches


def test_owners_follow_wide_accesses_views_and_shared_cells(launches):
    assert viz.owners(launches[2]).data["reads of x"].tolist() == [[0] * 4, [1] * 4, [-1] * 4]
    assert viz.owners(launches[3]).data["reads of x"].tolist() == [[-1, -1]] * 4
    assert "×2" in viz.owners(launches[3]).alt
    figure = viz.owners(launches[0], "tile")
    assert figure.data["reads of tile"][1, :3].tolist() == [1, 33, 65]
    assert "Only the first 16 rows" in figure.alt


def test_a_key_names_the_blocks_or_warps_of_each_colour(launches, monkeypatch):
    keys = []
    monkeypatch.setattr(panels, "_draw_key", lambda axes, letters, key, *_: keys.append(key))
    with opbook.trace() as trace:
        planted.launch("left_by_another_block", is_mended=True)
    for launch, array in [(trace.launches[0], "y"), (launches[0], "tile"), (launches[3], "x")]:
        viz.owners(launch, array)
    assert list(keys[0]) == ["block 0", "block 1"] and len(set(keys[0].values())) == 2
    assert list(keys[1])[:2] == ["warps 0, 6…", "warps 1, 7…"]
    assert list(keys[2]) == ["several blocks"]


def test_a_request_is_drawn_with_the_cost_that_was_counted(launches):
    assert viz.coalescing(launches[4], "x").data["sectors"].tolist() == [0, 1, 2, 3, 4]
    assert viz.coalescing(launches[0], "y", request=1).data["sectors"].tolist() == [4, 5, 6, 7]
    passes = [viz.banks(launch, "tile", "read").data["passes"] for launch in launches[:2]]
    assert [p.sum(0).tolist() for p in passes] == [[32] + [0] * 31, [1] * 32]
    for launch in launches[5:]:
        assert (
            f"with {launch.bank_conflicts // 2} bank conflict"
            in viz.banks(launch, "pool", "read").alt
        )


def test_the_explorer_steps_through_every_barrier_of_every_block():
    with opbook.trace() as trace:
        planted.launch("left_by_another_block", is_mended=True)
    explorer = viz.explore_barriers(trace.launches[0], "y")
    for explorer.controls["block"].value in (0, 1):
        for explorer.controls["phase"].value in (0, 1):
            block, phase = (explorer.controls[name].value for name in ("block", "phase"))
            [cells] = explorer.picture.data.values()
            written = cells.flatten().ge(0).nonzero().flatten().tolist()
            assert written == list(range(32 * block, 32 * block + 32)) * phase


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("no_guard", [100]),
        ("unsigned_index", [-1]),
        ("local_array", [3]),
        ("sum_without_atomics", [0]),
        ("barrier_in_a_branch", [0, 16]),
        ("failed_assertion", [5]),
    ],
)
def test_faults(name, marked):
    with pytest.raises(opbook.KernelFault) as caught:
        planted.launch(name, is_mended=False)
    assert viz.fault(caught.value).data["marked"].tolist() == marked


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda launch: viz.owners([launch]), "one of a trace's .launches"),
        (lambda launch: viz.owners(launch, "z"), "touched no array 'z'"),
        (lambda launch: viz.banks(launch, "x"), "x is in global memory"),
        (lambda launch: viz.coalescing(launch, "x", request=32), "there are 32 such requests"),
        (lambda launch: viz.barrier_steps(launch, phases=[2]), r"phases must lie in 0\.\.1"),
    ],
)
def test_bad_arguments(draw, message, launches):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(launches[0])
