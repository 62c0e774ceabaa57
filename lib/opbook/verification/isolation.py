"""Runs the candidate in another process, so that a crash or a hang is a result like any other."""

import faulthandler
import io
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import torch

from opbook import _output
from opbook.device import is_simulated
from opbook.sim.runtime import give_up_on_call
from opbook.verification.running import Mishap
from opbook.verification.stalls import where_stuck

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_START_SECONDS = 120
#: How long a worker whose time is up has to say where it is stuck.
_GRACE_SECONDS = 4
_RUNAWAY = re.compile(r"raised KernelFault: (runaway\b.*)", re.DOTALL)
_FRESH_WORKER = """
import sys
from multiprocessing.connection import Connection
connection = Connection(int(sys.argv[1]))
sys.path[:] = connection.recv()
from opbook.verification.isolation import serve_pickled
serve_pickled(connection)
"""


def can_fork() -> bool:
    """A fork needs nothing pickled and starts at once. But where there is a GPU, autograd has
    threads of its own and refuses to run in a fork, and macOS's libraries do not survive one."""
    return sys.platform == "linux" and (is_simulated() or not torch.accelerator.is_available())


def _tensor_from(memory: bytearray, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class _ResultPickler(pickle.Pickler):
    """Sends plain tensors as their bytes. torch's own way takes a millisecond for each."""

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is not torch.Tensor or not thing.numel() or thing.is_quantized:
            return NotImplemented
        memory = bytearray(thing.nbytes)
        _tensor_from(memory, thing.dtype, thing.shape).copy_(thing)
        return _tensor_from, (memory, thing.dtype, thing.shape)


def _answer(connection: Connection, run: Callable[[], object], seconds: float) -> None:
    """Send what `run` returns or, if it takes too long, where it is stuck."""
    started, thread, may_answer = time.monotonic(), threading.get_ident(), threading.Lock()

    def send(result: object) -> None:
        if may_answer.acquire(blocking=False):
            _ResultPickler(file := io.BytesIO(), protocol=5).dump(result)
            connection.send_bytes(file.getbuffer())

    def on_timeout() -> None:
        # Simulated code then raises with a line of its own. A short call is not the one to blame.
        if not give_up_on_call(min_seconds=min(seconds / 2, 1)):
            send(Mishap("hang", f"did not finish in {seconds:g} s{where_stuck(thread)}"))

    timer = threading.Timer(seconds, on_timeout)
    timer.daemon = True
    timer.start()
    result = run()
    timer.cancel()
    if isinstance(result, Mishap) and (fault := _RUNAWAY.search(result.text)):
        result = Mishap("hang", f"did not finish in {time.monotonic() - started:.1f} s: {fault[1]}")
    _output.flush()
    send(result)


def _serve(connection: Connection, candidate: Callable[[Any], object]) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _output.leave_to_parent()
    connection.send(None)
    while True:
        try:
            case, seconds = connection.recv()
        except EOFError:
            return
        # This ends an endless loop even if the caller has died.
        signal.alarm(int(seconds) + 2 * _GRACE_SECONDS)
        _answer(connection, partial(candidate, case), seconds)
        signal.alarm(0)


def serve_pickled(connection: Connection) -> None:
    """The life of a worker that is a new interpreter."""
    try:
        libraries, pickled = connection.recv()
        for library in filter(os.path.exists, libraries):
            torch.ops.load_library(library)
        candidate = pickle.loads(pickled)
    except Exception as error:
        connection.send(f"{type(error).__name__}: {error}")
    else:
        _serve(connection, candidate)


def pickle_by_value(anything: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> object:
            # Parts of torch are modules that cannot be imported, and cloudpickle would try to copy
            # them. `once_differentiable` refers to one.
            if isinstance(thing, ModuleType) and thing.__name__ not in sys.modules:
                parent, _, name = thing.__name__.rpartition(".")
                if getattr(sys.modules.get(parent), name, None) is thing:
                    return getattr, (sys.modules[parent], name)
            return super().reducer_override(thing)

    Pickler(file := io.BytesIO()).dump(anything)
    return file.getvalue()


class Isolated(Generic[_Job, _Result]):
    """Calls a function in a worker process, and starts another when that one is lost.

    What all its workers print is passed on, up to one allowance.
    """

    def __init__(
        self, candidate: Callable[[_Job], _Result | Mishap], seconds: float, on_gpu: bool = False
    ) -> None:
        self.seconds = seconds
        self._candidate, self._on_gpu = candidate, on_gpu
        self._worker: tuple[Connection, int, Callable[[], int]] | None = None
        self._allowance = _output.check_allowance()
        self._relay: _output.Relay

    def __call__(self, case: _Job) -> _Result | Mishap:
        connection = self._worker[0] if self._worker else self._start()
        try:
            connection.send((case, self.seconds))
            if not self._relay.run_until(connection, waited := self.seconds + _GRACE_SECONDS):
                self.close()
                return Mishap("hang", f"did not finish in {waited:g} s")
            runs: _Result | Mishap = pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            status = self.close()
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            return Mishap("crash", f"ended its process with {how}")
        # After a fault on the GPU, every later call in that process fails too.
        if isinstance(runs, Mishap) and (runs.kind == "hang" or self._on_gpu):
            self.close()
        return runs

    def close(self) -> int:
        """End the worker, and return its exit status."""
        if self._worker is None:
            return 0
        (connection, pid, wait), self._worker = self._worker, None
        os.kill(pid, signal.SIGKILL)
        connection.close()
        status = wait()
        self._relay.close()
        return status

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        sinks = [_output.sink_of(sys.stdout), _output.sink_of(sys.stderr)]
        self._relay = _output.Relay(self._allowance, sinks)
        try:
            with theirs:
                self._fork(ours, theirs) if can_fork() else self._spawn(ours, theirs)
        finally:
            if self._worker is None:
                self._relay.close()
        try:
            has_started = self._relay.run_until(ours, _START_SECONDS)
            problem = ours.recv() if has_started else "it did not start in time"
        except (EOFError, OSError):
            problem = "it ended while starting"
        if problem:
            raise RuntimeError(f"isolate=True could not load the candidate in a worker: {problem}")
        return ours

    def _fork(self, ours: Connection, theirs: Connection) -> None:
        _output.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, dealt with below
            pid = os.fork()
        if pid:
            self._worker = ours, pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            return
        try:
            ours.close()
            self._relay.redirect()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            # OpenMP's pool belongs to a thread, and this one's did not survive the fork. It would
            # wait for it forever. A new thread gets a new pool.
            thread = threading.Thread(target=_serve, args=(theirs, self._candidate))
            thread.start()
            thread.join()
        finally:
            os._exit(0)

    def _spawn(self, ours: Connection, theirs: Connection) -> None:
        try:
            pickled = pickle_by_value(self._candidate)
        except Exception as error:
            raise TypeError(
                f"isolate=True needs cloudpickle here, and a candidate that it can pickle: {error}"
            ) from error
        command = [sys.executable, "-c", _FRESH_WORKER, str(theirs.fileno())]
        stdout, stderr = self._relay.writers
        process = subprocess.Popen(
            command,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        self._worker = ours, process.pid, process.wait
        theirs.close()
        ours.send([str(Path(folder).absolute()) for folder in sys.path])
        ours.send((sorted(torch.ops.loaded_libraries), pickled))
