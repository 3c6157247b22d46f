"""Predicate transfer in a task: a summary of one table's keys, and the step that filters by it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.exec.measured import Meter
from djoin.frame.exec.program import Context, FusedStep
from djoin.frame.exec.rows import Rows
from djoin.kernels.columns.arrays import contiguous, is_arrow
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.columns.select import rows_with_flag
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.compiled import Array, fixed_values
from djoin.kernels.hash.key_set import KeySet, filter_pays
from djoin.kernels.hash.table import key_tags
from djoin.kernels.keys.encoding import KeyEncoder, count_null_keys
from djoin.kernels.keys.normalized_keys import decoded, null_mask
from djoin.observe.metrics import JoinTag, add_step, count_for, current_record, unaccounted_seconds
from djoin.observe.outline import unread_name
from djoin.plan.logical import ColumnId, KeyTransfer
from djoin.plan.spec import Side
from djoin.runtime.build_side import BuildSide
from djoin.shuffle.rerun_check import checksum_of_hashes, other_keys_error, require_same

_SAMPLED_ROWS = 2048


@dataclass(frozen=True)
class KeyPart:
    """One partition's keys that can match, and their lowest and highest value if there are any."""

    tags: Array
    extremes: Sequence[Any]

    @staticmethod
    def of(transfer: KeyTransfer, most: int, keys: Batch) -> "KeyPart | None":
        """Summarise a batch of the one key column. Return None if it has over ``most`` rows."""
        if len(keys) > most and not transfer.widening:
            return None
        tags, unmatchable = _tags(transfer, keys)
        tags = tags if unmatchable is None else tags[~unmatchable]
        try:
            found = pc.min_max(decoded(keys.columns[0])).values()
            extremes = [plain(value.as_py()) for value in found] if len(tags) else []
            extremes = (
                list(map(add, extremes, transfer.widening)) if transfer.widening else extremes
            )
        except (NotImplementedError, OverflowError, TypeError, ValueError):  # A far-off date, say.
            extremes = [NULL]
        # A range needs no tags, but for one to show that there are keys.
        return KeyPart(np.zeros_like(tags[:1]) if transfer.widening else tags, extremes)

    @staticmethod
    def remembered(part: "KeyPart | None") -> "KeyPart | None":
        """Return a task's summary. Raise if an earlier run of the task gave one of other keys."""
        require_same(checksum_of_hashes(part.tags) if part else 0)
        return part

    def __sizeof__(self) -> int:
        return self.tags.nbytes


@dataclass(frozen=True)
class TransferredKeys:
    """The keys of a table's column. ``bounds`` has the lowest and the highest, if known."""

    keys: KeySet
    bounds: tuple[Any, Any] | None
    is_empty: bool

    @staticmethod
    def of(parts: Sequence[KeyPart | None]) -> "TransferredKeys | None":
        """Return the summary of all of a table's partitions, or None if one was too large."""
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        keys, is_empty = KeySet([x.tags for x in known]), not any(len(x.tags) for x in known)
        values = [value for part in known for value in part.extremes]
        bounded = values and not any(value is NULL for value in values)
        return TransferredKeys(keys, (min(values), max(values)) if bounded else None, is_empty)

    def covers(self, part: "KeyPart | None") -> bool:
        """Return whether a partition's range lies within the one that was found."""
        if part is None or not len(part.tags) or self.bounds is None:
            return not (self.is_empty and part and len(part.tags))
        return all(x is not NULL and self.bounds[0] <= x <= self.bounds[1] for x in part.extremes)

    def __sizeof__(self) -> int:
        return self.keys.__sizeof__()


@dataclass(frozen=True)
class Charge:
    """The join that counts the rows which a key filter drops, as read and as unmatched.

    ``keys`` are those of its keys that the filtered rows have. The ``meter`` is the filter's own.
    """

    meter: Meter
    tag: JoinTag
    side: Side
    keys: Sequence[ColumnId]

    def count(self, before: Rows, after: Rows, start: float) -> None:
        dropped, nulls = len(before) - len(after), 0
        if keys := list(filter(before.may_have_nulls, self.keys)):
            nulls = count_null_keys(before.batch(keys)) - count_null_keys(after.batch(keys))
        names = "filtered_rows", f"{self.side}_rows", f"{self.side}_unmatched"
        count_for(self.tag, dict.fromkeys(names, dropped) | {f"{self.side}_null_keys": nulls})
        self.meter.report(dropped, start)

    def count_unread(self, parts: int) -> None:
        add_step(self.meter.token, unread_name(self.meter.step), parts, 0.0)


@dataclass(frozen=True)
class KeyFilter:
    """The filter of one column by another table's keys, whose summary is one of a task's inputs.

    That input is the summary itself, or else a build side that has the keys at ``position``. There
    is no ``charge`` if nothing is counted, or if the rows are read a second time.
    """

    transfer: KeyTransfer
    position: int | None = None
    charge: Charge | None = None

    def summary(self, found: object) -> TransferredKeys | None:
        """Return the summary of the keys, or None if they are too many, as a spilled side's are."""
        if not isinstance(found, BuildSide):
            return found if isinstance(found, TransferredKeys) else None
        return found.index(self._summary_of, variant=(self.position, *self.transfer.summarised))

    def _summary_of(self, batch: Batch) -> TransferredKeys | None:
        keys = Batch([batch.columns[self.position or 0]], len(batch))
        return TransferredKeys.of([KeyPart.of(self.transfer, len(keys), keys)])

    def select(self, rows: Rows, summary: TransferredKeys) -> Array:
        if coded := rows.dictionary(self.transfer.column):
            entries, codes = coded
            flags = np.zeros(len(entries), bool)
            flags[summary.keys.select(*_tags(self.transfer, Batch([entries], len(entries))))] = True
            return rows_with_flag(codes, flags)
        tags, unmatchable = _tags_to_test(self.transfer, rows.batch([self.transfer.column]))
        kept = summary.keys.select(tags, unmatchable)
        if not self.transfer.keeps_nulls or unmatchable is None:
            return kept
        flags = unmatchable.copy()  # The nulls are among these.
        flags[kept] = True
        return np.flatnonzero(flags)


def _tags(transfer: KeyTransfer, keys: Batch) -> tuple[Array, Array | None]:
    """Return each key's tag, and a mask of the keys that can't match if there are any."""
    normalized = KeyEncoder([transfer.domain]).encode(keys)
    return key_tags(normalized), normalized.unmatchable


def _tags_to_test(transfer: KeyTransfer, keys: Batch) -> tuple[Array, Array | None]:
    """Do as ``_tags`` does, but leave 32-bit integers as they are, which are their own tags."""
    (column,) = keys.columns
    if not (transfer.domain.form == "integer" and is_arrow(column) and column.type == pa.int32()):
        return _tags(transfer, keys)
    return fixed_values(column := contiguous(column), np.int32), null_mask(column)


@dataclass(frozen=True)
class KeyFilterStep(FusedStep):
    """The step that applies key filters, the strongest first. It has one input for each."""

    filters: Sequence[KeyFilter]

    def step_names(self) -> Iterable[str]:
        return [x.charge.meter.step for x in self.filters if x.charge]

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        sample = rows.take(RowSelection(np.arange(0, len(rows), len(rows) // _SAMPLED_ROWS + 1)))
        useful = []
        for key_filter, found in zip(self.filters, inputs, strict=True):
            if (summary := key_filter.summary(found)) is not None:
                kept = len(key_filter.select(sample, summary))
                guards = key_filter.transfer.is_guard and kept < len(sample)
                if guards or filter_pays(kept, len(sample)):
                    useful.append((kept, key_filter, summary))
        for _, key_filter, summary in sorted(useful, key=lambda entry: entry[0]):
            before, start = rows, unaccounted_seconds()
            rows = rows.take(RowSelection.present(key_filter.select(rows, summary)))
            if key_filter.charge and current_record() is not None:
                key_filter.charge.count(before, rows, start)
        return [rows]


@dataclass(frozen=True)
class KeysKnownStep(FusedStep):
    """The check that a table has no key beyond the summary that was made when it was first read.

    Its partition may have been lost and computed again since. Other tables have by then dropped the
    rows that a new key would match.
    """

    transfer: KeyTransfer

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        if (summary := inputs[0]) is not None and self.transfer.widening:
            if not summary.covers(KeyPart.of(self.transfer, 0, rows.batch([self.transfer.source]))):
                raise other_keys_error()
        elif summary is not None:
            tags, unmatchable = _tags(self.transfer, rows.batch([self.transfer.source]))
            matchable = len(tags) - (0 if unmatchable is None else int(unmatchable.sum()))
            if len(summary.keys.select(tags, unmatchable)) < matchable:
                raise other_keys_error()
        return [rows]
