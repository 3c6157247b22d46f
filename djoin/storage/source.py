"""What every file format gives: a schema, pieces that tasks read, and facts for the planner."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import pandas as pd

from djoin.errors import InputError, MissingColumnError
from djoin.kernels.columns.arrays import Dtype, conform, from_pandas
from djoin.kernels.columns.batch import Batch
from djoin.messages import Message, Option, Phrase, Python
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field, Level
from djoin.plan.statistics import KeyRange

# Not an Option: a command applies --columns after it has opened the files, so the flag can't help
# with a column that stops them from being read.
COLUMNS_TO_READ = Python("columns=")


class Fragment(Protocol):
    """One partition. It is small, since it travels inside its task."""

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch: ...


class Source(ABC):
    layout: Layout | None = None

    def __init__(self, meta: pd.DataFrame, fragments: Sequence[Fragment]) -> None:
        self.meta = meta
        self.fragments = fragments
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    @abstractmethod
    def nbytes(self, fields: Sequence[Field]) -> int | None:
        """About how much memory the fields take."""

    def by_file(self) -> Source:
        """The same rows with one piece per file."""
        return self

    def for_claim(self, partitioner: Partitioner, keys: Sequence[Field], in_place: bool) -> Source:
        """The source under ``partitioner=``. A claim that it is in place counts whole files."""
        return self.by_file() if in_place and len(self.fragments) != partitioner.n else self

    def by_key_range(
        self, keys: Sequence[Field], nbytes: int
    ) -> tuple[Source, list[KeyRange]] | None:
        """The same rows in the smallest pieces whose key bounds are recorded, if any are."""
        return None

    def _with(self, fragments: Sequence[Fragment] | None = None, **changes: Any) -> Any:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _token=uuid.uuid4().hex, **changes)
        other.fragments = self.fragments if fragments is None else fragments
        return other


def empty_batch(dtypes: Sequence[Dtype]) -> Batch:
    return Batch([conform(from_pandas(pd.Series(dtype=dtype)), dtype) for dtype in dtypes], 0)


def values_of(frame: pd.DataFrame, field: Field) -> pd.Series | pd.Index:
    if isinstance(field, Level):
        return frame.index.get_level_values(field.position)
    return frame[field]


def dtype_of(meta: pd.DataFrame, field: Field) -> Dtype:
    return values_of(meta, field).dtype


def require_columns(wanted: Sequence[Any], present: Sequence[Any], where: str) -> None:
    for label in wanted:
        if label not in present:
            listed = ", ".join(map(repr, present[:30])) + (", ..." if len(present) > 30 else "")
            raise MissingColumnError(f"{where} has no column {label!r}. It has: {listed}.")


def require_distinct(labels: Sequence[Any], where: str | Option) -> None:
    index = pd.Index(labels, dtype=object, tupleize_cols=False)
    if index.has_duplicates:
        repeated = index[index.duplicated()][0]
        cause = Phrase("{} has more than one column {}.", where, repr(repeated))
        raise InputError(Message(cause, "rename one of them"))


def columns_differ(first: str, other: str, label: Any) -> InputError:
    """Return the error for two files of one input, of which only one has a column."""
    return InputError(
        Message(
            f"Only one of {first} and {other} has the column {label!r}.",
            Phrase("pass {} with the columns that all files have", COLUMNS_TO_READ),
            "read the files separately",
        )
    )
