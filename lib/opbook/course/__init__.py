"""What lessons need besides figures. `%load_ext opbook` adds the `%%cpp` cell magic."""

from opbook.course.aids import show_source, time_each

__all__ = ["show_source", "time_each"]
