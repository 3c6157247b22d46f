"""Parquet files as a source with the partitions, index and dtypes that Dask gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import token_for
from djoin.compat.operations.parquet import ParquetRead
from djoin.frame.bridge.relations import LeftToDask
from djoin.kernels.columns.arrays import Dtype, arrow_type, has_unknown_categories
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.plan.resources import Resources
from djoin.plan.spec import Field, Level
from djoin.storage.parquet.row_groups import RowGroups
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.paths.files import files_at
from djoin.storage.source import dtype_of, dtypes_of


class RowGroupsAsObjects(RowGroups):
    """A fragment whose objects are pyarrow's for pandas, such as an array for each list."""

    def _read(
        self,
        fields: Sequence[Field],
        dtypes: Sequence[Dtype],
        coded: bool,
        picked: Array | None = None,
    ) -> Batch:
        schema, names = self.footer.schema, list(map(self.names.get, fields))
        stored = {
            i: pd.ArrowDtype(schema.field(name).type)
            for i, name in enumerate(names)
            if pd.api.types.is_object_dtype(dtypes[i]) and name in schema.names
        }
        batch = super()._read(
            fields, [stored.get(i, dtype) for i, dtype in enumerate(dtypes)], coded, picked
        )
        columns = [
            column.to_pandas().to_numpy(object) if i in stored else column
            for i, column in enumerate(batch.columns)
        ]
        return Batch(columns, len(batch))


class DaskParquetSource(ParquetSource):
    """The files of a ``read_parquet``. Opening them raises ``LeftToDask`` if djoin can't match it.

    Besides Dask's columns it has one for each that a filter tests, under its label in ``tested``.
    """

    is_loose = True

    def __init__(self, read: ParquetRead, name: str) -> None:
        constants = {piece.location: piece.constants for piece in read.pieces}
        super().__init__(files_at(read.fs, list(constants)))
        own = {stored: dtype_of(self.meta, field) for field, stored in self.names.items()}
        footer = self._files[0].footer
        if any(not x.footer.schema.equals(footer.schema) for x in self._files):
            raise LeftToDask("its files have different columns or types")
        self._is_filtered, self.folder_values = bool(read.filters), list(constants.values())
        stored_labels = {x: name for x, name in self.names.items() if not isinstance(x, Level)}
        self.names = {x: stored_labels.get(x, x) for x in read.meta.columns}
        self.names |= {Level(i): x for i, x in enumerate(read.levels) if x and self._has_column(x)}
        self.meta = self._checked(read.meta, own)
        self.tested = self._add_tested({name for each in read.filters for name, *_ in each})
        self._files = [
            RowGroupsAsObjects(
                **vars(whole) | {"names": self.names, "constants": constants[whole.file.location]}
            )
            for whole in self._files
        ]
        by_location = {whole.file.location: whole for whole in self._files}
        self.fragments = [
            whole if groups is None else replace(whole, groups=_as_run(groups))
            for location, groups, _ in read.pieces
            for whole in [by_location[location]]
        ]
        self.divisions, self.name = read.divisions, name
        # Dask pairs the rows of two reads by position if they differ only in their columns.
        described = [
            (x.file.path, x.file.version, list(x.groups), repr(x.constants)) for x in self.fragments
        ]
        self._token = token_for(
            described, repr(self.names), self.meta, self.divisions, self._is_filtered
        )

    def cut(self, resources: Resources) -> ParquetSource:
        finer = super().cut(resources)
        return finer if len(finer.fragments) > len(self.fragments) else self

    def shown_dtype(self, field: Field, dtype: Dtype) -> Dtype:
        # Dask applies its filters before pandas sees a null.
        if self._is_filtered or not (isinstance(dtype, np.dtype) and dtype.kind in "biu"):
            return dtype
        has_nulls = any(x.footer.has_nulls(self.names.get(field, "")) for x in self._files)
        return np.dtype(object if dtype.kind == "b" else np.float64) if has_nulls else dtype

    def numbers_rows_from_zero(self) -> bool:
        """Whether each fragment's row numbers are 0, 1, 2 and so on."""
        ranges = (fragment.footer.range_index for fragment in self._files)
        is_whole = len(self.fragments) == len(self._files)
        return is_whole and all((x.get("start", 0), x.get("step", 1)) == (0, 1) for x in ranges)

    def _has_column(self, name: str | None) -> bool:
        return name in self._files[0].footer.leaves or name in self.folder_values[0]

    def _checked(self, meta: pd.DataFrame, own: Mapping[str, Dtype]) -> pd.DataFrame:
        """Return Dask's meta, given djoin's own dtypes by stored name. Raise if it won't do."""
        schema, far = self._files[0].footer.schema, {}
        for field, dtype in dtypes_of(meta).items():
            name = self.names.get(field)
            if name is None or name in self.folder_values[0]:
                continue
            if name not in own:
                raise LeftToDask(f"its column {name} isn't stored")
            type_ = schema.field(name).type
            is_made = has_unknown_categories(dtype) and not pa.types.is_dictionary(type_)
            is_foreign = isinstance(type_, pa.BaseExtensionType) and dtype != own[name]
            if is_made or is_foreign:
                raise LeftToDask(f"it reads {name}, which is stored as {type_}, as {dtype}")
            # Dask says nanoseconds for INT96 times, which wrap around in far-off years.
            if dtype == "datetime64[ns]" and own[name] == "datetime64[us]" and field in meta:
                far[field] = own[name]
        return meta.astype(far) if far else meta

    def _add_tested(self, names: set[str]) -> dict[str, Any]:
        """Return the label of a column with each one's plain values, and add those that lack."""
        labels = {name: x for x, name in self.names.items() if not isinstance(x, Level)}
        for name in sorted(names):
            type_ = self.type_of(name)
            type_ = pa.float64() if pa.types.is_floating(type_) else type_  # As Arrow compares.
            dtype = self.meta.dtypes[labels[name]] if name in labels else None
            if dtype is None or isinstance(dtype, pd.CategoricalDtype) or not arrow_type(dtype):
                dtype = None
            if dtype is None or (dtype.kind == "f" and dtype != np.float64):
                labels[name] = f"{name} as stored"
                is_plain = pa.types.is_floating(type_)
                values = pd.Series(dtype=np.float64 if is_plain else pd.ArrowDtype(type_))
                self.meta = self.meta.assign(**{f"{name} as stored": values.array})
                self.names[labels[name]] = name
        return {name: labels[name] for name in names}

    def type_of(self, name: str) -> pa.DataType:
        """Return the Arrow type of a stored column's values, or of a folder's."""
        if name in self.folder_values[0]:
            return pa.array([values[name] for values in self.folder_values]).type
        if not self._has_column(name):
            raise LeftToDask(f"it filters by {name}, which isn't stored")
        type_ = self._files[0].footer.schema.field(name).type
        return type_.value_type if pa.types.is_dictionary(type_) else type_


def _as_run(groups: Sequence[int]) -> Sequence[int]:
    run = range(min(groups, default=0), max(groups, default=-1) + 1)
    return run if list(run) == list(groups) else list(groups)
