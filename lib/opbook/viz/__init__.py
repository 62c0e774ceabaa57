"""Figures and explorers for the lessons. A figure shows itself as a cell's last expression."""

from opbook.viz.charts import curves, images
from opbook.viz.controls import explore
from opbook.viz.examples import companion_grid, guide_example
from opbook.viz.explorer import explore_pooling
from opbook.viz.panels import grids
from opbook.viz.picture import Picture
from opbook.viz.pooling import all_directions, gradient_maps, pooling_output, sweep_steps

__all__ = [
    "Picture",
    "all_directions",
    "companion_grid",
    "curves",
    "explore",
    "explore_pooling",
    "gradient_maps",
    "grids",
    "guide_example",
    "images",
    "pooling_output",
    "sweep_steps",
]
