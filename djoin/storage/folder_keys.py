"""The columns that ``key=value`` folders give to typed files, which have only text for a type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Dtype, is_arrow
from djoin.plan.spec import Field
from djoin.storage.paths.hive import pairs_in
from djoin.storage.paths.walk import HIVE_NULL
from djoin.storage.source import Source
from djoin.storage.text.misfit import KeyRule, misfit_error
from djoin.storage.text.options import TextOptions
from djoin.storage.text.types import MisfitError, first_values


class FilesInFolders(Source):
    """Parquet, IPC or ORC files, whose folders' columns can take a type as a text file's do.

    Each fragment has its ``file``, and its folders' values in ``constants``.
    """

    folder_labels: Sequence[str] = ()  # The columns that only folders give.
    options = TextOptions()
    fragments: Sequence[Any]
    _files: Sequence[Any]

    def is_inferred(self, field: Field) -> bool:
        """Return whether the field is a folder's, in the type that djoin guessed."""
        return field in self.folder_labels and self.options.declared(field) is None

    def examples(self, field: Field) -> Sequence[str]:
        """Return some of the text that the folders hold in a column."""
        return first_values(self._text(field))

    def declaring(self, options: TextOptions) -> Self:
        """Return the same source, with its folders' columns in the types that the options give."""
        source = self._replace(options=options)
        for label in self.folder_labels:
            if label in self.meta.columns and (dtype := options.declared(label)) is not None:
                source = source.retyped(label, dtype, KeyRule())
        return source

    def retyped(self, field: Field, dtype: Dtype, rule: KeyRule) -> Self:
        """Return the same source, with a folder's column in another dtype."""
        text = self._text(field)
        try:
            column = self.options.convert(field, text, dtype, self.options.is_declared(field))
            values = column.to_pylist() if is_arrow(column) else text.to_pylist()
            for value, spelled in zip(values, text, strict=True):
                if getattr(value, "nanosecond", 0):  # A constant holds only microseconds.
                    raise MisfitError(spelled.as_py())
        except MisfitError as error:
            path = self._files[max(0, text.index(error.args[0]).as_py())].file.path
            with self.options.advising():
                raise misfit_error(path, field, dtype, error.args[0], rule, self.options) from None
        by_file = {whole.file: value for whole, value in zip(self._files, values, strict=True)}
        fragments, files = (
            [replace(x, constants={**x.constants, field: by_file[x.file]}) for x in parts]
            for parts in (self.fragments, self._files)
        )
        meta = self.meta.copy()
        meta[field] = pd.Series(dtype=dtype)
        return self._replace(fragments, meta=meta, _files=files)

    def _text(self, field: Field) -> pa.Array:
        """Return each file's value of a column as its folder spells it."""
        values = [pairs_in(whole.file.folders)[str(field)] for whole in self._files]
        return pa.array([None if x == HIVE_NULL else x for x in values], pa.large_string())
