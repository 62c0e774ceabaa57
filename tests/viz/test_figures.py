import io
import math

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image
from torch.testing import assert_close

from opbook import viz
from opbook.ops import DIRECTIONS
from opbook.ops.directional_pool import reference
from opbook.sim.timeline import Work
from opbook.viz.panels import number
from opbook.viz.scene import Scene
from tests.ops.pooling_cases import every_pool, results

GRID = viz.companion_grid()
OVERLAPPED = [
    Work("cudaMemset", "in place", 3, 0, 0),
    Work("cudaMemcpyAsync", "to device", 4, 1, 1),
    Work("a_kernel_with_a_long_name", "kernel", 5, 1, 2),
    Work("cudaMemcpyAsync", "to host", 6, 3, 2),
]


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_region_is_the_inputs_that_can_reach_the_cell(direction):
    scene = Scene.of(torch.zeros(4, 5), None, direction, "max")
    reach = reference.directional_pool(torch.eye(20).reshape(20, 4, 5), None, direction, "max")
    for cell in scene.order:
        sources = reach[:, cell[0], cell[1]].reshape(4, 5).nonzero().tolist()
        assert scene.region(cell) == set(map(tuple, sources))


@every_pool
def test_arrows_lead_to_the_inputs_that_get_a_gradient(direction, mode):
    x, guide = GRID[0, 0], 0.3 + 0.4 * torch.rand(5, 5, dtype=torch.float64)
    scene = Scene.of(x, guide, direction, mode)
    for cell in [(0, 0), (1, 3), (4, 1), (4, 4)]:
        expected = results(x, guide, scene.upstream(cell), direction, mode, "reference")
        assert_close((scene.y, *scene.gradients(cell)), expected)
        path = {cell, *(source for source, _ in scene.links(cell))}
        if mode == "select":  # only the path's end keeps anything
            path -= {reader for _, reader in scene.links(cell)}
        assert path == set(map(tuple, expected[1].nonzero().tolist()))


def test_the_working_of_a_cell():
    half = Scene.of(GRID, torch.full_like(GRID, 0.5), "top_left", "max")
    assert (
        half.working((2, 3)) == "m = max(8, 25, 9.5) = 25, so y[2, 3] = .5·25 + (1 − .5)·8 = 16.5"
    )
    assert (
        Scene.of(-GRID, GRID, "top_left", "select")
        .working((1, 3))
        .startswith("y[1, 3] = −19: x[0, 1]")
    )


def test_gradients_diverge_around_zero():
    def colours(value):
        png = viz.grids(gradients={"g": torch.tensor([[value]])}).png
        pixels = Image.open(io.BytesIO(png)).convert("RGB").getcolors()
        return {
            "red" if r > b else "blue" for n, (r, _, b) in pixels if n > 500 and abs(r - b) > 50
        }

    assert [colours(value) for value in (3.0, 0.0, -3.0)] == [{"red"}, set(), {"blue"}]


@pytest.mark.parametrize("draw", [viz.grids, viz.images])
def test_expected_and_got_share_a_scale(draw):
    planes = {"expected": GRID, "got": GRID / 5}
    assert draw(planes).png == draw(planes, same_scale=True).png
    planes = {"x": GRID, "y": GRID / 5}
    assert draw(planes).png != draw(planes, same_scale=True).png


@pytest.mark.parametrize(
    "draw",
    [
        lambda: viz.pooling_output(*viz.guide_example(), cell=(0, 4)),
        lambda: viz.gradient_maps(torch.rand(2, 7), torch.rand(2, 7), "top_right", "mean"),
        lambda: viz.sweep_steps(GRID, direction="i6", steps=[1, 25]),
        lambda: viz.all_directions(torch.rand(3, 3), show="gradient"),
        lambda: viz.grids({r"$\oops$": torch.tensor([[math.nan, -math.inf, 1e30]])}, caption="$5"),
        lambda: viz.images({r"$\oops$": torch.rand(40, 30), "flat": torch.zeros(2, 2)}),
        lambda: viz.grids({"x": GRID, "narrow": torch.ones(5, 1)}, axes=("group", "lane")),
        lambda: viz.curves([0, 1], {"a": [1, 2]}, "x", "y"),
        lambda: viz.curves(["few", "many"], {"a": [1, 2]}, "x", "y"),
        lambda: viz.timeline(OVERLAPPED),
        lambda: viz.timeline({r"$\oops$": [Work("k", "kernel", 1, 0, at) for at in range(90)]}),
    ],
)
def test_a_figure_has_pixels_alt_text_and_data_and_leaves_none_open(draw):
    picture = draw()
    png, metadata = picture._repr_png_()
    assert len(Image.open(io.BytesIO(png)).getcolors()) > 20
    assert len(metadata["alt"]) > 15 and metadata["alt"] in repr(picture)
    assert picture.data and not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.0, "0"), (25, "25"), (0.125, ".12"), (-10.54, "−10.5"), (0.999, "1"), (3e-4, "3e−4")],
)
def test_numbers_are_short(value, text):
    assert number(value) == text


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: viz.grids({"x": torch.ones(2, 5, 5)}), "x must be one plane"),
        (lambda: viz.grids({"x": torch.ones(500, 500)}), "at most 16×16 .* use viz.images"),
        (lambda: viz.grids(), "nothing to draw"),
        (lambda: viz.pooling_output(GRID, torch.ones(4, 4)), r"guide must be \(5, 5\)"),
        (lambda: viz.gradient_maps(GRID, cell=(5, 0)), "cell must be"),
        (lambda: viz.sweep_steps(GRID, steps=[26]), r"steps must lie in 1\.\.25"),
        (lambda: viz.all_directions(GRID, show="y"), "show must be one of"),
        (lambda: viz.timeline([]), "the run has no copy and no launch"),
        (lambda: viz.timeline({}), "nothing to draw"),
        (lambda: viz.timeline(OVERLAPPED * 300), "has 1200 in 3: pass a slice"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_a_timeline_has_a_row_for_each_stream_and_says_how_long_each_run_is():
    picture = viz.timeline({"all": OVERLAPPED, "the fill": OVERLAPPED[:1]})
    assert picture.data["all"].tolist() == [[4, 0, 0], [0, 1, 2], [0, 0, 3]]
    assert picture.data["the fill"].tolist() == [[4]]
    assert "all: 3 units in 3 streams; the fill: 1 unit in 1 stream." in picture.alt


def test_a_stored_figure_keeps_the_colours_of_its_cells_and_its_colour_bars():
    def errors(picture):
        stored, drawn = Image.open(io.BytesIO(picture.png)).convert("RGB"), picture._pixels
        return np.asarray(drawn), np.abs(np.asarray(stored, int) - drawn).max(-1)

    grid, d = GRID[0, 0].float(), torch.tensor([1, 0, -1, 2, 0.5])
    gradients = {"pale": d.expand(5, 5), "deep": grid.sum(1, keepdim=True)}
    drawn, off = errors(viz.grids({"x": grid, "y": grid * d}, gradients))
    is_flat = (drawn[8:, 8:] == drawn[:-8, :-8]).all(-1) & (drawn[8:, 8:] == drawn[4:-4, 4:-4]).all(
        -1
    )
    assert np.quantile(off[8:, 8:][is_flat], 0.999) <= 1
    ramp = torch.linspace(-1, 1, 60).expand(60, 60)
    assert errors(viz.images({"signed": ramp, "unsigned": ramp + 1}))[1].max() <= 12
