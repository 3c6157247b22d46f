"""The cache of compiled kernels on disk, which stays right across releases and between workers.

Numba's own cache has three faults, which this one mends while keeping Numba's folders and format:

- It looks for changes only in a kernel's own file, though the constants and functions of other
  modules are compiled in. Here a change to any module of ``djoin.kernels`` counts.
- It numbers a kernel's files through an index that has no lock, so two processes can give one
  number to two signatures, and one then runs the other's code. Here there is no index.
- It fails the kernel's call if a file can't be written, or is damaged.
"""

import hashlib
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def _module_hashes(folder: Traversable) -> Iterator[str]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            yield hashlib.sha256(entry.read_bytes()).hexdigest()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _module_hashes(entry)


# Taken at import, so that a process that outlives an upgrade doesn't save old code as the new.
_BUILD = _digest(
    *_module_hashes(resources.files(__package__)),
    *(package.__version__ for package in (numba, llvmlite, np)),
)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """One kernel's cache. Creating it raises ``RuntimeError`` if no folder is writable."""

    def __init__(self, func: Callable[..., Any]) -> None:
        super().__init__(func)
        build = _digest(_BUILD, self._impl.locator.get_source_stamp())
        self._cache_file = _Entries(Path(self.cache_path), self._impl.filename_base, build)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # The kernel is compiled, and runs just as well unsaved.
            super().save_overload(signature, compiled)


class _Entries:
    """A kernel's files: one for each of Numba's keys, which tell signatures and CPUs apart."""

    def __init__(self, folder: Path, kernel: str, build: str) -> None:
        self.folder, self.kernel, self.build = folder, kernel, build

    def load(self, key: Any) -> Any:
        """Return what was saved under the key, or None if it is missing or damaged."""
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(data) if hashlib.sha256(data).digest() == checksum else None

    def save(self, key: Any, compiled: Any) -> None:
        """Write the key's file in one step, after removing the files of other builds."""
        for path in self._files():
            if self.build not in path.name:
                with suppress(OSError):  # In a shared folder it may be another user's.
                    path.unlink()
        data, path = serialize.dumps(compiled), self._path(key)
        staged = path.with_suffix(f".{uuid.uuid4().hex[:16]}.tmp")
        try:
            staged.write_bytes(hashlib.sha256(data).digest() + data)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return list(self.folder.glob(f"{self.kernel}.*"))

    def _path(self, key: Any) -> Path:
        # These settings change the machine code, but Numba's key leaves them out.
        entry = _digest(key, numba.config.BOUNDSCHECK, int(numba.config.OPT))
        return self.folder / f"{self.kernel}.{self.build}.{entry}.nbc"
