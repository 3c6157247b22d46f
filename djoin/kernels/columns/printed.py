"""The rule for a float beside a decimal: the float means the number that it prints as.

So 19.99 equals ``Decimal("19.99")``, though its bits say 19.989999999999998. A whole float means
itself. The rule keeps the order of floats, and never makes two of them equal.
"""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.values import Key


def as_printed(value: Any) -> Any:
    """Return a float with a fraction as the Decimal that it prints as, and all else as it is.

    >>> as_printed(19.99), as_printed(2.0**63) == 2**63
    (Decimal('19.99'), True)
    """
    if isinstance(value, float | np.floating) and np.isfinite(value) and not value.is_integer():
        return Decimal(str(value))
    return value


def printed_key(key: Key) -> Key:
    """Return a key that Python compares by this rule with other such keys."""
    return tuple(map(as_printed, key))


def widened_as_printed(column: pa.Array) -> pa.Array:
    """Return float32 values as the float64 values that print the same.

    A plain cast would turn 4.35 into 4.349999904632568.
    """
    wide = column.cast(pa.float64())
    return pc.if_else(
        pc.equal(pc.floor(wide), wide), wide, column.cast(pa.string()).cast(wide.type)
    )
