import pytest
import torch
from torch.testing import assert_close

from opbook import viz
from opbook.viz import explorer as explorer_module
from tests.ops.pooling_cases import POOLS, results


@pytest.fixture
def explorer():
    return viz.explore_pooling(viz.companion_grid(), torch.full((5, 5), 0.5))


def assert_shows_its_controls(explorer):
    upstream = torch.zeros(5, 5, dtype=torch.float64)
    upstream[explorer.row.value, explorer.column.value] = 1
    inputs = explorer.x.read(), explorer.guide.read()
    expected = results(
        *inputs, upstream, explorer.direction.value, explorer.mode.value, "reference"
    )
    assert_close(list(explorer.picture.data.values()), [inputs[0], *expected], equal_nan=True)


def test_every_pool(explorer):
    for direction, mode in POOLS:  # the step from i8 to mean has to change the direction too
        explorer.mode.value = mode
        explorer.direction.value = direction
        assert_shows_its_controls(explorer)


@pytest.mark.parametrize("name", ["row", "column", "step"])
def test_every_position_of_a_slider_has_its_own_picture(explorer, name):
    slider, pictures = getattr(explorer, name), set()
    for value in range(slider.min, slider.max + 1):
        slider.value = value
        assert_shows_its_controls(explorer)
        pictures.add(b"".join(image.value for image in explorer._view.images))
    assert len(pictures) == slider.max + 1


def test_an_input_grid_has_its_rows_and_columns_numbered():
    editor = viz.explore(lambda x: viz.grids({"x": x}), x=torch.eye(2, 3) / 2).controls["x"]
    shown = [part.value for part in editor.children[1].children]
    assert shown == ["", "0", "1", "2", "0", 0.5, 0, 0, "1", 0, 0.5, 0]


def test_a_picture_is_shown_a_panel_at_a_time_and_its_caption_stays_text():
    def draw(count):
        return viz.grids({f"{n}": torch.ones(2, 2) for n in range(count)}, caption="a <b> c")

    explorer = viz.explore(draw, count=(2, 1, 3))
    for explorer.controls["count"].value in (3, 1):
        assert len(explorer._view.children[0].children) == explorer.controls["count"].value
    assert "a &lt;b&gt; c" in explorer._view.caption.value


def test_edits_and_examples(explorer):
    explorer.x.fields[7].value, explorer.guide.fields[12].value = 99, 1
    assert explorer.picture.data["y"][2, 2] == 99
    explorer.buttons[0].click()
    assert_close((explorer.x.read(), explorer.guide.read()), [t[0, 0] for t in viz.guide_example()])
    assert_shows_its_controls(explorer)
    explorer.buttons[1].click()
    assert explorer.picture.data["y"][4, 4] == 25


def test_a_mean_that_divides_by_zero_is_drawn():
    guide = torch.tensor([[0.0, 0, 0], [1, 1, 0], [0, 0, 1]])
    explorer = viz.explore_pooling(torch.arange(9.0).reshape(3, 3), guide, mode="mean")
    explorer.row.value = explorer.column.value = 2
    assert not explorer.picture.data["y"][2, 2].isfinite()


def test_one_redraw_a_move_however_often_the_cell_was_run(monkeypatch):
    explorer = [viz.explore_pooling(viz.companion_grid(), direction="i8") for _ in range(3)][-1]
    draws, draw = [], explorer_module.draw
    monkeypatch.setattr(explorer_module, "draw", lambda *a: draws.append(a) or draw(*a))
    explorer.step.value = 3
    explorer.mode.value = "select"
    explorer.buttons[0].click()
    assert len(draws) == 3


def test_any_drawing_function_gets_controls_and_its_errors_are_shown():
    def draw(x, by, negate):
        return viz.grids({"y": x * (1 / by) * (-1 if negate else 1)})

    explorer = viz.explore(draw, x=torch.ones(1, 2), by=(1, 0, 4), negate=False)
    explorer.controls["by"].value = 0
    assert "ZeroDivisionError" in explorer.problem.value
    explorer.controls["by"].value, explorer.controls["negate"].value = 4, True
    explorer.controls["x"].fields[1].value = 8
    assert explorer.picture.data["y"].tolist() == [[-0.25, -2]] and not explorer.problem.value
    with pytest.raises(TypeError, match="by must be a plane, a bool or"):
        viz.explore(draw, by="2")
