"""Read a dataset that ``djoin.write`` made: exactly the manifest's files, a partition a bucket."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from djoin.errors import InputError, MissingFileError
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.sort.ranges import sort_batch
from djoin.locations import is_local, printable, reporting
from djoin.messages import Message, Phrase, Python, Shell
from djoin.plan.estimates import ValueStats
from djoin.plan.layout import Layout
from djoin.plan.partitioners import CustomPartitioner, Partitioner
from djoin.plan.pruning import Ranges
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.storage.dataset.manifest import (
    DATA_FILE,
    MANIFEST_NAME,
    PART_KEY,
    FileEntry,
    Manifest,
    marker_name,
    read_manifest,
)
from djoin.storage.files import FILE_ENDINGS, File, files_at, in_parallel
from djoin.storage.parquet.footers import footer_of
from djoin.storage.parquet.row_groups import RowGroups
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.pruning import Part, Prunable, parts_of, pruned, value_ranges
from djoin.storage.source import Source, dtype_of, empty_batch, require_columns, runs_within
from djoin.storage.walk import is_hidden


@dataclass(frozen=True)
class _Bucket(Prunable):
    """A fragment that is made of all of one bucket's files, unless the source has been cut.

    Each append adds a file. In a sorted dataset each file is sorted by itself, so a bucket of
    several is sorted again when it is read.
    """

    files: Sequence[Prunable]
    sort_keys: Sequence[tuple[Field, Dtype]]  # Empty if the dataset isn't sorted.

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        if len(self.files) < 2 or not self.sort_keys:
            return Batch.concat(
                [file.read(fields, dtypes) for file in self.files] or [empty_batch(dtypes)]
            )
        keys, key_dtypes = zip(*self.sort_keys, strict=True)
        whole = Batch.concat(
            [file.read([*keys, *fields], [*key_dtypes, *dtypes]) for file in self.files]
        )
        return Batch(sort_batch(whole, list(map(str, keys))).columns[len(keys) :], len(whole))

    def parts(self) -> list[Part]:
        return parts_of(self.files)

    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        return value_ranges(self.files, field, dtype)

    def keeping(self, flags: Array) -> _Bucket:
        return _Bucket(pruned(self.files, flags), self.sort_keys)


class BucketedSource(Source):
    """A dataset that has a key. It has one fragment for each bucket, and knows its layout."""

    def __init__(
        self, files: Sequence[File], manifest: Manifest, columns: Sequence[Any] | None
    ) -> None:
        assert manifest.partitioner is not None
        self._parquet = ParquetSource(files)
        fields = {name: field for field, name in self._parquet.names.items()}
        require_columns(manifest.keys, list(fields), files[0].path)
        self._keys, self._sorted = tuple(fields[name] for name in manifest.keys), manifest.sorted
        self._has_custom_partitioner = manifest.partitioner["kind"] == "custom"
        meta, self.num_rows = self._parquet.meta, self._parquet.num_rows
        sort_keys = [(key, dtype_of(meta, key)) for key in self._keys] if manifest.sorted else []
        buckets: list[list[RowGroups]] = [[] for _ in range(manifest.partitioner["n"])]
        for entry, fragment in zip(manifest.files, self._parquet.fragments, strict=True):
            buckets[entry.bucket].append(fragment)
        self._files = [file for bucket in buckets for file in bucket]
        self._contents = buckets  # What each fragment reads.
        require_columns(columns or (), list(meta.columns), files[0].path)
        super().__init__(
            meta if columns is None else meta[list(columns)],
            [_Bucket(bucket, sort_keys) for bucket in buckets],
        )
        if partitioner := manifest.known_partitioner():
            self.layout = Layout(self._keys, partitioner, self._sorted)

    def nbytes(self, fields: Sequence[Field]) -> int:
        return self._parquet.nbytes(fields)

    def fragment_sizes(self) -> Sequence[float]:
        return [sum(map(self._parquet.bytes_in, parts)) for parts in self._contents]

    def cut(self, resources: Resources) -> Source:
        pieces = [x for whole in self._files for x in self._parquet.pieces(whole, resources)]
        runs = runs_within(list(map(self._parquet.bytes_in, pieces)), resources.read_bytes)
        contents = [pieces[run.start : run.stop] for run in runs]
        return self._replace(
            [_Bucket(parts, ()) for parts in contents],
            _contents=contents,
            layout=None,
            _has_custom_partitioner=False,
        )

    def value_stats(self, field: Field) -> ValueStats:
        return self._parquet.value_stats(field)

    def for_partitioner(
        self, partitioner: Partitioner, keys: Sequence[Field], in_place: bool
    ) -> Source:
        """Take a custom partitioner for the one that wrote the files, if its keys and count fit.

        That is safe because the join's tasks check the rows against it.
        """
        fits = isinstance(partitioner, CustomPartitioner) and partitioner.n == len(self.fragments)
        if not (self._has_custom_partitioner and fits and tuple(keys) == self._keys):
            return self
        return self._replace(layout=Layout(self._keys, partitioner, self._sorted))


def open_dataset(fs: Any, folder: str, manifest: Manifest, columns: Sequence[Any] | None) -> Source:
    """Check a dataset's files against its manifest, and return them as a source."""
    files = verified_files(fs, folder, manifest)
    return (
        BucketedSource(files, manifest, columns)
        if manifest.partitioner
        else ParquetSource(files, columns)
    )


def names_in(fs: Any, folder: str) -> set[str]:
    """Return the path of every file below the folder, relative to it."""
    fs.invalidate_cache()
    with reporting("list", folder):
        if is_local(fs) and fs.isdir(folder):
            fs.ls(folder)  # It raises where ``find`` would call an unreadable folder empty.
        # An object store may mark the folder with an empty object of the same name.
        return {path.removeprefix(f"{folder}/") for path in fs.find(folder) if path != folder}


def is_leftover(name: str, names: Collection[str], manifest: Manifest | None) -> bool:
    """Return whether a name is a data file of a write that never committed or was replaced.

    ``names`` are all of the folder's files. With no manifest, every data file of a write that has a
    marker is a leftover.
    """
    match = DATA_FILE.fullmatch(name)
    listed = manifest is not None and any(entry.name == name for entry in manifest.files)
    return match is not None and marker_name(match["write_id"]) in names and not listed


def require_no_foreign_parquet(
    folder: str, names: Collection[str], manifest: Manifest | None
) -> None:
    """Raise if the folder has a Parquet file that is neither listed, hidden nor a leftover."""
    for name in sorted(set(names) - {entry.name for entry in (manifest.files if manifest else ())}):
        if name.lower().endswith(FILE_ENDINGS["parquet"]) and not (
            is_hidden(name) or is_leftover(name, names, None)
        ):
            raise InputError(
                Message(
                    f"{printable(folder)}/{name} isn't part of a dataset that djoin wrote in that "
                    "folder.",
                    "choose another folder",
                    Phrase("move it away ({} adds rows)", Python("djoin.write(..., append=True)")),
                    Phrase("move it away ({} adds rows)", Shell("djoin write --append")),
                )
            )


def verified_files(fs: Any, folder: str, manifest: Manifest) -> list[File]:
    """Return the manifest's files in its order. Raise if one is missing, changed or foreign."""
    names = names_in(fs, folder)
    for entry in manifest.files:
        if entry.name not in names:
            raise MissingFileError(
                f"{printable(folder)}/{entry.name} is in {MANIFEST_NAME} but is missing. "
                "Restore it, or write the dataset again."
            )
    require_no_foreign_parquet(folder, names, manifest)
    files = files_at(fs, [f"{folder}/{entry.name}" for entry in manifest.files])
    in_parallel(lambda pair: _verify_file(*pair), list(zip(files, manifest.files, strict=True)))
    return files


def _verify_file(file: File, entry: FileEntry) -> None:
    """Raise unless the file has the size, the rows and the name that it was written with."""
    if file.size != entry.size:
        found = f"has {file.size:,} bytes, not {entry.size:,}"
    else:
        metadata = footer_of(file).metadata
        written_as = (metadata.metadata or {}).get(PART_KEY, b"").decode(errors="replace")
        if (written_as, metadata.num_rows) == (entry.name, entry.rows):
            return
        found = f"was written as {written_as or 'another file'}"
    raise InputError(
        f"{file.path} isn't the file that {MANIFEST_NAME} lists: it {found}. Restore it, or "
        "write the dataset again."
    )


def without_leftovers(files: Sequence[File]) -> list[File]:
    """Drop the leftovers among files that a glob or a parent folder found inside datasets."""
    kept: list[File] = []
    for folder, group in groupby(files, lambda file: file.location.rpartition("/")[0]):
        named = {file: file.location.rpartition("/")[2] for file in group}
        if any(map(DATA_FILE.fullmatch, named.values())):
            fs = next(iter(named)).fs
            names, manifest = names_in(fs, folder), read_manifest(fs, folder)
            named = {f: name for f, name in named.items() if not is_leftover(name, names, manifest)}
        kept += named
    return kept
