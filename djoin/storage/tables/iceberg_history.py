"""What djoin's earlier writes did to an Iceberg table, as far as a later write must know.

A snapshot's summary has the id of its write under ``djoin.write``. Snapshots expire, so two kinds
of table property keep more:

- ``djoin.writes`` has the number of djoin's commits, and the ends of the latest ones' ids.
- ``djoin.batch.NAME`` lists a batch's deliveries. A rollback leaves properties as they are, so the
  last delivery needn't be the one that the table has.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pyiceberg.table.snapshots import ancestors_of

from djoin.storage.tables.transaction import BatchRecord

WRITE, _WRITES, _BATCH = "djoin.write", "djoin.writes", "djoin.batch."
_KEPT_IDS, _KEPT_DIGITS = 100, 12


def write_of(snapshot: Any) -> str | None:
    """Return the id of the write that made a snapshot, or None if it wasn't djoin's."""
    found: str | None = snapshot.summary[WRITE] if snapshot.summary else None
    return found


def has_landed(write_id: str, since: Any, now: Any) -> bool | None:
    """Return whether a write was committed between two versions, or None if nothing can tell."""
    (before, _), (count, latest) = _writes(since), _writes(now)
    seen = {*map(write_of, now.snapshots)} - {None, *map(write_of, since.snapshots)}
    if write_id in seen or write_id[-_KEPT_DIGITS:] in latest:
        return True
    return False if 0 <= count - before <= max(len(latest), len(seen)) else None


def with_write(metadata: Any, write_id: str) -> dict[str, str]:
    """Return the property that records one more write."""
    count, latest = _writes(metadata)
    return {_WRITES: " ".join([str(count + 1), write_id[-_KEPT_DIGITS:], *latest[: _KEPT_IDS - 1]])}


def _writes(metadata: Any) -> tuple[int, list[str]]:
    count, *latest = metadata.properties.get(_WRITES, "0").split()
    return int(count), latest


class _Delivery(NamedTuple):
    """One write of a batch. An overwrite counts as one with no files."""

    write_id: str
    files: int
    age: tuple[int, ...]  # Its snapshot's ``_age``. Release 0.2.0 recorded none.


def _age(snapshot: Any) -> tuple[int, ...]:
    """Return what orders snapshots from old to new. Format version 1 has no sequence numbers."""
    return snapshot.sequence_number or 0, snapshot.timestamp_ms


class BatchHistory:
    """The batches in one version of a table, whose data files have these ``paths``."""

    def __init__(self, metadata: Any, paths: Collection[str]) -> None:
        self._ages = {write_of(x): _age(x) for x in metadata.snapshots}
        self._oldest = min(map(_age, metadata.snapshots), default=())
        self._ancestors = list(ancestors_of(metadata.current_snapshot(), metadata))
        self._with_files = {path.removesuffix(".parquet")[-36:] for path in paths}
        self._deliveries = {
            key.removeprefix(_BATCH): [self._parsed(*x.split()) for x in value.split(",")]
            for key, value in metadata.properties.items()
            if key.startswith(_BATCH)
        }

    def _parsed(self, write_id: str, files: str, *age: str) -> _Delivery:
        return _Delivery(write_id, int(files), self._ages.get(write_id, tuple(map(int, age))))

    def current(self) -> Mapping[str, BatchRecord]:
        """Return each batch's latest delivery that wasn't rolled back, if that had any files."""
        found, ancestors = {}, set(map(write_of, self._ancestors))
        # One that is older than all known ancestors is taken for an ancestor that has expired.
        horizon = _age(self._ancestors[-1]) if self._ancestors else ()
        for name, deliveries in self._deliveries.items():
            standing = [x for x in deliveries if x.write_id in self._with_files] or [
                x for x in deliveries if x.write_id in ancestors or x.age < horizon
            ]
            if standing and standing[-1].files:
                found[name] = BatchRecord(*standing[-1][:2])
        return found

    def after(self, snapshot: Any, files: Mapping[str, int]) -> dict[str, str]:
        """Return the properties once a snapshot has delivered so many files for some batches.

        A property that is no longer needed is empty.
        """
        properties = {}
        for name in self._deliveries.keys() | files.keys():
            kept = self._reachable(self._deliveries.get(name, []))
            if name in files:
                kept.append(_Delivery(str(write_of(snapshot)), files[name], _age(snapshot)))
            texts = (" ".join(map(str, (x.write_id, x.files, *x.age))) for x in kept)
            properties[_BATCH + name] = ",".join(texts) if any(x.files for x in kept) else ""
        return properties

    def _reachable(self, deliveries: Sequence[_Delivery]) -> list[_Delivery]:
        """Leave out the deliveries that were replaced before the table's oldest snapshot."""
        first = max((i for i, x in enumerate(deliveries) if x.age <= self._oldest), default=0)
        return [x for i, x in enumerate(deliveries) if i >= first or x.write_id in self._with_files]
