"""The one exception that building raises."""


class BuildError(RuntimeError):
    """A build failed. The text is the compiler's message, or says which tool to install."""

    __module__ = "opbook"

    def _render_traceback_(self) -> list[str]:
        # IPython's hook. The fault is in the C++, so the Python frames would only bury it.
        return [f"BuildError: {self}"]
