"""pyinn's one module."""

from opbook.nn import Conv2dDepthwise

__all__ = ["Conv2dDepthwise"]
