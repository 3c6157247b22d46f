"""The dtype that a user's ``dtype=`` stands for."""

import re
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import UNKNOWN_CATEGORIES, Dtype, has_unknown_categories
from djoin.messages import Message
from djoin.storage.logical_dtypes import LogicalDtype, logical_dtype

_SPANS = {"<": 1, "(": 1, "[": 1, ">": -1, ")": -1, "]": -1}


def dtype_named(given: Any) -> Dtype:
    """Return the dtype for one of pandas or of Arrow, or for the text that either prints as."""
    try:
        dtype = _dtype(given)
        if has_unknown_categories(dtype):
            return pd.CategoricalDtype([UNKNOWN_CATEGORIES], dtype.ordered)
        return pd.Series(dtype=dtype).dtype
    except Exception as error:  # pandas and NumPy raise anything from SyntaxError to KeyError.
        cause = f"The dtype {given!r:.200} is unknown: {str(error).rstrip('.'):.200}."
        example = "pass one such as str, Int64, float64, decimal(15,2) or datetime64[us]"
        raise InputError(Message(cause, example)) from error


def _dtype(given: Any) -> Dtype:
    if isinstance(given, pa.DataType):
        return logical_dtype(given) or pd.ArrowDtype(given)
    if not isinstance(given, str):
        return pd.api.types.pandas_dtype(given)
    if given in ("uuid", "json"):
        return LogicalDtype(given)
    with suppress(TypeError, ValueError, NotImplementedError, SyntaxError):
        return pd.api.types.pandas_dtype(given)
    return pd.ArrowDtype(_arrow_type(given.strip().removesuffix("[pyarrow]")))


def _arrow_type(text: str) -> pa.DataType:
    """Return the type that prints as this text. Arrow parses only those without parameters."""
    if found := re.fullmatch(r"(?i)decimal(32|64|128|256)? ?\( *(\d+) *(?:, *(-?\d+) *)?\)", text):
        precision, scale = int(found[2]), int(found[3] or 0)
        return getattr(pa, f"decimal{found[1] or (128 if precision <= 38 else 256)}")(
            precision, scale
        )
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", text):
        return pa.timestamp(*found.groups())
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", text):
        return pa.binary(int(found[1]))
    if found := re.fullmatch(r"(large_)?list<(.+)>", text):
        return (pa.large_list if found[1] else pa.list_)(_field(found[2]))
    if found := re.fullmatch(r"struct<(.*)>", text):
        return pa.struct(map(_field, _between_commas(found[1])))
    if found := re.fullmatch(r"map<(.+)>", text):
        return pa.map_(*map(_arrow_type, _between_commas(found[1])))
    return pa.type_for_alias(text)


def _field(text: str) -> pa.Field:
    name, _, type_ = text.partition(": ")
    return pa.field(name, _arrow_type(type_.removesuffix(" not null")))


def _between_commas(text: str) -> list[str]:
    """Split the text at the commas that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for at, character in enumerate(f"{text},"):
        depth += _SPANS.get(character, 0)
        if character == "," and not depth:
            parts.append(text[start:at].strip())
            start = at + 1
    return list(filter(None, parts))
