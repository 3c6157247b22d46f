"""Which arithmetic on decimals can't overflow, judged by the types of its columns."""

import math
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import arrow_type
from djoin.kernels.exact.decimals import MOST_DIGITS, is_short_decimal
from djoin.plan.scalar.expressions import Expression, FunctionCall


def is_on_decimals(call: FunctionCall) -> bool:
    """Whether a call's columns are all numbers, and some of them decimals."""
    types = [arrow_type(x.dtype) for x in call.children]
    return any(map(is_short_decimal, types)) and all(
        is_short_decimal(x) or (x and (pa.types.is_integer(x) or pa.types.is_floating(x)))
        for x in types
    )


def cannot_overflow(call: FunctionCall) -> bool:
    """Whether a sum, difference or product of decimals has room for every possible result.

    A result's declared type is a poor guide, since it counts 19 digits for the 1 in ``1 - x``.
    """

    @cache
    def largest(operand: Any) -> int:
        if not isinstance(operand, Expression):
            return abs(int(operand)) + 1
        type_: Any = arrow_type(operand.dtype)
        if not is_short_decimal(type_):
            return 1 << int(type_.bit_width)
        if isinstance(operand, FunctionCall) and operand.function in ("+", "-", "*", "abs"):
            return (math.prod if operand.function == "*" else sum)(map(largest, operand.args))
        return int(10 ** (type_.precision - type_.scale))

    if not is_on_decimals(call) or any(map(pd.isna, call.args)):
        return False
    result: Any = arrow_type(call.dtype)
    if not is_short_decimal(result):
        return bool(call.dtype.kind == "f")  # A float is among the operands.
    if len(call.args) == 1 or result.precision < MOST_DIGITS:
        return True
    return bool(largest(call) * 10**result.scale < 10**MOST_DIGITS)
