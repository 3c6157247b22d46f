"""How a run stands: its name, whether it has ended, and what stopped it.

The dashboard has no login, and an error's message may quote data. So an error is known here only
by its type and by the place where it was raised.
"""

import asyncio
import concurrent.futures
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from djoin.observe.summary import Summary

Status = Literal["running", "finished", "failed", "cancelled"]

CLIENT_LEFT: tuple[Status, str] = "cancelled", "The client closed or was lost"
ABANDONED = "A compute was cancelled"
_CANCELLATIONS = (KeyboardInterrupt, asyncio.CancelledError, concurrent.futures.CancelledError)


@dataclass(frozen=True)
class RunState:
    """A run's name, its status, and the cause if it failed or was cancelled.

    A run that ``is_observed`` is one compute outside any ``track`` block.
    """

    name: str
    started: float = field(default_factory=time.time)
    status: Status = "running"
    error: str | None = None
    seconds: float | None = None  # How long it took, once it has ended.
    is_observed: bool = False

    @property
    def duration(self) -> float:
        """The seconds from its start to its end, or until now."""
        return time.time() - self.started if self.seconds is None else self.seconds

    def ended(self, status: Status, error: str | None) -> "RunState":
        return replace(self, status=status, error=error, seconds=time.time() - self.started)

    def with_tasks(self, summary: Summary) -> "RunState":
        """Return the state with what the tasks show, which the block itself may not have seen."""
        if failure := summary.failure:
            own = self.error not in (None, failure.error)
            error = f"{self.error}, after {failure}" if own else str(failure)
            return replace(
                self, status="failed" if self.status == "finished" else self.status, error=error
            )
        if summary.cancellation and self.status == "finished":
            return replace(self, status="cancelled", error=summary.cancellation)
        return self


def outcome_of(error: BaseException | None) -> tuple[Status, str | None]:
    """Return the status and the cause for a block that raised this, or None if it didn't raise."""
    if isinstance(error, SystemExit):  # A script often exits because of an error that it caught.
        error = (error.__context__ or error) if error.code else None
    if error is None:
        return "finished", None
    return "cancelled" if isinstance(error, _CANCELLATIONS) else "failed", type(error).__name__


def script_name() -> str:
    """Return the name of the script that this process runs, or ``interactive``."""
    path = Path(getattr(sys.modules["__main__"], "__file__", None) or "interactive")
    return path.parent.name if path.name == "__main__.py" else path.name
