"""Times functions side by side, for the lessons and for the benchmark."""

import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch


def _on_cpu(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def _on_gpu(function: Callable[[], object], queued_bytes: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Work that is already queued hides Python's time, and this work also empties the GPU's cache.
    torch.empty(queued_bytes, dtype=torch.uint8, device="cuda").zero_()
    start.record()
    function()
    end.record()
    end.synchronize()
    milliseconds: float = start.elapsed_time(end)
    return milliseconds / 1000


def median_times(
    functions: Mapping[str, Callable[[], object]],
    device: torch.device,
    rounds: int,
    queued_bytes: int = 2**31,
) -> dict[str, float]:
    """Return each function's median seconds.

    Every round runs them all in a new order, so that a busy moment, a warm cache or the state of
    the allocator favours none of them.
    """
    clock = partial(_on_gpu, queued_bytes=queued_bytes) if device.type == "cuda" else _on_cpu
    order, shuffler = list(functions), random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in order}
    for _ in range(1 + rounds):
        shuffler.shuffle(order)
        for name in order:
            times[name].append(clock(functions[name]))
    return {name: statistics.median(after_warm_up) for name, (_, *after_warm_up) in times.items()}
