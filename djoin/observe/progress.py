"""Show how far a run has come: in a notebook's cell, or through any other display."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Progress = Callable[[], tuple[int, int]]  # Gives the tasks done, and planned.
_PAUSE, _QUIET_SECONDS = 0.2, 1


@contextmanager
def followed(progress: Progress, show: Callable[[int, int], object]) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        with suppress(Exception):  # A lost scheduler is the main thread's to report.
            while not stop.wait(_PAUSE):
                show(*progress())

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_QUIET_SECONDS)


@contextmanager
def shown_in_notebook(progress: Progress) -> Iterator[None]:
    """A bar that appears once the work has taken a second, and goes when it ends."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        yield
        return
    blank, start = {"text/html": "", "text/plain": ""}, time.monotonic()
    place = ipython.display.display(blank, raw=True, display_id=True)

    def show(done: int, planned: int) -> None:
        if planned and time.monotonic() - start > _QUIET_SECONDS:
            words = f"{done:,} of {planned:,} tasks"
            bar = f'<progress value="{done}" max="{planned}"></progress> {words}'
            place.update({"text/html": bar, "text/plain": words}, raw=True)

    try:
        with followed(progress, show):
            yield
    finally:
        place.update(blank, raw=True)
