"""The interface that every file format implements, and helpers for a source's columns."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol, Self

import pandas as pd

from djoin.compat.operations.metas import dtypes_by_label
from djoin.errors import InputError, MissingColumnError
from djoin.kernels.columns.arrays import Column, Dtype, conform, from_pandas
from djoin.kernels.columns.batch import Batch
from djoin.messages import Message, Option, Phrase
from djoin.plan.estimates import ValueStats
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner
from djoin.plan.resources import Resources
from djoin.plan.spec import Field, Level
from djoin.plan.statistics import KeyRange

COLUMNS_TO_READ = Option("columns")
LEAVE_COLUMN_OUT = Phrase("leave the column out with {}", COLUMNS_TO_READ)
MOST_PIECES_UNCUT = 4 / 3  # What is only a little above ``piece_bytes`` stays whole.
_DTYPES = "_djoin_field_dtypes"  # Where a meta keeps them, with those of its index levels.


class Fragment(Protocol):
    """The part of a source that one task reads, which becomes one partition.

    It says only where the rows are, and must stay small because it is sent inside its task.
    """

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        """Read the fields as one batch, each in the physical type of its dtype."""


class Source(ABC):
    """Opened files: their schema, the fragments that tasks read, and facts for the planner.

    ``meta`` is an empty pandas frame with the labels and dtypes. ``layout`` says how the rows are
    partitioned among the fragments, if that is known. ``lacking`` maps each column that only some
    of the files have to the path of one that lacks it. A source never changes, so a method that
    cuts or types it differently returns another.
    """

    name = "files"  # How a plan names it.
    num_rows: int  # For text files, an estimate.
    layout: Layout | None = None
    divisions: tuple[Any, ...] | None = None  # The index values at which the fragments are cut.
    is_loose = False  # Its integers and Booleans have NumPy's dtypes, even where they have nulls.
    lacking: Mapping[Any, str] = MappingProxyType({})

    def __init__(self, meta: pd.DataFrame, fragments: Sequence[Fragment]) -> None:
        self.meta = meta
        self.fragments = fragments
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    @abstractmethod
    def nbytes(self, fields: Sequence[Field]) -> int:
        """Estimate how much memory these fields take, over all rows."""

    @abstractmethod
    def fragment_sizes(self) -> Sequence[float]:
        """Estimate each fragment's size, in any one unit."""

    @abstractmethod
    def cut(self, resources: Resources) -> Source:
        """Return the same rows in fragments that suit these workers, and with no layout."""

    def value_stats(self, field: Field) -> ValueStats:
        """Return what the files' metadata says about a field's values."""
        return ValueStats()

    def shown_dtype(self, field: Field, dtype: Dtype) -> Dtype:
        """Return the dtype that pandas is sure to give a field, whose dtype in ``meta`` is this."""
        return dtype

    def require_key(self, key: Field) -> None:
        """Raise if a file lacks a join's key, since none of that file's rows could match."""
        if key in self.lacking:
            raise InputError(
                Message(
                    f"{self.lacking[key]} has no column {key!r}, which is a key of the join.",
                    "leave that file out",
                    "give the column the same name in every file",
                )
            )

    def with_dtypes(self, meta: pd.DataFrame) -> Self:
        """Return the same source, read in the dtypes of another empty frame."""
        return self._replace(meta=meta)

    def by_file(self) -> Source:
        """Return the same rows with one fragment for each file."""
        return self

    def for_partitioner(
        self, partitioner: Partitioner, keys: Sequence[Field], in_place: bool
    ) -> Source:
        """Return the source to read for a join that was given ``partitioner=``.

        ``in_place`` means that the caller claims the rows are already partitioned that way. Unless
        the fragments are as many as the partitions, each whole file is then taken for one.
        """
        return self.by_file() if in_place and len(self.fragments) != partitioner.n else self

    def by_key_range(
        self, keys: Sequence[Field], nbytes: int
    ) -> tuple[Source, list[KeyRange]] | None:
        """Return the same rows in the smallest fragments whose key ranges are recorded.

        The ranges come second, and share out ``nbytes`` by their rows. The result is None if the
        files don't record them.
        """
        return None

    def _replace(self, fragments: Sequence[Fragment] | None = None, **changes: Any) -> Self:
        """Return a copy with other fragments or attributes, which Dask sees as a new source."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _token=uuid.uuid4().hex, **changes)
        if fragments is not None:
            copy.fragments, copy.divisions = fragments, None
        return copy


def piece_bytes(resources: Resources) -> int:
    """Return the size of the pieces of something that can only be decoded from its start.

    Each decodes what lies before it again, so they are large whatever the partition size is.
    """
    return max(1, resources.task_limit // 4)


def runs_within(sizes: Sequence[float], limit: float) -> Iterator[range]:
    """Cut positions into at least one run, each within the limit or else of a single position."""
    start, total = 0, 0.0
    for i, size in enumerate(sizes):
        if i > start and total + size > limit:
            yield range(start, i)
            start, total = i, 0.0
        total += size
    yield range(start, len(sizes))


def empty_batch(dtypes: Sequence[Dtype]) -> Batch:
    """Return a batch with no rows and a column for each dtype."""
    return Batch([conform(from_pandas(pd.Series(dtype=dtype)), dtype) for dtype in dtypes], 0)


def in_dtype(column: Column, dtype: Dtype, name: str | None, path: str) -> Column:
    """Return a file's column in a dtype's physical type, or raise if a value doesn't fit."""
    try:
        return conform(column, dtype)
    except ValueError as error:
        cause = f"Column {name!r} of {path} doesn't fit {dtype}: {error}."
        raise InputError(Message(cause, "read that file by itself", LEAVE_COLUMN_OUT)) from error


def values_of(frame: pd.DataFrame, field: Field) -> pd.Series | pd.Index:
    """Return a pandas frame's column or index level."""
    if isinstance(field, Level):
        return frame.index.get_level_values(field.position)
    return frame[field]


def dtype_of(meta: pd.DataFrame, field: Field) -> Dtype:
    return _dtypes(meta)[field]


def dtypes_of(meta: pd.DataFrame | pd.Series) -> dict[Field, Dtype]:
    """Return the dtype of each column and then index level. A Series has one column, by name."""
    return dict(_dtypes(meta))


def _dtypes(meta: pd.DataFrame | pd.Series) -> Mapping[Field, Dtype]:
    found: dict[Field, Dtype] | None = vars(meta).get(_DTYPES)
    if found is None:
        found = dict(dtypes_by_label(meta)) if meta.ndim == 2 else {meta.name: meta.dtype}
        levels = map(Level, range(meta.index.nlevels))
        found |= {level: values_of(meta, level).dtype for level in levels}
        vars(meta)[_DTYPES] = found
    return found


def require_columns(wanted: Sequence[Any], present: Sequence[Any], where: str) -> None:
    """Raise unless every wanted label is present. ``where`` names their owner in the message."""
    known = set(present)
    for label in wanted:
        if not pd.api.types.is_hashable(label) or label not in known:
            listed = ", ".join(map(repr, present[:30])) + (", ..." if len(present) > 30 else "")
            raise MissingColumnError(f"{where} has no column {label!r}. It has: {listed}.")


def require_distinct(labels: Sequence[Any], where: str | Option) -> None:
    """Raise if a label repeats. ``where`` names the labels' owner in the message."""
    if all(type(label) is str for label in labels) and len(set(labels)) == len(labels):
        return
    index = pd.Index(labels, dtype=object, tupleize_cols=False)
    if index.has_duplicates:
        repeated = index[index.duplicated()][0]
        cause = Phrase("{} has more than one column {}.", where, repr(repeated))
        raise InputError(Message(cause, "rename one of them"))


def columns_of_parts(
    parts: Mapping[str, Collection[Any]], columns: Sequence[Any] | None
) -> tuple[list[Any], dict[Any, str]]:
    """Return the columns of files that are read as one frame, and the source's ``lacking``.

    ``parts`` maps each file's path to its labels. The frame has ``columns``, each of which some
    file must have. Without those it has the columns of the first file that has them all. If none
    does, a column may have been renamed, and nulls would hide that, so this raises.
    """
    present = {path: set(labels) for path, labels in parts.items()}
    if columns is None:
        widest = max(present, key=lambda path: len(present[path]))
        for path, labels in present.items():
            if not labels <= present[widest]:
                raise _no_file_has_all(parts, widest, path)
        columns = list(parts[widest])
    else:
        known = list(dict.fromkeys(label for labels in parts.values() for label in labels))
        require_columns(columns, known, next(iter(parts)))
    wanted = set(columns)
    lacking = {label: path for path in reversed(present) for label in wanted - present[path]}
    return list(columns), lacking


def _no_file_has_all(parts: Mapping[str, Collection[Any]], first: str, other: str) -> InputError:
    ours, theirs = (
        next(label for label in parts[has] if label not in parts[lacks])
        for has, lacks in ((first, other), (other, first))
    )
    return InputError(
        Message(
            f"{first} has a column {ours!r} that {other} lacks, and lacks its column {theirs!r}.",
            Phrase("name the columns to read with {} (null where one is lacking)", COLUMNS_TO_READ),
            "read the files separately",
        )
    )
