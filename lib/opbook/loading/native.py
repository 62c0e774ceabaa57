"""Libraries that run as they are, without the simulator."""

import ctypes
import re
import signal
import threading
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from opbook._output import call_allowance, capped
from opbook.loading.arguments import Call

INTERRUPTIBLE = Path(__file__).parent / "interruptible.cpp"
_THREADING_SYMBOL = re.compile(rb"pthread_create|_M_start_thread|_parallel_for|GOMP_|__kmpc_")


class Native:
    """A library that is simply called, as one for a GPU is."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self._entries: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Native, (self.library._name,)

    def run(self, entry: str, call: Call) -> str:
        if not (function := self._entries.get(entry)):
            function = self.library[entry]
            function.restype = ctypes.c_char_p
            self._entries[entry] = function
        message = self._call(function, call)
        return message.decode(errors="replace") if message else ""

    def _call(self, function: Any, call: Call) -> bytes | None:
        message: bytes | None = function(call.packed())
        return message


class Fast(Native):
    """Optimized C++ that was linked with `INTERRUPTIBLE`."""

    def __init__(self, path: str, may_print: bool) -> None:
        super().__init__(path)
        self._may_print = may_print
        self._has_threads = _THREADING_SYMBOL.search(Path(path).read_bytes()) is not None
        self._last_ended: dict[str, object] = {}
        self._interruptibly = self.library.opbook_run_interruptibly
        self._interruptibly.restype = ctypes.c_bool

    def __reduce__(self) -> tuple[Any, ...]:
        return Fast, (self.library._name, self._may_print)

    def run(self, entry: str, call: Call) -> str:
        with capped(call_allowance()) if self._may_print else nullcontext():
            return super().run(entry, call)

    def _call(self, function: Any, call: Call) -> bytes | None:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return super()._call(function, call)  # no KeyboardInterrupt can come here
        if self._has_threads:
            # Another thread has to start a pool of its own, which would spoil a timing.
            if self._last_ended.get(function.__name__) == (outline := call.outline()):
                return super()._call(function, call)
            result = self._call_aside(function, call)
            self._last_ended[function.__name__] = outline
            return result
        message = ctypes.c_char_p()
        if self._interruptibly(function, call.packed(), ctypes.byref(message)):
            raise KeyboardInterrupt
        return message.value

    def _call_aside(self, function: Any, call: Call) -> bytes | None:
        """Its threads may use the call's stack, so it cannot be left. It gets its own thread."""
        result: Future[bytes | None] = Future()

        def run() -> None:  # holds `call`, and so its tensors, for as long as it runs
            torch.get_num_threads()  # which gives a new thread torch's setting
            result.set_result(function(call.packed()))

        threading.Thread(target=run, daemon=True).start()
        try:
            return result.result()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                "Fast code that starts threads cannot be stopped, and runs on in the background. "
                "If it never ends, restart Python."
            )
            raise
