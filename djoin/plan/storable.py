"""The dtypes that a storage exchange is sure to carry, so that ``auto`` may choose it."""

import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Dtype, arrow_type, has_unknown_categories


def is_storable(dtype: Dtype) -> bool:
    """Return whether every column of a dtype can be written with no pickle, whatever it holds."""
    if isinstance(dtype, pd.CategoricalDtype):
        if has_unknown_categories(dtype):
            return False
        dtype = dtype.categories.dtype
        # The categories' zone is stored too, and only some kinds of zone can be.
        return not isinstance(dtype, pd.DatetimeTZDtype) and is_storable(dtype)
    physical = arrow_type(dtype)
    return physical is not None and _is_built_in(physical)


def _is_built_in(type_: pa.DataType) -> bool:
    if pa.types.is_dictionary(type_):
        return _is_built_in(type_.value_type)
    fields = (type_.field(i).type for i in range(type_.num_fields))
    return not isinstance(type_, pa.ExtensionType) and all(map(_is_built_in, fields))
