"""A test of pairs of rows by their values, such as a condition, and its run over many pairs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch, column_bytes
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array
from djoin.plan.resources import Resources
from djoin.plan.spec import Field, Side, by_side
from djoin.runtime.memory import budget

# Enough to hide what pandas takes for a call, and few enough to stay in the processor's cache.
_MOST_PAIRS, _FEWEST_PAIRS = 2**17, 16

Blocks = Iterable[tuple[Array, Array]]  # Pairs as probe rows and build rows, in probe order.


@dataclass(frozen=True)
class PairTest(ABC):
    """A function of some ``columns`` of a left and a right row, each after its side."""

    columns: Sequence[tuple[Side, Field]]

    @abstractmethod
    def passes(self, pairs: Batch) -> Array:
        """Return a mask of the pairs that pass, given their values in those columns."""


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
        self._test, self._build = test, build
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
