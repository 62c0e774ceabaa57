"""Turns a function that draws into an explorer, with a control for each of its arguments."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import torch
from torch import Tensor

from opbook.viz.panels import as_small_plane
from opbook.viz.picture import Picture


class PlaneEditor(widgets.VBox):  # type: ignore[misc]
    """A number field for each cell."""

    def __init__(self, title: str, plane: Tensor, step: float) -> None:
        self._shape = plane.shape
        layout = widgets.Layout(width="56px", margin="1px")
        self.fields = [
            widgets.FloatText(value, step=step, layout=layout, tooltip=f"{title}[{row}, {column}]")
            for row, values in enumerate(plane.tolist())
            for column, value in enumerate(values)
        ]
        columns = widgets.Layout(grid_template_columns=f"repeat({plane.shape[1]}, 58px)")
        children = [widgets.Label(title), widgets.GridBox(self.fields, layout=columns)]
        super().__init__(children, layout=widgets.Layout(margin="0 12px 0 0"))

    def read(self) -> Tensor:
        values = [field.value for field in self.fields]
        return torch.tensor(values, dtype=torch.float64).reshape(self._shape)

    def write(self, plane: Tensor) -> None:
        for field, value in zip(self.fields, plane.flatten().tolist(), strict=True):
            field.value = value


def _control(name: str, start: object) -> Any:
    label = name.replace("_", " ")
    if isinstance(start, Tensor):
        return PlaneEditor(label, as_small_plane(name, start), step=1)
    if isinstance(start, bool):
        return widgets.Checkbox(start, description=label, indent=False)
    if isinstance(start, tuple) and len(start) == 3:
        return widgets.IntSlider(*start, description=label)
    raise TypeError(f"{name} must be a plane, a bool or (start, least, most), but got {start!r}")


class Explorer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, draw: Callable[..., Picture], starts: dict[str, object]) -> None:
        self._draw = draw
        self.controls = {name: _control(name, start) for name, start in starts.items()}
        editors = [c for c in self.controls.values() if isinstance(c, PlaneEditor)]
        others = [c for c in self.controls.values() if not isinstance(c, PlaneEditor)]
        self._image, self.problem = widgets.Image(format="png"), widgets.HTML()
        wrapping = widgets.Layout(flex_flow="row wrap")
        top = widgets.HBox([*editors, widgets.VBox(others)], layout=wrapping)
        super().__init__([top, self.problem, self._image])
        self._show()  # unguarded, so that a function which never works fails its cell
        for control in [*others, *(field for editor in editors for field in editor.fields)]:
            control.observe(self._on_change, "value")

    def __repr__(self) -> str:
        return "<An explorer: run this cell in Jupyter to use it>"

    def _show(self) -> None:
        controls = self.controls.items()
        values = {n: c.read() if isinstance(c, PlaneEditor) else c.value for n, c in controls}
        self.picture = self._draw(**values)
        self.picture._show_in(self._image)

    def _on_change(self, _: object) -> None:
        try:
            self._show()
            self.problem.value = ""
        except Exception as error:  # Jupyter would put it in a log that nobody has open
            self.problem.value = html.escape(f"{type(error).__name__}: {error}")


def explore(draw: Callable[..., Picture], **starts: object) -> Explorer:
    """Return a widget that calls `draw` again whenever one of its keyword arguments is changed.

    A plane becomes a grid of fields, a bool a checkbox, and (start, least, most) a slider.
    """
    return Explorer(draw, starts)
