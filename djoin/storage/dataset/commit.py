"""The commit: replace a dataset's manifest, but only if it is still the one that was read.

On S3 that is a conditional put. A disk has no such step, so there it is made of an exclusive create
and a rename. Any other store gets a check and then a rename, which two writers can both pass.
"""

import hashlib
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from djoin.locations import is_local, is_s3, reporting
from djoin.storage.dataset.manifest import MANIFEST_NAME, TEMPORARY_FILE, stored_manifest
from djoin.storage.staging import StagingArea

CLAIM_ENDING = ".claim"
_PATIENCE_SECONDS, _POLL_SECONDS = 1.0, 0.002
_LOST_TO_ANOTHER = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


def replace_manifest(area: StagingArea, seen: bytes | None, new: bytes) -> bool:
    """Replace the manifest that has the ``seen`` bytes, or create it for None.

    Return False if another writer got in the way. The caller then reads the manifest again, and
    may find that its own is there after all, if a request was answered late and so was sent twice.
    """
    with reporting("write to", area.folder):
        if is_s3(area.fs):
            return _put_if_unchanged(area, seen, new)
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
                for claim in Path(area.folder).glob(f"{claims}-*{CLAIM_ENDING}"):
                    claim.unlink(missing_ok=True)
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
    try:
        fs.pipe_file(path, new, chunksize=2**31, **condition)  # In one request.
    except OSError as error:
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        if code in _LOST_TO_ANOTHER or isinstance(error, FileExistsError):
            return False
        if code != "NotImplemented":
            raise
        fs.pipe_file(path, new)  # Some stores speak S3, but have no conditional put.
    return True
