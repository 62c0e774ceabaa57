"""What lessons need besides figures. `%load_ext opbook` adds the `%%cpp` cell magic."""

from opbook.course.aids import show_source, time_each
from opbook.course.checks import check
from opbook.course.exercises import show_exercise
from opbook.toolchain.torch_load import torch_build_folder

__all__ = ["check", "show_exercise", "show_source", "time_each", "torch_build_folder"]
