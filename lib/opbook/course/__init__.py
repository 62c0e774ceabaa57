"""What lessons need besides figures. `%load_ext opbook` adds the `%%cpp` and `%%cuda` magics."""

from opbook._timing import median_times
from opbook.course.aids import (
    expect_fault,
    gradients_of,
    profiled,
    show_source,
    time_each,
    time_on_gpu,
    traced,
)
from opbook.course.checks import check
from opbook.course.exercises import show_exercise
from opbook.course.progress import show_progress
from opbook.course.ranks import on_ranks
from opbook.toolchain.torch_load import torch_build_folder

__all__ = [
    "check",
    "expect_fault",
    "gradients_of",
    "median_times",
    "on_ranks",
    "profiled",
    "show_exercise",
    "show_progress",
    "show_source",
    "time_each",
    "time_on_gpu",
    "torch_build_folder",
    "traced",
]
