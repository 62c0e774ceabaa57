"""Shows that a build is under way, and leaves nothing behind that a test or grader would see."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opbook._notebook import running_kernel

_TICK_SECONDS = 0.5

Show = Callable[[str], None]


def _notebook_line() -> Show | None:
    if not (ipython := running_kernel()):
        return None
    # An empty output that is filled and emptied by updates: nbval compares no update, and
    # nothing goes to stderr, which nbgrader counts as a failure.
    handle = ipython.display.display({}, raw=True, display_id=True)
    return lambda text: handle.update({"text/plain": text} if text else {}, raw=True)


def _terminal_line() -> Show:
    stream = sys.stderr
    announced = False

    def show(text: str) -> None:
        nonlocal announced
        if stream.isatty():
            print(f"\r\x1b[K{text}", end="", file=stream, flush=True)
        elif text and not announced:  # a log gets one line, not one a tick
            print(text.partition("...")[0] + "...", file=stream, flush=True)
            announced = True

    return show


@contextmanager
def building(name: str) -> Iterator[None]:
    """Count the seconds on one line until the block ends."""
    show = _notebook_line() or _terminal_line()
    started = time.monotonic()
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(_TICK_SECONDS):
            show(f"Building {name}... {time.monotonic() - started:.0f} s")
        show("")

    # The copied context tells Jupyter which cell the thread's output belongs to.
    ticker = threading.Thread(target=contextvars.copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()
