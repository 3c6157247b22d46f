"""Time one engine in a process of its own, and watch that process's memory."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.engines import CORES

ENOUGH_SECONDS = 9  # Of warm runs, after which an engine repeats no more.


@dataclass(frozen=True)
class Measurement:
    answer: Any
    cold: float
    seconds: float  # The median of the warm runs.
    peak_bytes: int  # Resident, summed over the engine's processes.


def measure(setting: Callable[[], Any], run: Callable[[], Any], repeats: int) -> Measurement:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        future, peak = pool.submit(_timed, setting, run, repeats), 0
        while not future.done():
            peak = max(peak, _resident_bytes())
            time.sleep(0.2)
        answer, (cold, *warm) = future.result()
    return Measurement(answer, cold, statistics.median(warm), peak)


def _timed(
    setting: Callable[[], Any], run: Callable[[], Any], repeats: int
) -> tuple[Any, list[float]]:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    times = []
    with setting():
        for _ in range(1 + repeats):
            start = time.perf_counter()
            answer = run()
            times.append(time.perf_counter() - start)
            if sum(times[1:]) > ENOUGH_SECONDS:
                break
    return answer, times


def _resident_bytes() -> int:
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_info().rss
    return total
