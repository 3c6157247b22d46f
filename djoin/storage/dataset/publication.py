"""The last steps of a write: mark the folder, rename the staged files, commit, and tidy up.

Listing a folder isn't one step, so another program could miss the marker and yet see a part of the
change. The marker therefore stands for a *pause* before the first file comes, and after the last
has gone. A listing that is shorter than the pause sees either no change or the marker.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from djoin.errors import InputError
from djoin.locations import has_exclusive_create, is_local, reporting
from djoin.storage.dataset import commit_log
from djoin.storage.dataset.commit import CLAIM_ENDING, replace_manifest, require_honoured_condition
from djoin.storage.dataset.leases import revoke_dead
from djoin.storage.dataset.manifest import Manifest
from djoin.storage.dataset.names import marker_name, write_id_of
from djoin.storage.dataset.reader import Contents, from_one_version
from djoin.storage.dataset.staging import BucketStager, StagedFile
from djoin.storage.dataset.tidying import delete, delete_expired, tidy_up
from djoin.storage.paths.remote import in_parallel
from djoin.storage.staging import StagingArea

# A pause is three times as long as this writer's own listing took, within these bounds in seconds.
_PAUSE_TO_ADD, _PAUSE_TO_REPLACE, _LONGEST_PAUSE = 0.01, 0.1, 10
_MARKER_TEXT = (
    b"djoin is changing this dataset, so read it again in a moment. If this file stays, the writer "
    b"was killed. djoin still reads the dataset, and its next write or compact tidies up: at once "
    b"on the writer's machine, and after an hour on another.\n"
)


class Publication:
    """One write's way from staged files to a commit. ``is_alone`` is ``djoin.single-writer``."""

    def __init__(self, stager: BucketStager, is_alone: bool) -> None:
        self._stager, self._fs, self._folder = stager, stager.fs, stager.folder
        self._is_alone, self._pause = is_alone, 0.0
        self._is_in_doubt = self._is_tidy = False
        self._replaced: frozenset[str] | None = None  # By the commit that was last tried.

    @property
    def has_begun(self) -> bool:
        """Whether a commit has been tried."""
        return self._replaced is not None

    def run(
        self,
        plan: Callable[[Contents], tuple[Contents, Manifest, Sequence[StagedFile]]],
        base: Contents,
        is_idle: bool,
    ) -> None:
        """Commit the manifest that ``plan`` makes of the current one, with the files that it adds.

        A write that ``is_idle`` changes no rows, and commits only in order to tidy up.
        """
        self._replaced, self._is_tidy = None, False  # A lazy write may run again.
        ended = {x for x in map(write_id_of, base.temporary) if x}
        if ended:
            ended -= revoke_dead(self._fs, self._folder, self._stager.write_id)
        renamed: set[str] = set()
        expires = False
        while True:
            current, manifest, staged = from_one_version(self._fs, self._folder, plan)
            if (before := current.manifest) is manifest:
                break
            expires = before is not None and not before.kept.keys() <= manifest.kept.keys()
            if is_idle and not (ended or expires or staged or manifest.replaced):
                return
            if not self.has_begun:
                self._mark(current, removes=bool(manifest.replaced or ended))
            self._replaced = before.listed - manifest.listed if before else frozenset()
            self._rename([file for file in staged if file.path not in renamed])
            renamed.update(file.path for file in staged)
            if self._try_commit(current, manifest):
                break
        self._stager.sync()
        if self.has_begun:  # Otherwise an earlier run of this task committed.
            self._finish(manifest, ended, expires)

    def end(self) -> None:
        """Give up the lease, and clear away this write's leftovers. This never raises."""
        with suppress(InputError):
            delete(self._stager, [self._stager.lease])  # Tasks that still run remove their files.
            if not (self._is_in_doubt or self._is_tidy):
                tidy_up(self._stager, set(), self._replaced, self._pause)

    def _mark(self, current: Contents, removes: bool) -> None:
        """Create the marker, and wait until listings that began without it have ended."""
        if not self._is_alone:
            require_honoured_condition(self._stager, is_first=current.manifest is None)
        with self._stager.create(f"{self._folder}/{marker_name(self._stager.write_id)}") as file:
            file.write(_MARKER_TEXT)
        self._stager.sync()
        if current.manifest is None:
            with suppress(InputError):  # One may have no right to read the folder above.
                StagingArea(self._fs, os.path.dirname(self._folder)).sync()
            return
        least = _PAUSE_TO_REPLACE if removes else _PAUSE_TO_ADD
        self._pause = min(max(least, 3 * current.listing_seconds), _LONGEST_PAUSE)
        time.sleep(self._pause)

    def _rename(self, staged: Sequence[StagedFile]) -> None:
        def rename(file: StagedFile) -> None:
            final = f"{self._folder}/{file.entry.name}"
            with reporting("write to", self._folder), suppress(FileNotFoundError):
                return self._stager.rename(file.path, final)
            self._fs.invalidate_cache()
            if not self._fs.exists(final):  # Unless an earlier attempt at the commit renamed it.
                raise self._stager.out_of_reach()

        in_parallel(rename, staged)
        self._stager.sync()

    def _try_commit(self, current: Contents, manifest: Manifest) -> bool:
        if not self._stager.has_lease():
            raise self._stager.out_of_reach()
        # A request that fails may still take effect later.
        self._is_in_doubt, new = not is_local(self._fs), manifest.to_json()
        try:
            is_done = replace_manifest(self._stager, current.stored, new, self._is_alone)
        except InputError as error:
            if not (is_done := self._has_landed()):
                if not self._is_in_doubt:
                    raise
                raise InputError(
                    f"{str(error).rstrip('.')}. The store may have carried out this commit, or may "
                    "yet, so look at the dataset before you add the same rows again."
                ) from None
        self._is_in_doubt = False
        if is_done:
            with suppress(InputError):
                delete(self._stager, (x for x in current.unlisted if x.endswith(CLAIM_ENDING)))
        return is_done

    def _has_landed(self) -> bool:
        with suppress(InputError):
            found = Contents.of(self._fs, self._folder).manifest
            return found is not None and self._stager.write_id in found.writes
        return False

    def _finish(self, manifest: Manifest, ended: set[str], expires: bool) -> None:
        """Do what follows a commit. Whatever fails here is left to a later write."""
        if has_exclusive_create(self._fs):
            with suppress(InputError), reporting("write to", self._folder):
                commit_log.checkpoint(self._fs, self._folder, manifest.to_json())
        with suppress(InputError):
            tidy_up(self._stager, ended, self._replaced, self._pause)
            self._is_tidy = True
            if expires or ended:
                delete_expired(self._stager)
