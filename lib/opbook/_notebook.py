"""Reaches Jupyter when it is there, without importing IPython or matplotlib elsewhere."""

import sys
from collections.abc import Callable
from typing import Any


def running_kernel() -> Any:
    """Return the IPython module if this is a Jupyter kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    return ipython if ipython and getattr(ipython.get_ipython(), "kernel", None) else None


def present_request() -> dict[str, Any]:
    """Return the message that asked for the running cell. Outside Jupyter it is empty."""
    ipython = running_kernel()
    return dict(ipython.get_ipython().get_parent()) if ipython else {}


def show_in_notebook(draw: Callable[[Any], object]) -> None:
    """Display what `draw` makes with `opbook.viz`."""
    if ipython := running_kernel():
        try:
            from opbook import viz
        except ImportError:  # the error's text says it all
            return
        ipython.display.display(draw(viz))
