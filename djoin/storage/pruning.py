"""Predicate push-down into a scan: fragments that can skip a file or a row group.

A part is skipped if the range of its values rules a predicate out, as ``plan.scalar.pruning`` says.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import numpy as np

from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.plan.logical import Scan
from djoin.plan.scalar.expressions import ColumnRef
from djoin.plan.scalar.pruning import Ranges, may_pass
from djoin.plan.spec import Field
from djoin.storage.source import Fragment, empty_batch


class Part(NamedTuple):
    """The smallest piece of a fragment that can go unread, such as a row group."""

    file: str
    size: int  # In any unit that is the same for all parts of a source, and grows with the rows.


class Prunable(ABC):
    """The base of a fragment that knows the range of the values in each of its parts."""

    @abstractmethod
    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        """Read the fields as one batch, each in the physical type of its dtype."""

    def read_coded(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        """Read as ``read`` does, but repeated text may come as an Arrow dictionary."""
        return self.read(fields, dtypes)

    def read_in_pieces(
        self, fields: Sequence[Field], dtypes: Sequence[Dtype]
    ) -> Iterator[Batch] | None:
        """Read a batch at a time if nothing bounds the fragment's size, and else return None."""
        return None

    def pickable(self, fields: Sequence[Field]) -> Sequence[Field]:
        """Return those of the fields for which ``read_rows`` is less work than reading all rows."""
        return ()

    def fetched(self, fields: Sequence[Field]) -> "Prunable":
        """Return the fragment with these fields' bytes at hand, if a read would wait for them."""
        return self

    def read_rows(self, fields: Sequence[Field], dtypes: Sequence[Dtype], rows: Array) -> Batch:
        """Read as ``read_coded`` does, but only the rows with these ascending numbers."""
        return self.read_coded(fields, dtypes).take(rows)

    @abstractmethod
    def parts(self) -> list[Part]:
        """Return the parts, in the order of their rows."""

    @abstractmethod
    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        """Return the range of a field's values in each part."""

    @abstractmethod
    def keeping(self, flags: Array) -> "Prunable":
        """Return the fragment with only the parts whose flag is set, of which there are some."""

    def rejoined(self, following: "Prunable") -> "Prunable | None":
        """Return this and the next fragment as one, if only a merge join had cut them apart."""
        return None


@dataclass(frozen=True)
class NoRows(Prunable):
    """A fragment of which pruning has left nothing."""

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        return empty_batch(dtypes)

    def parts(self) -> list[Part]:
        return []

    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        return []

    def keeping(self, flags: Array) -> Prunable:
        return self


def all_prunable(fragments: Sequence[Fragment]) -> list[Prunable]:
    """Return the fragments if they can all be pruned, and otherwise none."""
    found = [fragment for fragment in fragments if isinstance(fragment, Prunable)]
    return found if len(found) == len(fragments) else []


def parts_of(fragments: Iterable[Prunable]) -> list[Part]:
    return [part for fragment in fragments for part in fragment.parts()]


def files_of(fragments: Iterable[Prunable]) -> frozenset[str]:
    return frozenset(part.file for part in parts_of(fragments))


def value_ranges(fragments: Iterable[Prunable], field: Field, dtype: Dtype) -> Ranges:
    return [found for fragment in fragments for found in fragment.value_ranges(field, dtype)]


def pruned(fragments: Sequence[Prunable], flags: Array) -> list[Prunable]:
    """Return each fragment without its parts whose flag is false. ``flags`` is over all parts."""
    starts = [0, *accumulate(len(fragment.parts()) for fragment in fragments)]
    own = [flags[start:stop] for start, stop in pairwise(starts)]
    return [
        fragment if kept.all() else fragment.keeping(kept) if kept.any() else NoRows()
        for fragment, kept in zip(fragments, own, strict=True)
    ]


@dataclass(frozen=True)
class ScanFiles:
    """The fragments that a scan reads, one for each partition, and those before any pruning."""

    fragments: Sequence[Fragment]
    whole: Sequence[Prunable]  # None of them, unless all can be pruned.

    @staticmethod
    def of(fragments: Sequence[Fragment]) -> "ScanFiles":
        return ScanFiles(fragments, all_prunable(fragments))

    @property
    def empty(self) -> set[int]:
        return {i for i, fragment in enumerate(self.fragments) if isinstance(fragment, NoRows)}

    def rejoined(self, partitions: Sequence[int]) -> "ScanFiles":
        """Undo a merge join's cuts among these partitions. Those that it unites become empty."""
        fragments, whole = all_prunable(self.fragments), list(self.whole)
        if not fragments or len(set(partitions)) < len(partitions):
            return self
        numbers = sorted(set(partitions) - self.empty)
        for first, number in reversed(list(pairwise(numbers))):
            if (both := fragments[first].rejoined(fragments[number])) is not None:
                fragments[first], whole[first] = both, whole[first].rejoined(whole[number]) or both
                fragments[number] = whole[number] = NoRows()
        return ScanFiles(fragments, whole)

    def files(self) -> list[frozenset[str]]:
        """Return each fragment's files, including those that it now leaves unread."""
        return [files_of([fragment]) for fragment in self.whole]

    def skipped_files(self) -> int:
        return len(files_of(self.whole) - files_of(all_prunable(self.fragments)))

    def pruned(self, scan: Scan) -> tuple["ScanFiles", float]:
        """Return the parts that may pass the scan's predicates, and their share of the rows."""
        if not (parts := parts_of(self.whole)):
            return self, 1

        def ranges_of(ref: ColumnRef) -> Ranges:
            return value_ranges(self.whole, scan.fields[ref.column], ref.column.dtype)

        flags = np.all([may_pass(x.expression, ranges_of, len(parts)) for x in scan.predicates], 0)
        if flags.all():
            return self, 1
        share = sum(x.size for x in compress(parts, flags)) / max(1, sum(x.size for x in parts))
        return ScanFiles(pruned(self.whole, flags), self.whole), share
