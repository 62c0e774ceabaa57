"""Turns a function that draws into an explorer, with a control for each of its arguments."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import torch
from torch import Tensor

from opbook.viz.panels import as_small_plane
from opbook.viz.picture import Picture

#: The CSS class by which the JupyterLab extension knows an explorer.
EXPLORER_CLASS = "opbook-explorer"
_MIN_SCALE = 0.75


def _number(index: object) -> Any:
    centred = widgets.Layout(display="flex", justify_content="center", margin="1px")
    return widgets.Label(str(index), layout=centred)


class PlaneEditor(widgets.VBox):  # type: ignore[misc]
    """A number field for each cell, in numbered rows and columns."""

    def __init__(self, title: str, plane: Tensor, step: float) -> None:
        self._shape = plane.shape
        layout = widgets.Layout(width="auto", margin="1px")
        self.fields = [
            widgets.FloatText(value, step=step, layout=layout, tooltip=f"{title}[{row}, {column}]")
            for row, values in enumerate(plane.tolist())
            for column, value in enumerate(values)
        ]
        rows, columns = plane.shape
        grid = [_number(""), *map(_number, range(columns))]
        for row in range(rows):
            grid += [_number(row), *self.fields[row * columns : (row + 1) * columns]]
        # In a narrow window the JupyterLab extension makes the fields narrower.
        tracks = widgets.Layout(
            grid_template_columns=f"20px repeat({columns}, var(--opbook-field, 58px))"
        )
        children = [widgets.Label(title), widgets.GridBox(grid, layout=tracks)]
        super().__init__(children, layout=widgets.Layout(margin="0 8px 0 0"))

    def read(self) -> Tensor:
        values = [field.value for field in self.fields]
        return torch.tensor(values, dtype=torch.float64).reshape(self._shape)

    def write(self, plane: Tensor) -> None:
        for field, value in zip(self.fields, plane.flatten().tolist(), strict=True):
            field.value = value


class PictureView(widgets.VBox):  # type: ignore[misc]
    """Shows a picture panel by panel, so that a narrow window wraps it and does not shrink it."""

    def __init__(self) -> None:
        self.images: list[Any] = []
        self._row = widgets.HBox(layout=widgets.Layout(flex_flow="row wrap", overflow="auto"))
        self.caption = widgets.HTML()
        super().__init__([self._row, self.caption])

    def show(self, picture: Picture, caption: str = "") -> None:
        pieces = list(picture._in_pieces())
        self.images += [widgets.Image(format="png") for _ in pieces[len(self.images) :]]
        for image, (png, width) in zip(self.images, pieces, strict=False):
            image.value, image.width = png, width
            # A piece may shrink a little to share a line. Smaller cannot be read, so it scrolls.
            least = f"{round(_MIN_SCALE * width)}px"
            with image.layout.hold_sync():
                image.layout.min_width, image.layout.flex = least, f"1 0 {least}"
                image.layout.max_width, image.layout.margin = f"{width}px", "0"
                image.layout.align_self = "flex-start"
        self._row.children = self.images[: len(pieces)]
        text = html.escape(caption or picture._caption)
        self.caption.value = f'<div style="line-height: 1.4">{text}</div>'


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
        self._view, self.problem = PictureView(), widgets.HTML()
        wrapping = widgets.Layout(flex_flow="row wrap")
        top = widgets.HBox([*editors, widgets.VBox(others)], layout=wrapping)
        super().__init__([top, self.problem, self._view])
        self.add_class(EXPLORER_CLASS)
        self._show()  # unguarded, so that a function which never works fails its cell
        for control in [*others, *(field for editor in editors for field in editor.fields)]:
            control.observe(self._on_change, "value")

    def __repr__(self) -> str:
        return "<An explorer: run this cell in Jupyter to use it>"

    def _show(self) -> None:
        controls = self.controls.items()
        values = {n: c.read() if isinstance(c, PlaneEditor) else c.value for n, c in controls}
        self.picture = self._draw(**values)
        self._view.show(self.picture)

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
