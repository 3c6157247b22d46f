"""Write a dataset so that a reader sees all of the old one or all of the new.

Files are staged, then renamed, and then the manifest is replaced, which is the commit. Only
after that is anything deleted, so the destination may be one of the inputs.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dask
import pyarrow as pa

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase
from djoin.storage.dataset.manifest import NAME, PART, SCRATCH, Manifest, marker_name, read_manifest
from djoin.storage.dataset.reader import names_in, require_no_foreign_parquet, verified_files
from djoin.storage.dataset.staging import Staged, Stager, table_of
from djoin.storage.files import Path, in_parallel, is_hidden, locate
from djoin.storage.parquet.footers import footer_of

_OVERWRITE, _APPEND = Option("overwrite", True), Option("append", True)


class Destination:
    """A folder that is checked to be free, or to hold a dataset that may be changed."""

    def __init__(self, path: Path, storage_options: Any, overwrite: bool, append: bool) -> None:
        if overwrite and append:
            raise InputError(Message(Phrase("Pass {} or {}, not both.", _OVERWRITE, _APPEND)))
        self.fs, self.folder = locate(path, storage_options)
        if self.fs.isfile(self.folder):
            raise InputError(
                f"{self.folder} is a file, but a dataset is a folder. Choose another name."
            )
        self._before = read_manifest(self.fs, self.folder)
        self._names = names_in(self.fs, self.folder)
        others = [name for name in self._names if not (is_hidden(name) or self._is_pending(name))]
        if (self._before or others) and not (overwrite or append):
            raise InputError(
                Message(
                    f"{self.folder} already exists.",
                    Phrase("pass {} to replace its dataset", _OVERWRITE),
                    Phrase("pass {} to add to it", _APPEND),
                )
            )
        require_no_foreign_parquet(self.folder, self._names, self._before)
        self.appends_to = self._before if append else None

    def write(self, frame: Any, layout: Manifest) -> None:
        """Each of the frame's partitions is a bucket. ``layout`` has no files yet."""
        stager = Stager(self.fs, self.folder, uuid.uuid4().hex[:12])
        schema = self._schema_to_keep(frame)
        self.fs.makedirs(self.folder, exist_ok=True)
        try:
            self._mark(stager, [stager.write])
            staged = _stage(stager, frame, schema)
            if not staged and not self.appends_to:  # One file, to carry the columns.
                staged = [stager.save(table_of(frame._meta), 0, None)]
            if staged:
                types = [str(staged[0].schema.field(key).type) for key in layout.keys]
                kept = self.appends_to.files if self.appends_to else ()
                self._commit(
                    stager,
                    staged,
                    replace(layout, types=types, files=[*kept, *(s.entry for s in staged)]),
                )
        finally:
            # What stays is ignored, and the next write removes it.
            with suppress(OSError, InputError):
                self._sweep(stager.write)

    def _schema_to_keep(self, frame: Any) -> pa.Schema | None:
        if self.appends_to is None:
            return None
        schema = footer_of(verified_files(self.fs, self.folder, self.appends_to)[0]).schema
        if odd := set(schema.names) ^ set(table_of(frame._meta).column_names):
            raise InputError(
                f"Only one of {self.folder} and the rows to append has the column {min(odd)!r}."
            )
        return schema

    def _is_pending(self, name: str) -> bool:
        own = PART.fullmatch(name)
        return own is not None and marker_name(own["write"]) in self._names

    def _mark(self, stager: Stager, writes: Sequence[str]) -> None:
        for write in writes:
            with stager.created(f"{self.folder}/{marker_name(write)}"):
                pass

    def _commit(self, stager: Stager, staged: Sequence[Staged], manifest: Manifest) -> None:
        with stager.created(stager.path("manifest")) as file:
            file.write(manifest.to_json())
        self.fs.invalidate_cache()
        if not self.appends_to:
            self._mark(
                stager,
                sorted(_writes_among([e.name for e in self._before.files] if self._before else [])),
            )
        in_parallel(
            lambda s: self.fs.mv(stager.path(s.entry.bucket), f"{self.folder}/{s.entry.name}"),
            staged,
        )
        if read_manifest(self.fs, self.folder) != self._before:
            raise InputError(f"Another write changed {self.folder} during this one. Write again.")
        self.fs.mv(stager.path("manifest"), f"{self.folder}/{NAME}")

    def _sweep(self, own: str) -> None:
        """Delete unlisted files of this write and, once it has committed, of those before it."""
        manifest = read_manifest(self.fs, self.folder)
        listed = {entry.name for entry in manifest.files} if manifest else set()
        writes = {own} | (_writes_among(self._names) if own in _writes_among(listed) else set())
        doomed = [n for n in names_in(self.fs, self.folder) - listed if _writes_among([n]) & writes]
        for name in sorted(doomed, key=lambda name: name.endswith(".pending")):  # Markers last.
            self.fs.rm_file(f"{self.folder}/{name}")


def _writes_among(names: Any) -> set[str]:
    return {
        own["write"] for name in names if (own := PART.fullmatch(name) or SCRATCH.fullmatch(name))
    }


def _stage(stager: Stager, frame: Any, schema: pa.Schema | None) -> list[Staged]:
    tasks = [
        dask.delayed(stager.stage)(part, i, schema) for i, part in enumerate(frame.to_delayed())
    ]
    staged = [found for found in dask.compute(*tasks) if found]
    if not staged:
        return []
    # Object columns get their types from their values, and other readers need one schema.
    try:
        shared = pa.unify_schemas([s.schema for s in staged], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"Partitions disagree on a column's type: {error}. Give it one."
        ) from error
    again = [
        s if s.schema == shared else dask.delayed(stager.restage)(s.entry.bucket, shared)
        for s in staged
    ]
    return (
        staged
        if all(isinstance(s, Staged) for s in again)
        else list(dask.compute(*again, traverse=False))
    )
