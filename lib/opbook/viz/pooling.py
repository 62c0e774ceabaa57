"""Figures of directional pooling: its regions, where outputs come from, and where gradients go."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from torch import Tensor

from opbook.ops import DIRECTIONS
from opbook.viz.panels import Cell, Panel, draw, span
from opbook.viz.picture import Picture
from opbook.viz.scene import Scene


def _name(cell: Cell) -> str:
    return f"y[{cell[0]}, {cell[1]}]"


def input_panel(scene: Scene, cell: Cell | None) -> Panel:
    """x, with the region that `cell` covers."""
    if cell is None:
        return Panel("x", scene.x, scale=span(scene.x))
    return Panel("x", scene.x, region=scene.region(cell), frame=cell, scale=span(scene.x))


def output_panel(scene: Scene, cell: Cell | None, done: int | None = None) -> Panel:
    """y with an arrow into each cell from its source, after `done` cells of the sweep or all."""
    hidden = [] if done is None else scene.order[done:]
    if done is not None:  # part of the way through, the frame marks the cell that was just done
        cell = scene.order[done - 1] if done else None
    read = list(filter(None, scene.neighbours(cell))) if done and cell else []
    arrows = [link for link in scene.links() if link[1] not in hidden]
    scale = span(scene.x, scene.y)
    return Panel("y", scene.y, "value", read, arrows, cell, hidden=hidden, scale=scale)


def gradient_panels(scene: Scene, cell: Cell | None) -> list[Panel]:
    """The gradients of x and the guide, with arrows along which the gradient travels."""
    grad_x, grad_guide = scene.gradients(cell)
    arrows = [(reader, source) for source, reader in scene.links(cell)]
    return [
        Panel("gradient of x", grad_x, "gradient", arrows=arrows, frame=cell),
        Panel("gradient of guide", grad_guide, "gradient", frame=cell),
    ]


def pooling_output(
    x: Tensor,
    guide: Tensor | None = None,
    direction: str = "top_left",
    mode: str = "max",
    cell: Cell | None = None,
) -> Picture:
    """Draw the inputs and the output, with the region of one output `cell` if given."""
    scene = Scene.of(x, guide, direction, mode)
    panels = [input_panel(scene, cell), output_panel(scene, cell)]
    if guide is not None:
        panels.insert(1, Panel("guide", scene.guide))
    caption = f"{direction}, {mode} mode. Arrows show where each output came from."
    if cell:
        caption += f"\nOrange marks the region that {_name(cell)} covers."
    return draw(panels, f"Input and output of pooling: {' '.join(caption.split())}", caption)


def gradient_maps(
    x: Tensor,
    guide: Tensor | None = None,
    direction: str = "top_left",
    mode: str = "max",
    cell: Cell | None = None,
) -> Picture:
    """Draw the gradients of x and the guide, for the loss `y.sum()` or for one output `cell`."""
    scene = Scene.of(x, guide, direction, mode)
    panels = [input_panel(scene, cell), output_panel(scene, cell), *gradient_panels(scene, cell)]
    caption = (
        f"{direction}, {mode} mode, loss = {_name(cell) if cell else 'y.sum()'}. "
        "Values follow the arrows in y, and gradients run back against them."
    )
    alt = f"Gradient maps: {caption}"
    return draw(panels[:3] if guide is None else panels, alt, caption)


def all_directions(
    x: Tensor,
    guide: Tensor | None = None,
    show: Literal["region", "output", "gradient"] = "output",
) -> Picture:
    """Draw max pooling in each of the 12 directions: the centre's region, y, or x's gradient."""
    captions = {
        "region": "The framed cell reads neighbours 1 and 2, they read theirs, and so on.",
        "output": "y in each direction. Arrows show where each output came from.",
        "gradient": "The gradient of x for the loss y.sum(). Arrows show the way it travelled.",
    }
    if show not in captions:
        raise ValueError(f"show must be one of {', '.join(captions)}, but got {show!r}")
    panels = []
    for direction in DIRECTIONS:
        scene = Scene.of(x, guide, direction, "max")
        if show == "region":
            panel = _region_panel(scene)
        else:
            panel = (
                output_panel(scene, None) if show == "output" else gradient_panels(scene, None)[0]
            )
        panels.append(replace(panel, title=direction))
    scale = span(*(panel.values for panel in panels))
    if show == "output":  # outputs crowd the top of the range, so spend the colours there
        middle = min(panel.values.nanmedian().item() for panel in panels)
        scale = (max(scale[0], 2 * middle - scale[1]), scale[1])
    panels = [replace(panel, scale=scale) for panel in panels]
    caption = f"{captions[show]}\nRows are numbered downwards, and columns to the right."
    return draw(panels, f"All 12 directions. {captions[show]}", caption)


def _region_panel(scene: Scene) -> Panel:
    centre = (scene.x.shape[0] // 2, scene.x.shape[1] // 2)
    region = scene.region(centre)
    mask = scene.x.new_zeros(scene.x.shape)
    for cell in region:
        mask[cell] = 1
    labels = {cell: text for cell, text in zip(scene.neighbours(centre), "12", strict=True) if cell}
    arrows = [(cell, centre) for cell in labels]
    return Panel("", mask, "shape", region, arrows, frame=centre, labels=labels)


def sweep_steps(
    x: Tensor,
    guide: Tensor | None = None,
    direction: str = "top_left",
    mode: str = "max",
    *,
    steps: Sequence[int],
) -> Picture:
    """Draw y part of the way through the sweep, once for each number of finished cells."""
    scene = Scene.of(x, guide, direction, mode)
    if not all(1 <= step <= len(scene.order) for step in steps):
        raise ValueError(f"steps must lie in 1..{len(scene.order)}, but got {list(steps)}")
    panels = [replace(output_panel(scene, None, step), title=f"step {step}") for step in steps]
    caption = f"{direction}: the framed cell reads the orange ones. Arrows come from winners."
    return draw(panels, f"The sweep at steps {', '.join(map(str, steps))}. {caption}", caption)
