"""The base of the rules by which a join by time finds a left row's right rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from djoin.errors import KeyTypeError
from djoin.frame.temporal.boundaries import Boundaries
from djoin.kernels.aggregate.groups import group_hashes
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.keys.domains import Domain
from djoin.kernels.temporal.times import TimeColumn, TimeScale
from djoin.plan.resources import Resources
from djoin.plan.spec import JoinSpec, Side


@dataclass(frozen=True)
class Matcher(ABC):
    """A rule for matching by time. The right side is always the build side.

    ``domains`` are those of the ``time_columns`` and then of the group's columns. ``scale`` puts
    the times of both sides on one scale.
    """

    spec: JoinSpec
    resources: Resources
    domains: Sequence[Domain]
    scale: TimeScale

    time_columns: ClassVar[int]
    shares_hot_times: ClassVar[bool] = False  # Its right rows also go between equal boundaries.

    @abstractmethod
    def index(self, right: Batch, by_rank: bool) -> Any:
        """Index the right rows. ``by_rank`` says that the left times aren't machine numbers."""

    @abstractmethod
    def match(self, index: Any, batches: Sequence[Batch], times: Sequence[TimeColumn], /) -> Any:
        """Return the ``Matches`` or ``CandidatePairs`` of the left batch, which has these times."""

    def destinations(
        self, batch: Batch, boundaries: Boundaries, side: Side, /
    ) -> tuple[Array, Array]:
        """Return a row's number once for each partition that needs it, and that partition.

        A rule whose partitions need more than copies of rows has a router of its own instead.
        """
        raise NotImplementedError

    @abstractmethod
    def right_keys(self, right: Batch) -> Batch:
        """Return the columns in which a null keeps a right row from matching."""

    def left_keys(self, left: Batch) -> Batch:
        """Return the columns in which a null keeps a left row from matching."""
        return left.first_columns(1) if self.spec.nulls_equal else self.keys_of(left)

    def left_times(self, left: Batch) -> Sequence[TimeColumn]:
        return [self.scale.times(left.columns[0])]

    def shown_keys(self, left: Batch) -> Batch:
        """Return a left row's time once, and its group."""
        return left.select(range(self.time_columns - 1, len(self.domains)))

    @property
    def marks_copies(self) -> bool:
        """Whether a shuffle's copies of an interval must know that other tasks have it too."""
        return False

    @property
    def group_domains(self) -> Sequence[Domain]:
        return self.domains[self.time_columns :]

    def keys_of(self, batch: Batch) -> Batch:
        """Return the time and group columns."""
        return batch.first_columns(len(self.domains))

    def groups(self, batch: Batch, rows: Array | None = None) -> Batch:
        """Return the group columns, of the rows of these numbers or of all."""
        groups = Batch(batch.columns[self.time_columns : len(self.domains)], len(batch))
        return groups if rows is None else groups.take(rows)

    def group_hashes(self, batch: Batch, rows: Array | None) -> tuple[Array, Array | None]:
        """Return the hashes of ``groups``, and a mask of any null ones that can't match."""
        groups = self.groups(batch, rows)
        if not groups.columns:
            return np.zeros(len(groups), np.uint32), None
        if self.spec.nulls_equal:
            return group_hashes(groups.columns), None
        return key_hashes(groups.columns)

    @contextmanager
    def comparing(self) -> Iterator[None]:
        """Explain a failure to compare times. Only a task can tell what an object column holds."""
        try:
            yield
        except TypeError as error:
            if isinstance(error, KeyTypeError) or self.scale.form != "object":
                raise
            left, right = self.domains[0].names
            raise KeyTypeError(
                f"Can't set {left} against {right}: {error}. Give both one type of number or time."
            ) from error
