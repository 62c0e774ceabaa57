"""The pooling explorer: edit the inputs, pick a pool and an output cell, and step the sweep."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import ipywidgets as widgets
import torch
from torch import Tensor

from opbook.ops.directional_pool.directions import MODES
from opbook.viz.controls import EXPLORER_CLASS, PictureView, PlaneEditor
from opbook.viz.examples import companion_grid, guide_example
from opbook.viz.panels import draw
from opbook.viz.pooling import gradient_panels, input_panel, output_panel
from opbook.viz.scene import Scene


class PoolingExplorer(widgets.VBox):  # type: ignore[misc]
    _examples: ClassVar = {
        "guide example": guide_example,
        "companion grid": lambda: (companion_grid(), torch.ones(5, 5)),
    }

    def __init__(self, scene: Scene) -> None:
        rows, columns = scene.x.shape
        narrow = {"layout": widgets.Layout(width="320px")}
        self.x = PlaneEditor("x", scene.x, step=1)
        self.guide = PlaneEditor("guide", scene.guide, step=0.25)
        self.mode = widgets.Dropdown(
            options=MODES.keys(), value=scene.mode, description="mode", **narrow
        )
        self.direction = widgets.Dropdown(
            options=MODES[scene.mode], value=scene.direction, description="direction", **narrow
        )
        self.row = widgets.IntSlider(rows // 2, 0, rows - 1, description="output row", **narrow)
        self.column = widgets.IntSlider(
            columns * 3 // 4, 0, columns - 1, description="column", **narrow
        )
        self.step = widgets.IntSlider(
            rows * columns, 0, rows * columns, description="sweep step", **narrow
        )
        self.buttons = [
            widgets.Button(description=name) for name in self._examples if (rows, columns) == (5, 5)
        ]
        self._view = PictureView()

        controls = [self.mode, self.direction, self.row, self.column, self.step]
        inputs = [self.x, self.guide, widgets.VBox([*controls, widgets.HBox(self.buttons)])]
        top = widgets.HBox(inputs, layout=widgets.Layout(flex_flow="row wrap"))
        super().__init__([top, self._view])
        self.add_class(EXPLORER_CLASS)

        self._is_changing = False
        for control in [*controls, *self.x.fields, *self.guide.fields]:
            control.observe(self._on_change, "value")
        for button in self.buttons:
            button.on_click(self._load_example)
        self._redraw()

    def __repr__(self) -> str:
        return "<The pooling explorer: run this cell in Jupyter to use it>"

    @contextmanager
    def _one_redraw(self) -> Iterator[None]:
        self._is_changing = True
        try:
            yield
        finally:
            self._is_changing = False
        self._redraw()

    def _on_change(self, change: Any) -> None:
        if self._is_changing:
            return
        with self._one_redraw():
            if change.owner is self.mode:  # only max mode has the octants
                offered, chosen = MODES[self.mode.value], self.direction.value
                self.direction.options = offered
                self.direction.value = chosen if chosen in offered else offered[0]

    def _load_example(self, button: Any) -> None:
        x, guide = self._examples[button.description]()
        with self._one_redraw():
            self.x.write(x)
            self.guide.write(guide)

    def _redraw(self) -> None:
        scene = Scene(self.x.read(), self.guide.read(), self.direction.value, self.mode.value)
        cell, done = (self.row.value, self.column.value), self.step.value
        name = f"y[{cell[0]}, {cell[1]}]"
        is_finished = done == len(scene.order)
        grad_x, grad_guide = gradient_panels(scene, cell)
        panels = [
            replace(input_panel(scene, cell), title=f"x: the region of {name}"),
            output_panel(scene, cell, None if is_finished else done),
            replace(grad_x, title=f"∂{name} / ∂x"),
            replace(grad_guide, title=f"∂{name} / ∂guide"),
        ]
        if is_finished:
            working = scene.working(cell)
        elif done:
            working = f"Step {done}, the framed cell of y: {scene.working(scene.order[done - 1])}"
        else:
            working = "Nothing is computed yet. Move the sweep step."
        self.picture = draw(panels, working)
        self._view.show(self.picture, working)


def explore_pooling(
    x: Tensor, guide: Tensor | None = None, direction: str = "top_left", mode: str = "max"
) -> PoolingExplorer:
    """Return a widget that starts from these inputs. It changes copies of them."""
    return PoolingExplorer(Scene.of(x, guide, direction, mode))
