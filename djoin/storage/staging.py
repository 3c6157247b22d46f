"""Staging: writing a file under a temporary name, to be renamed once it is complete."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from djoin.errors import InputError
from djoin.locations import is_local, is_object_store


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

    def rename(self, staged: str, final: str) -> None:
        """Give a staged file its final path."""
        if is_object_store(self.fs) or type(self.fs).mv is AbstractFileSystem.mv:
            # Here ``mv`` would copy and delete too, but would take brackets in a name for a glob.
            self.fs.cp_file(staged, final)
            self.fs.rm_file(staged)
        else:
            self.fs.mv(staged, final)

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
