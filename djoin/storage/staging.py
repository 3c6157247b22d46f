"""Staging: writing a file under a temporary name, to be renamed once it is complete."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from djoin.errors import InputError
from djoin.locations import has_exclusive_create, is_local, is_object_store, reporting

_COPY_PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class StagingArea:
    """The temporary files of one write.

    They lie in the destination's own folder, so that a rename doesn't cross disks. Their names
    start with an underscore, so that no reader takes them for data.
    """

    fs: Any
    folder: str
    write_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def path(self, label: int | str) -> str:
        """Return the path of the staged file with this label, such as a bucket's number."""
        return f"{self.folder}/_djoin-{self.write_id}-{label}.staged"

    def rename(self, source: str, final: str) -> None:
        """Give a file another path, where it is whole by the time that it has left the first."""
        if is_local(self.fs):
            os.replace(source, final)  # If that fails, fsspec's ``mv`` copies over the other file.
        elif is_object_store(self.fs) or type(self.fs).mv is AbstractFileSystem.mv:
            # Here ``mv`` would copy and delete too, but would take brackets in a name for a glob.
            self.fs.cp_file(source, final)
            if has_exclusive_create(self.fs):
                self._wait_for_copy(source, final)
            self.fs.rm_file(source)
        else:
            self.fs.mv(source, final)

    def _wait_for_copy(self, source: str, final: str) -> None:
        """Wait for a copy that was only started. On Azure it is empty until it has finished."""
        start = time.monotonic()
        self.fs.invalidate_cache()
        while self.fs.size(final) != self.fs.size(source):
            if (waited := time.monotonic() - start) > _COPY_PATIENCE_SECONDS:
                raise TimeoutError(f"the store didn't finish copying {source}")
            time.sleep(min(1, 0.01 + waited / 4))
            self.fs.invalidate_cache()

    def sync(self) -> None:
        """On a disk, make the folder's names as they now are outlast a loss of power."""
        if not is_local(self.fs) or os.name != "posix":
            return
        with reporting("write to", self.folder):
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # As on some network disks.
                    raise
            finally:
                os.close(descriptor)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """Open a new file. A failure to write it, such as a full disk, raises ``InputError``."""
        try:
            with self.fs.open(path, "wb") as file:
                yield file
                # The data must reach the disk before the rename that commits it can.
                if is_local(self.fs):
                    file.flush()
                    os.fsync(file.fileno())
        except InputError:
            raise  # A missing input is also an OSError, but the destination isn't to blame.
        except (OSError, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"Can't write to {self.folder}: {error}. What was there is unchanged."
            ) from error
