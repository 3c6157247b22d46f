"""The end of a write: take what no longer counts out of the folder, and then the markers.

A replaced file moves to a hidden folder, where frames that were opened earlier still find it. The
manifest says which files are kept there.
"""

import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from djoin.locations import is_local, reporting
from djoin.storage.dataset.leases import with_leases
from djoin.storage.dataset.names import KEPT_FOLDER, kept_name, marker_names, write_id_of
from djoin.storage.dataset.reader import Contents, names_in
from djoin.storage.paths.remote import in_parallel
from djoin.storage.staging import StagingArea


def tidy_up(
    area: StagingArea, ended: set[str], replaced: Collection[str] | None, pause: float
) -> None:
    """Clear away the leftovers of this write, and of others that can no longer commit.

    ``replaced`` names the files that this write replaced, or is None if that isn't known. The
    markers stay for ``pause`` seconds after the last file has gone, and for good if one can't.
    """
    contents = Contents.of(area.fs, area.folder)
    writes = {area.write_id, *(ended - with_leases(contents.temporary))}
    if staged := [x for x in contents.temporary if x.endswith(".staged") and _by(writes, x)]:
        delete(area, staged)
        contents = Contents.of(area.fs, area.folder)  # No rename can change it now.
    markers = {x for x in contents.temporary if x.endswith((".parquet", ".pending"))}
    finished = markers & {name for write in writes for name in marker_names(write)}
    old = contents.unlisted.intersection(contents.manifest.replaced if contents.manifest else ())
    uncommitted = [
        name
        for name in contents.unlisted - old - contents.temporary
        if _by({area.write_id}, name) or (_by(writes, name) and contents.is_leftover(name))
    ]
    if not (finished or uncommitted):
        return
    if replaced is not None and markers > finished and len(writes) == 1:
        old = old.intersection(replaced)  # The others are being moved by their own writer.
    area.sync()  # The manifest must reach the disk before the files that it replaced are gone.
    kept = old.intersection(contents.manifest.kept if contents.manifest else ())
    _move_aside(area, kept)
    delete(area, [*(old - kept), *uncommitted])
    if old or uncommitted:
        area.sync()
    time.sleep(pause)
    delete(area, finished)


def _by(writes: set[str], name: str) -> bool:
    return write_id_of(name) in writes


def _move_aside(area: StagingArea, names: Collection[str]) -> None:
    def move(name: str) -> None:
        with suppress(FileNotFoundError):
            area.rename(f"{area.folder}/{name}", f"{area.folder}/{kept_name(name)}")

    if not names:
        return
    with reporting("write to", area.folder):
        area.fs.makedirs(f"{area.folder}/{KEPT_FOLDER}", exist_ok=True)
        if is_local(area.fs):  # Whoever may change the dataset must be able to use this folder.
            with suppress(PermissionError):
                shutil.copymode(area.folder, f"{area.folder}/{KEPT_FOLDER}")
        in_parallel(move, list(names))


def delete_expired(area: StagingArea) -> None:
    """Delete the replaced files that the manifest no longer keeps."""
    # The listing comes first, so that the manifest is at least as new as any file in it.
    found = {f"{KEPT_FOLDER}/{x}" for x in names_in(area.fs, f"{area.folder}/{KEPT_FOLDER}")}
    if manifest := Contents.of(area.fs, area.folder).manifest:
        expired = found.difference(map(kept_name, manifest.kept))
        delete(area, (name for name in expired if name.endswith(".replaced")))


def delete(area: StagingArea, names: Iterable[str]) -> None:
    """Delete those of these files below the folder that still exist."""

    def delete_one(name: str) -> None:
        with suppress(FileNotFoundError):
            area.fs.rm_file(f"{area.folder}/{name}")

    with reporting("write to", area.folder):
        in_parallel(delete_one, list(names))
