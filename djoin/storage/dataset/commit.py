"""The commit: replace a dataset's manifest, but only if it is still the one that was read.

| Store | Its atomic step |
|---|---|
| S3 | A conditional put |
| GCS and Azure | An exclusive create, of the next entry of a ``commit_log`` |
| A disk | An exclusive create, of a claim, and then a rename |
| ``memory://`` | A lock, since one process has all of its writers |

Any other store gets a check and then a rename, which two writers can both pass. So the user must
say that there is only one.
"""

import hashlib
import os
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from djoin.errors import InputError
from djoin.locations import (
    has_exclusive_create,
    is_in_memory,
    is_local,
    is_object_store,
    is_s3,
    printable,
    reporting,
)
from djoin.messages import Message, Phrase, Setting
from djoin.storage.dataset import commit_log
from djoin.storage.dataset.manifest import stored_manifest
from djoin.storage.dataset.names import MANIFEST_NAME, TEMPORARY_FILE
from djoin.storage.staging import StagingArea

CLAIM_ENDING = ".claim"
_PATIENCE_SECONDS, _POLL_SECONDS = 1.0, 0.002
_LOST_TO_ANOTHER = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_IN_MEMORY = threading.Lock()


def require_atomic_step(fs: Any, folder: str) -> None:
    """Raise if this kind of store can't keep two writers from both committing."""
    if not (is_local(fs) or is_s3(fs) or has_exclusive_create(fs) or is_in_memory(fs)):
        raise _unsafe(folder)


def require_honoured_condition(area: StagingArea, is_first: bool) -> None:
    """Raise if a store makes a put that it should refuse, as some that speak S3's protocol do."""
    fs, path = area.fs, area.path("probe")
    if not (is_s3(fs) or has_exclusive_create(fs)):
        return
    condition = {"IfNoneMatch": "*"} if is_first else {"IfMatch": f'"{"0" * 32}"'}
    with reporting("write to", area.folder):
        fs.pipe_file(path, b"")
        with suppress(NotImplementedError):
            if not _put(fs, path, b"", **condition if is_s3(fs) else {"mode": "create"}):
                fs.rm_file(path)
                return
    raise _unsafe(area.folder)


def _unsafe(folder: str) -> InputError:
    cause = (
        f"The store of {printable(folder)} has no conditional put or exclusive create, so of two "
        "writes at the same time, one could be lost."
    )
    remedy = Phrase("set {} to True if its writes never overlap", Setting("single-writer"))
    return InputError(Message(cause, remedy))


def replace_manifest(area: StagingArea, seen: bytes | None, new: bytes, is_alone: bool) -> bool:
    """Replace the manifest that has the ``seen`` bytes, or create it for None.

    Return False if another writer got in the way. The caller then reads the manifest again, and
    may find that its own is there after all, if a request was answered late and so was sent twice.
    ``is_alone`` is the user's word that there is no other writer.
    """
    fs, path = area.fs, f"{area.folder}/{MANIFEST_NAME}"
    with reporting("write to", area.folder):
        if has_exclusive_create(fs):
            is_new = _put(fs, commit_log.entry_path(area.folder, new), new, mode="create")
            return is_new and stored_manifest(fs, area.folder) == new
        if is_s3(fs):
            try:
                return _put_if_unchanged(area, seen, new)
            except NotImplementedError:
                if not is_alone:
                    raise
        if not (is_object_store(fs) or is_in_memory(fs)):
            return _rename_if_unchanged(area, seen, new)
        with _IN_MEMORY:
            return stored_manifest(fs, area.folder) == seen and _put(fs, path, new)


def _rename_if_unchanged(area: StagingArea, seen: bytes | None, new: bytes) -> bool:
    staged = area.path(f"manifest{os.urandom(4).hex()}")
    claims = f"_djoin-{hashlib.sha256(seen or b'').hexdigest()[:16]}"
    try:
        with area.create(staged) as file:
            file.write(new)
        if is_local(area.fs) and not _claim(area, seen, Path(staged), claims):
            return False
        if stored_manifest(area.fs, area.folder) != seen:
            return False
        area.rename(staged, f"{area.folder}/{MANIFEST_NAME}")
    except FileNotFoundError:  # A rival has taken this writer for dead.
        return False
    finally:
        with suppress(FileNotFoundError):
            area.fs.rm_file(staged)
        if is_local(area.fs) and stored_manifest(area.fs, area.folder) != seen:
            for name in os.listdir(area.folder):
                if name.startswith(claims) and name.endswith(CLAIM_ENDING):
                    Path(area.folder, name).unlink(missing_ok=True)
    return True


def _claim(area: StagingArea, seen: bytes | None, staged: Path, prefix: str) -> bool:
    """Try to become the only writer that can rename its staged manifest over the one seen.

    Writers take numbered turns, each by creating a *claim* file that names its staged manifest. One
    that finds a turn taken waits a moment for that commit, and then takes the next turn and deletes
    the earlier turns' staged manifests. So a rival that was only slow fails to rename its own. If
    it hadn't yet written the name, it finds the later claim. Claims go once the manifest changes.
    """

    def claim(turn: int) -> Path:
        return staged.with_name(f"{prefix}-{turn}{CLAIM_ENDING}")

    for turn in count():
        with suppress(FileExistsError), claim(turn).open("x") as file:
            file.write(staged.name)
            break
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and not claim(turn + 1).exists():
            if stored_manifest(area.fs, area.folder) != seen:
                return False
            time.sleep(_POLL_SECONDS)
    for earlier in range(turn):
        if TEMPORARY_FILE.fullmatch(name := claim(earlier).read_text()):
            staged.with_name(name).unlink(missing_ok=True)
    return not claim(turn + 1).exists()


def _put_if_unchanged(area: StagingArea, seen: bytes | None, new: bytes) -> bool:
    fs, path = area.fs, f"{area.folder}/{MANIFEST_NAME}"
    condition = {"IfNoneMatch": "*"}
    if seen is not None:
        # The tag comes first, so that it is never newer than the bytes that are compared.
        condition = {"IfMatch": fs.info(path, refresh=True)["ETag"]}
    if stored_manifest(fs, area.folder) != seen:
        return False
    return _put(fs, path, new, chunksize=2**31, **condition)  # In one request.


def _put(fs: Any, path: str, data: bytes, **options: Any) -> bool:
    """Write a file in one step. Return False if a condition among the options didn't hold."""
    try:
        fs.pipe_file(path, data, **options)
    except OSError as error:
        response = getattr(error.__cause__, "response", None)
        code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
        if code in _LOST_TO_ANOTHER or isinstance(error, FileExistsError):
            return False
        if code == "NotImplemented":
            raise NotImplementedError(str(error)) from error
        raise
    return True
