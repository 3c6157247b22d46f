"""The marks that tell a task whether other tasks have copies of an interval.

They are bits in one more column, after those of the batch's schema.
"""

import numpy as np
import pyarrow as pa

from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array

STARTS_EARLIER, ENDS_LATER = 1, 2  # An earlier partition has a copy, or a later one.


def marked_copies(batch: Batch, schema: BatchSchema, rows: Array) -> Batch:
    """Return these rows with marks. They ascend, with each once for each partition in turn."""
    is_again = rows[1:] == rows[:-1]
    marks = np.zeros(len(rows), np.int32)
    if len(batch.columns) > len(schema.fields):  # A task is splitting its rows again.
        batch, earlier = without_marks(batch, schema)
        marks |= earlier[rows]
    marks[1:][is_again] |= STARTS_EARLIER
    marks[:-1][is_again] |= ENDS_LATER
    copies = batch.take(rows) if is_again.any() else batch
    return Batch([*copies.columns, pa.array(marks)], len(rows))


def without_marks(batch: Batch, schema: BatchSchema) -> tuple[Batch, Array]:
    """Return a batch's rows and their marks. With none it is broadcast, and every task has it."""
    if len(batch.columns) == len(schema.fields):
        return batch, np.full(len(batch), STARTS_EARLIER | ENDS_LATER, np.int32)
    return batch.first_columns(len(schema.fields)), batch.columns[-1].to_numpy()
