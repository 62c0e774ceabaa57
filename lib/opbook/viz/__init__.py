"""Figures and explorers for the lessons. A figure shows itself as a cell's last expression."""

from opbook.viz.charts import curves, images
from opbook.viz.controls import explore
from opbook.viz.examples import companion_grid, guide_example
from opbook.viz.explorer import explore_pooling
from opbook.viz.faults import fault
from opbook.viz.panels import grids
from opbook.viz.picture import Picture
from opbook.viz.pooling import all_directions, gradient_maps, pooling_output, sweep_steps
from opbook.viz.replaying import explore_replay, replay
from opbook.viz.requests import banks, coalescing
from opbook.viz.threads import barrier_steps, explore_barriers, owners
from opbook.viz.timelines import timeline

__all__ = [
    "Picture",
    "all_directions",
    "banks",
    "barrier_steps",
    "coalescing",
    "companion_grid",
    "curves",
    "explore",
    "explore_barriers",
    "explore_pooling",
    "explore_replay",
    "fault",
    "gradient_maps",
    "grids",
    "guide_example",
    "images",
    "owners",
    "pooling_output",
    "replay",
    "sweep_steps",
    "timeline",
]
