"""Show how far a run has come: in a notebook's cell, or through any other display."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Progress = Callable[[], tuple[int, int]]  # Returns how many tasks are done, and how many planned.
_POLL_SECONDS = 0.2
_STOP_TIMEOUT_SECONDS = 1
_BAR_DELAY_SECONDS = 1


@contextmanager
def polling(progress: Progress, show: Callable[[int, int], object]) -> Iterator[None]:
    """Pass the progress to ``show`` several times a second, from a thread, during the block."""
    stop = threading.Event()

    def poll() -> None:
        with suppress(Exception):  # The main thread will report a lost scheduler.
            while not stop.wait(_POLL_SECONDS):
                show(*progress())

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_STOP_TIMEOUT_SECONDS)


@contextmanager
def shown_in_notebook(progress: Progress) -> Iterator[None]:
    """In a notebook, show a bar from the block's first second to its end. Elsewhere do nothing."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        yield
        return
    blank, start = {"text/html": "", "text/plain": ""}, time.monotonic()
    display = ipython.display.display(blank, raw=True, display_id=True)

    def show(done: int, planned: int) -> None:
        if planned and time.monotonic() - start > _BAR_DELAY_SECONDS:
            text = f"{done:,} of {planned:,} tasks"
            bar = f'<progress value="{done}" max="{planned}"></progress> {text}'
            display.update({"text/html": bar, "text/plain": text}, raw=True)

    try:
        with polling(progress, show):
            yield
    finally:
        display.update(blank, raw=True)
