"""A test of pairs of rows by their values, such as a condition, and its run over many pairs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from djoin.errors import InputError
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch, column_bytes
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array, read_only
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.normalized_keys import ordered_bits
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.timeline import search
from djoin.plan.resources import Resources
from djoin.plan.scalar.expressions import ColumnRef, Expression
from djoin.plan.spec import Field, Side, by_side
from djoin.runtime.build_side import BuildSide
from djoin.runtime.memory import budget

# Enough to hide what pandas takes for a call, and few enough to stay in the processor's cache.
_MOST_PAIRS, _FEWEST_PAIRS = 2**17, 16
_PAIRS_FOR_A_BAND = 8  # For each row. Fewer are tested sooner than they are indexed.

Blocks = Iterable[tuple[Array, Array]]  # Pairs as probe rows and build rows, in probe order.


@dataclass(frozen=True)
class PairTest(ABC):
    """A function of some ``columns`` of a left and a right row, each after its side."""

    columns: Sequence[tuple[Side, Field]]

    @abstractmethod
    def passes(self, pairs: Batch) -> Array:
        """Return a mask of the pairs that pass, given their values in those columns."""

    def predicates(self, refs: Sequence[ColumnRef]) -> list[Expression]:
        """Return its conjuncts, given a plan's reference to each column, or none if unknown."""
        return []

    def only(self, conjuncts: Collection[int]) -> "PairTest":
        """Return the test of the conjuncts with these numbers, if it has told any."""
        return self

    @property
    def band(self) -> Sequence[Field]:
        """The columns by whose values ``least`` rules out pairs, if it can."""
        return ()

    def least(self, side: Side, values: Batch) -> Sequence[Array]:
        """Return one or two floats for each row, given a side's share of the columns.

        A pair can pass only if each float of its left row, plus that of its right, is at most 0.
        """
        return ()


class BandIndex:
    """A build side's rows in the order of a band, within each key, as in an interval join.

    ``limits`` are what ``PairTest.least`` gave. ``order`` lists the rows by key, and ``groups``
    numbers the key at each of its positions. The rows are sorted by the first limit, so those
    within it are a prefix. The running minimum of the second then rules out a shorter prefix.
    """

    def __init__(self, limits: Sequence[Array], order: Array, groups: Array) -> None:
        by_limit = np.argsort(limits[0][order])
        self._order = order[by_limit[np.argsort(groups[by_limit], kind="stable")]]
        first, *second = (limit[self._order] for limit in limits)
        lowest = [pd.Series(x).groupby(groups, sort=False).cummin().to_numpy() for x in second]
        self._words = [_words(first), *(_words(-x) for x in lowest)]

    def narrowed(self, candidates: Matches, limits: Sequence[Array]) -> Matches:
        """Return those of the pairs of equal keys that lie within the probe rows' limits."""
        assert candidates.count is not None
        starts, sizes = read_only(candidates.start), read_only(candidates.count)
        counts = search(self._words[0], starts, sizes, _words(-limits[0]), inclusive=True)
        if len(limits) > 1:
            skipped = search(self._words[1], starts, sizes, _words(limits[1]), inclusive=False)
            starts, counts = starts + skipped, np.maximum(counts - skipped, 0)
        return replace(
            candidates, start=np.where(counts > 0, starts, -1), count=counts, order=self._order
        )


def _words(values: Array) -> Array:
    return read_only(ordered_bits(read_only(values)))


class PairTester:
    """One test, on the rows of a left and a right batch. It gathers only the test's columns."""

    def __init__(
        self,
        test: PairTest,
        schemas: Sequence[BatchSchema],
        batches: Sequence[Batch],
        build: Side,
        resources: Resources,
    ) -> None:
        self._test, self._build, self._lengths = test, build, list(map(len, batches))
        self._columns = [
            (
                side,
                batches[side].select([schemas[side].fields.index(field)]).contiguous().columns[0],
            )
            for side, field in test.columns
        ]
        width = 16 + sum(column_bytes(x) // max(1, len(x)) for _, x in self._columns)
        fitting = budget(resources).target_bytes // (4 * width)
        self.block_size = min(_MOST_PAIRS, max(_FEWEST_PAIRS, fitting))

    def within_band(
        self, candidates: Matches, shared: tuple[BuildSide[Batch], HashTable] | None
    ) -> Matches:
        """Return the pairs of equal keys, without most of those that lie outside a band.

        ``shared`` is a build side and its hash table, if other tasks probe that too.
        """
        rows = sum(self._lengths) if shared is None else len(candidates.start)
        if candidates.count is None or candidates.count.sum() <= _PAIRS_FOR_A_BAND * rows:
            return candidates
        try:
            if not (limits := self._least(self._build.other)):
                return candidates
            if shared is None:
                index = self._index_of_ranges(candidates)
            else:
                index = shared[0].index(lambda _: self._index_of_table(shared[1]), variant="band")
        except InputError:  # Text that isn't a time is a fault only if its row has a pair.
            return candidates
        return index.narrowed(candidates, limits)

    def _least(self, side: Side) -> Sequence[Array]:
        values = [column for own, column in self._columns if own == side]
        return self._test.least(side, Batch(values, self._lengths[side]))

    def _index_of_table(self, table: HashTable) -> BandIndex:
        sizes = table.distinct()[1]
        groups = np.repeat(np.arange(len(sizes)), sizes)
        return BandIndex(self._least(self._build), table.by_group(), groups)

    def _index_of_ranges(self, found: Matches) -> BandIndex:
        order = np.arange(found.build_length) if found.order is None else found.order
        order = order[: (found.start + found.count).max()]  # A table leaves the rest unset.
        is_edge, matched = np.zeros(len(order) + 1, bool), found.probe_matched()
        is_edge[found.start[matched]] = is_edge[(found.start + found.count)[matched]] = True
        return BandIndex(self._least(self._build), order, np.cumsum(is_edge[:-1]))

    def passing(self, blocks: Blocks) -> Iterator[tuple[Array, Array]]:
        """Give the pairs of each block that pass."""
        for probe_rows, build_rows in blocks:
            rows = by_side(self._build, RowSelection(build_rows), RowSelection(probe_rows))
            values = [gather(column, rows[side]) for side, column in self._columns]
            kept = np.flatnonzero(self._test.passes(Batch(values, len(probe_rows))))
            yield probe_rows[kept], build_rows[kept]

    def mask(self, partners: Array) -> Array:
        """Return whether each probe row passes with its one build row. That needs no copy of it."""
        found = [np.zeros(0, bool)]
        for first in range(0, len(partners), self.block_size):
            rows = RowSelection(partners[first : first + self.block_size])
            values = [
                gather(column, rows) if side == self._build else column[first : first + len(rows)]
                for side, column in self._columns
            ]
            found.append(self._test.passes(Batch(values, len(rows))))
        return np.concatenate(found)
