"""The metrics of an Iceberg data file: each column's counts and bounds.

Other engines skip a file, or drop it whole in a delete, by these alone. pyiceberg takes them from
the Parquet footer, which counts no NaN, and has no bounds for a row group with a very long value.
So they are computed here from the rows.
"""

from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, compute_statistics_plan
from pyiceberg.utils import truncate


def metrics_of(table: pa.Table, schema: Any, properties: dict[str, str]) -> dict[str, Any]:
    """Return the metrics that a table's properties ask for, by their names in a manifest.

    Fields inside lists and maps get none, since no engine's filter can name them.
    """
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for number, plan in compute_statistics_plan(schema, properties).items():
        column = field_values(table, schema, number)
        if column is None or plan.mode.type == MetricModeTypes.NONE:
            continue
        found["value_counts"][number] = len(column)
        found["null_value_counts"][number] = column.null_count
        if pa.types.is_floating(column.type):
            found["nan_value_counts"][number] = pc.sum(pc.is_nan(column), min_count=0).as_py()
        if plan.mode.type != MetricModeTypes.COUNTS:
            bounds = _bounds(as_stored(column), plan.mode.length)
            for name, bound in zip(("lower_bounds", "upper_bounds"), bounds, strict=True):
                if bound is not None:
                    found[name][number] = to_bytes(plan.iceberg_type, bound)
    return found


def field_values(table: pa.Table, schema: Any, field_id: int) -> Any:
    """Return the column, or the field of a struct, that has this id. In a list or map, None."""
    try:
        accessor = schema.accessor_for_field(field_id)
    except ValueError:
        return None
    column = table.column(accessor.position)
    while accessor := accessor.inner:
        column = pc.struct_field(column, accessor.position)
    return column


def as_stored(column: Any) -> Any:
    """Return values as a manifest has them: a date or time as a number, and a UUID as bytes."""
    if pa.types.is_temporal(column.type):
        return column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column.cast(getattr(column.type, "storage_type", column.type))


def _bounds(column: pa.ChunkedArray, length: int | None) -> tuple[Any, Any]:
    """Return bounds for the values other than null and NaN. Text and bytes are cut to a length."""
    low, high = pc.min_max(column).as_py().values()
    if low is None or low != low:
        return None, None
    if isinstance(low, float):  # Iceberg puts -0.0 before 0.0, and Arrow tells them not apart.
        return low or -0.0, high or 0.0
    if length is None:
        return low, high
    if isinstance(low, bytes):
        return low[:length], truncate.truncate_upper_bound_binary_string(high, length)
    high = truncate.truncate_upper_bound_text_string(high, length)
    return low[:length], high and high.replace("\ud800", "\ue000")  # No character lies between.
