"""Lay a frame out as its destination needs, and hand it to the writer."""

import math
from typing import Any

from dask.dataframe.api import new_collection

from djoin.compat.expr import Expr
from djoin.errors import InputError
from djoin.frame import equi_join as build
from djoin.frame.exec.validation import misplaced_row
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import read_as, with_key_case_matched
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.schema.keys import fields_named
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.planner import partition_count
from djoin.plan.spec import Field, Level
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.dataset.manifest import Manifest, describe_partitioner
from djoin.storage.dataset.reader import open_dataset
from djoin.storage.dataset.writer import Destination
from djoin.storage.source import Source, dtype_of


def write(
    data: Any, destination: Destination, on: Any, partitioner: Partitioner | None, sort: bool
) -> None:
    frame, before = as_expr(data, "The frame"), destination.appends_to
    if before is not None:
        stored = open_dataset(destination.fs, destination.folder, before, None)
        frame = with_key_case_matched(frame, list(stored.meta.columns))
        # A day's text file has the dataset's types.
        for label, dtype in stored.meta.dtypes.items():
            frame = read_as(frame, label, dtype)
        on = _stored_keys(before, frame._meta) or None if on is None else on
        partitioner = partitioner or before.known_partitioner()
        sort = sort or before.sorted
    if on is None:
        if partitioner or sort:
            raise InputError("partitioner= and sort= need a key. Pass on=.")
        destination.write(new_collection(frame), Manifest([], [], None, False, []))
        return
    frame = with_key_case_matched(frame, on)
    keys = fields_named(frame._meta, on, "The frame")
    partitioner = partitioner or _fitting(frame, keys)
    names = [str(frame._meta.index.names[k.position] if isinstance(k, Level) else k) for k in keys]
    layout = Manifest(names, [], describe_partitioner(partitioner), sort, [])
    if before is not None:
        _require_same_layout(destination.folder, before, layout, partitioner, stored)
    destination.write(build.partition(new_collection(frame), on, partitioner, sort), layout)


def _stored_keys(manifest: Manifest, meta: Any) -> list[Any]:
    """Parquet's names are text, whatever the frame's labels are."""
    labels = {str(label): label for label in meta.columns}
    return [labels.get(name, name) for name in manifest.keys]


def _fitting(frame: Expr, keys: tuple[Field, ...]) -> Partitioner:
    """A power of two, so that any two such datasets join with no shuffle."""
    for layout in layouts_of(frame):
        if layout.keys == keys and isinstance(layout.partitioner, HashPartitioner):
            return layout.partitioner
    count = partition_count(
        [InputStats(frame.npartitions, estimate_bytes(frame))], current_resources()
    )
    return HashPartitioner(2 ** math.ceil(math.log2(count)))


def _require_same_layout(
    folder: str, before: Manifest, layout: Manifest, partitioner: Partitioner, stored: Source
) -> None:
    known = before.known_partitioner()
    same = partitioner == known if known else layout.partitioner == before.partitioner
    if same and known is None:  # All that can tell one function from another is the rows.
        keys = fields_named(stored.meta, _stored_keys(before, stored.meta), folder)
        bucket = before.files[0].bucket
        batch = stored.fragments[bucket].read(keys, [dtype_of(stored.meta, key) for key in keys])
        same = misplaced_row(batch, partitioner, bucket, nulls_equal=False) is None
    if not same or (list(before.keys), before.sorted) != (layout.keys, layout.sorted):
        stored_as = before.partitioner or {"kind": "none", "n": None}
        raise InputError(
            f"An append keeps the layout of {folder}: keys {list(before.keys)}, partitioner "
            f"{stored_as['kind']} of {stored_as['n']}, sorted {before.sorted}. "
            "Leave out on=, partitioner= and sort=, but pass a custom partitioner again."
        )
