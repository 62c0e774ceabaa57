"""The process that checks one answer. Its argument is a folder, with the task as JSON in it."""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import torch

from opbook.device import simulate_gpu
from opbook.toolchain import BuildError
from opbook.verification.answers.building import Answer
from opbook.verification.answers.examination import Examination
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.verdicts import NotChecked


def _end_with_parent() -> None:
    """It holds our standard input open, and if it is killed, nobody keeps the time limit."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main(folder: Path) -> None:
    task = json.loads((folder / "task.json").read_text())
    answer, problem = Answer(Path(task["answer"])), Path(task["problem"])
    torch.set_num_threads(1)  # other answers have the other cores
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(problem.parent))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    started = time.monotonic()
    try:
        simulate_gpu(task["gpu"])
        started = time.monotonic()
        examination = Examination(
            Problem(problem), answer, task["sizes"], task["rtol"], task["atol"]
        )
        judgment = examination.judgment()
    except (NotChecked, BuildError) as error:
        judgment = NotChecked(error).judgment()
    judgment.build_seconds = round(answer.build_seconds, 1)
    judgment.check_seconds = round(time.monotonic() - started - answer.build_seconds, 1)
    (folder / "judgment.json").write_text(json.dumps(asdict(judgment)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # the answer may have left threads behind
