"""Checks many answers, each in its own process, and keeps their verdicts until all are done."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from opbook.sim import log, models, toolkit
from opbook.toolchain.cache import cache_root
from opbook.verification.answers.verdicts import Judgment, Verdict
from opbook.verification.sizes import Sizes

_WORKER = "opbook.verification.answers.worker"
_PACKAGES = str(Path(__file__).parents[3])
_NATIVE = (".cu", ".cuh", ".cpp", ".h", ".hpp")


@dataclass(frozen=True)
class Task:
    problem: Path
    answer: Path
    sizes: Sizes
    rtol: float | None
    atol: float | None
    timeout: float
    gpu: str

    def as_json(self) -> str:
        return json.dumps(asdict(self), default=lambda path: str(path.absolute()))

    def journal(self) -> Path:
        """Return where its verdict waits for a run that was interrupted. An edit changes that."""
        digest = hashlib.sha256(self.as_json().encode())
        beside = sorted(file for file in self.answer.parent.iterdir() if file.suffix in _NATIVE)
        for file in (self.problem, self.answer, *filter(Path.is_file, beside)):
            digest.update(file.read_bytes())
        return cache_root() / "verdicts" / f"{digest.hexdigest()[:20]}.json"


def _read(file: Path) -> Judgment | None:
    try:
        fields = json.loads(file.read_text())
        return Judgment(**fields | {"verdict": Verdict(fields["verdict"])})
    except (OSError, ValueError, TypeError):
        return None


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)


class Batch:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._journals = tasks, [task.journal() for task in tasks]
        kept = enumerate(map(_read, self._journals))
        #: By each task's index. At first these are from a run that was interrupted.
        self.judgments = {index: judgment for index, judgment in kept if judgment}
        self._workers: set[subprocess.Popen[bytes]] = set()
        self._lock, self._is_over = threading.Lock(), False

    def run(self, jobs: int, on_judgment: Callable[[Task, Judgment], None]) -> None:
        waiting = [index for index in range(len(self._tasks)) if index not in self.judgments]
        with ThreadPoolExecutor(jobs) as pool:
            try:
                futures = {pool.submit(self._check, self._tasks[i]): i for i in waiting}
                for future in as_completed(futures):
                    index, judgment = futures[future], future.result()
                    self._journals[index].parent.mkdir(exist_ok=True)
                    self._journals[index].write_text(json.dumps(asdict(judgment)))
                    self.judgments[index] = judgment
                    on_judgment(self._tasks[index], judgment)
            finally:
                with self._lock:
                    self._is_over = True
                    for worker in self._workers:
                        _end(worker)
                pool.shutdown(cancel_futures=True)

    def forget(self) -> None:
        for journal in self._journals:
            journal.unlink(missing_ok=True)

    def _start(self, task: Task, folder: Path) -> subprocess.Popen[bytes]:
        (folder / "task.json").write_text(task.as_json())
        (folder / "findings").touch()
        settings = {log.VARIABLE: str(folder / "findings"), toolkit.FAST_VARIABLE: "0"}
        settings[models.VARIABLE] = task.gpu
        settings["PYTHONPATH"] = toolkit.prepended(Path(_PACKAGES), "PYTHONPATH")
        with self._lock:
            if self._is_over:
                raise KeyboardInterrupt
            # In a session of its own, it can be ended with all that it has started.
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", _WORKER, str(folder)],
                env={**os.environ, **settings, "TMPDIR": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._workers.add(worker)
        return worker

    def _check(self, task: Task) -> Judgment:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            worker, last_words = self._start(task, Path(temporary)), deque[bytes](maxlen=8)
            assert worker.stderr and worker.stdin
            lines = iter(partial(worker.stderr.readline, 300), b"")
            reader = threading.Thread(target=last_words.extend, args=[lines], daemon=True)
            reader.start()
            try:
                status = worker.wait(task.timeout)
                how = signal.Signals(-status).name if status < 0 else f"status {status}"
                reason = f"Its process ended with {how} before any verdict."
            except subprocess.TimeoutExpired:
                reason = f"It did not finish in {task.timeout:g} s. `--timeout` gives it longer."
            with self._lock:
                _end(worker)
                self._workers.remove(worker)
            worker.wait()
            worker.stdin.close()
            reader.join(1)
            details = [line.decode(errors="replace").rstrip() for line in [*last_words]]
            lost = Judgment(Verdict.NOT_CHECKED, reason, details)
            return _read(Path(temporary, "judgment.json")) or lost
