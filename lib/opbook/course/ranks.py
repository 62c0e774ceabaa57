"""Runs a function in several real processes, from a notebook or a test."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from opbook.verification.isolation import pickle_by_value


def on_ranks(ranks: int, function: Callable[[int], Any], seconds: float = 300) -> list[Any]:
    """Call `function(rank)` in new processes that form a gloo group, and return their results.

    The function may come from a notebook's cell: it is sent with all that it refers to. The ranks
    talk over loopback. If one fails, or time runs out, all are ended.
    """
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
    }
    with tempfile.TemporaryDirectory() as name:
        folder, workers = Path(name), []
        (folder / "function").write_bytes(pickle_by_value(function))
        try:
            for rank in range(ranks):
                code = f"from {__name__} import _work; _work({name!r}, {rank}, {ranks}, {seconds})"
                workers.append(subprocess.Popen([sys.executable, "-c", code], env=environment))
            _wait(workers, folder, seconds)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        results = [folder / f"result{rank}" for rank in range(ranks)]
        return [pickle.loads(file.read_bytes()) if file.exists() else None for file in results]


def _wait(workers: list["subprocess.Popen[bytes]"], folder: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (statuses := [worker.poll() for worker in workers]) != [0] * len(workers):
        # The earliest error is the cause, and the others are ranks that lost their partner.
        errors = sorted(folder.glob("error*"), key=lambda file: file.stat().st_mtime_ns)
        for rank, status in enumerate(statuses):
            if status:
                ending = f"Rank {rank} ended with status {status}."
                raise RuntimeError(errors[0].read_text() if errors and status > 0 else ending)
        if time.monotonic() > deadline:
            raise TimeoutError(f"The ranks did not finish in {seconds:g} s.")
        time.sleep(0.02)


def _work(name: str, rank: int, ranks: int, seconds: float) -> None:
    folder = Path(name)
    try:
        torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
        place, timeout = f"file://{folder}/store", timedelta(seconds=seconds)
        dist.init_process_group("gloo", place, timeout, world_size=ranks, rank=rank)
        dist.barrier()  # or a quick rank could leave while another is still connecting to it
        result = pickle.loads((folder / "function").read_bytes())(rank)
        (folder / f"result{rank}").write_bytes(pickle_by_value(result))
    except Exception:
        (folder / f"error{rank}").write_text(f"Rank {rank} raised:\n{traceback.format_exc()}")
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)  # an orderly exit would wait for a group that may be broken
