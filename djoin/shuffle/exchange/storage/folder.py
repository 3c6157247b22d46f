"""The folder of one run of a storage exchange, and the lease that says that the run is alive.

The lease is a file that holds the time, and the run's keeper rewrites it every minute. A folder
whose lease has run out has lost its keeper, so the next run in the same directory removes it.
"""

import errno
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from djoin.errors import DJoinError, InputError, LimitError
from djoin.locations import is_object_store, locate, printable, reporting
from djoin.messages import Message, Phrase, Setting

RENEWAL_SECONDS = 60
LEASE_SECONDS = 3600  # Far longer than a pause, or than clocks differ by.

_NAME = re.compile(r"djoin-exchange-(?P<created>\d+)-[0-9a-f]{32}")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    """A run's folder, by its path or URL. Each process reaches it with its own credentials."""

    url: str

    @staticmethod
    def new(directory: str) -> "Folder":
        """Name a folder that no other run has."""
        return Folder(f"{directory}/djoin-exchange-{int(time.time())}-{uuid.uuid4().hex}")

    @contextmanager
    def opened(self, action: str) -> Iterator[tuple[Any, str]]:
        """Yield the file system and the location on it. A failure in the block names the folder."""
        fs, path = locate(self.url, None)
        with reporting(action, self.url):
            try:
                yield fs, path
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise LimitError(
                    Message(
                        f"Can't {action} {printable(self.url)}: {error.strerror}.",
                        "free some space there",
                        Phrase("point {} at a larger store", Setting("exchange-directory")),
                    )
                ) from error

    def create(self) -> None:
        with self.opened("write to") as (fs, path):
            if not is_object_store(fs):  # There it would create the bucket.
                fs.makedirs(path, exist_ok=True)
        try:
            self.renew()
        except DJoinError:
            with suppress(DJoinError):
                self.remove()
            raise

    def renew(self) -> None:
        with self.opened("write to") as (fs, path):
            fs.pipe_file(f"{path}/lease", b"%d" % time.time())

    def is_leased(self) -> bool:
        with self.opened("read") as (fs, path), suppress(FileNotFoundError):
            return bool(fs.info(f"{path}/lease"))
        return False

    def remove(self) -> None:
        """Remove the folder, the lease first. A writer that finds no lease does this again."""
        with self.opened("remove") as (fs, path):
            with suppress(FileNotFoundError):
                fs.rm_file(f"{path}/lease")
            while fs.exists(path):
                try:
                    fs.rm(path, recursive=True)
                    return
                except OSError as error:  # Such a writer may be at work there too.
                    if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                        raise

    def gone(self) -> InputError:
        """Return the error for a task that doesn't find its run's lease."""
        return InputError(
            Message(
                f"A worker can't see {printable(self.url)}, or it was removed while in use.",
                Phrase(
                    "point {} at a place that the scheduler and all workers share",
                    Setting("exchange-directory"),
                ),
            )
        )


class Lease:
    """A keeper's hold on a folder, which a thread renews until ``end``."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._ended, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self._keep, name="djoin-lease", daemon=True).start()

    def create_folder(self) -> None:
        with self._lock:
            if not self._ended.is_set():
                self.folder.create()

    def end(self) -> None:
        """Remove the folder. A failure is only logged, since a later run will try again."""
        with self._lock, _logged():
            if not self._ended.is_set():
                self._ended.set()
                self.folder.remove()

    def _keep(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with self._lock, _logged():
                if not self._ended.is_set():
                    self.folder.renew()


def remove_abandoned(directory: str) -> None:
    """Remove the folders in a directory whose leases have run out. A failure is only logged."""
    with _logged(), Folder(directory).opened("list") as (fs, path), suppress(FileNotFoundError):
        for entry in fs.ls(path, detail=False):
            if name := _NAME.fullmatch(entry.rstrip("/").rpartition("/")[2]):
                with _logged():
                    folder = Folder(f"{directory}/{name[0]}")
                    if _has_run_out(folder, int(name["created"])):
                        folder.remove()


def _has_run_out(folder: Folder, created: int) -> bool:
    oldest = time.time() - LEASE_SECONDS
    if created > oldest:
        return False
    with folder.opened("read") as (fs, path), suppress(FileNotFoundError):
        renewed = fs.cat_file(f"{path}/lease")
        if renewed.isdigit():
            return int(renewed) < oldest
        # It is empty while it is rewritten, and stays so if its keeper is killed just then.
        return bool(fs.modified(f"{path}/lease").timestamp() < oldest)
    return True


@contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except DJoinError as error:
        _logger.warning("%s", error)
