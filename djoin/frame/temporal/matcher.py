"""What the two time joins share in a task. Their batches hold the times, then the groups."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from djoin.errors import KeyTypeError
from djoin.frame.exec.joiner import Joiner
from djoin.frame.temporal.boundaries import Cuts
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import count_null_keys
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.times import Scale, Times, need_ranks
from djoin.observe.metrics import StageMetrics
from djoin.plan.spec import LEFT, RIGHT

_INDEX_BYTES_PER_ROW = 80


class Right:
    """The right side's rows. Only they travel: each process builds its index on first use."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self._lock = batch.contiguous(), threading.Lock()
        self._indexes: dict[bool, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Right, (self.batch,)

    def __sizeof__(self) -> int:
        return self.batch.nbytes + _INDEX_BYTES_PER_ROW * len(self.batch)

    def index(self, matcher: "Matcher", by_rank: bool) -> Any:
        with self._lock:
            if by_rank not in self._indexes:
                self._indexes[by_rank] = matcher.index(self.batch, by_rank)
            return self._indexes[by_rank]


@dataclass(frozen=True)
class Matcher(ABC):
    joiner: Joiner
    scale: Scale

    time_columns: ClassVar[int]

    @abstractmethod
    def index(self, right: Batch, by_rank: bool) -> Any:
        """``by_rank`` says that the left times aren't machine numbers."""

    @abstractmethod
    def match(self, index: Any, batches: Sequence[Batch], times: Times) -> Matches: ...

    @abstractmethod
    def reach(self, right: Batch, cuts: Cuts) -> tuple[Array, Array]:
        """A right row's number for each range that needs it, and that range."""

    @abstractmethod
    def right_keys(self, right: Batch) -> Batch:
        """The columns in which a null keeps a right row from matching."""

    @property
    def group_domains(self) -> Sequence[Domain]:
        return self.joiner.domains[self.time_columns :]

    def groups(self, batch: Batch, rows: Array | None = None) -> Batch:
        groups = Batch(batch.columns[self.time_columns : len(self.joiner.domains)], len(batch))
        return groups if rows is None else groups.take(rows)

    def group_hashes(self, batch: Batch, rows: Array | None) -> tuple[Array, Array | None]:
        groups = self.groups(batch, rows)
        if not groups.columns:
            return np.zeros(len(groups), np.uint32), None
        return key_hashes(groups.columns)

    def count_right(self, right: Batch, metrics: StageMetrics) -> None:
        if metrics.tracked:
            metrics.count_rows(RIGHT, len(right), count_null_keys(self.right_keys(right)))

    def join(self, left: Batch, right: Right, metrics: StageMetrics) -> pd.DataFrame:
        """Join left rows, in their order, to right rows among which are all that they need."""
        batches = left, right.batch
        with self.comparing():
            times = self.scale.times(left.columns[0])
            matches = self.match(right.index(self, need_ranks(times)), batches, times)
        if metrics.tracked:
            metrics.count_rows(LEFT, len(left), count_null_keys(self.joiner.keys_of(left)))
            metrics.count_matched(LEFT, len(left), np.count_nonzero(matches.probe_matched()))
        return self.joiner.output.frame([self.joiner.probed_rows(batches, RIGHT, matches)], metrics)

    @contextmanager
    def comparing(self) -> Iterator[None]:
        """Only the tasks can tell what an object column holds."""
        try:
            yield
        except TypeError as error:
            if isinstance(error, KeyTypeError) or self.scale.form != "object":
                raise
            ours, theirs = self.joiner.domains[0].names
            raise KeyTypeError(
                f"Can't set {ours} against {theirs}: {error}. Give both one type of number or time."
            ) from error
