"""JSON values as Python's parser gives them, and their Arrow types, with no value changed.

A number with a point or an exponent is kept as the ``bytes`` that the file has, since a float may
not hold it. So are ``NaN`` and ``Infinity``.
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import Any

import pyarrow as pa

from djoin.kernels.json_lines import AMOUNT_DIGITS, FLOAT_DIGITS, MOST_DEPTH
from djoin.storage.text.types import MisfitError

UNTYPABLE = (pa.ArrowException, OverflowError, ValueError)
LARGEST_EXACT_INTEGER = 2**53  # Up to here, a float64 holds every integer.
NUMERALS = pa.large_string()  # The type of a sample of fractions that a float64 doesn't hold.

_DECODER = json.JSONDecoder(parse_float=str.encode, parse_constant=str.encode)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def is_too_deep(line: bytes) -> bool:
    """Return whether a line's brackets, outside its strings, nest deeper than ``MOST_DEPTH``."""
    if len(line) <= MOST_DEPTH or line.count(b"[") + line.count(b"{") <= MOST_DEPTH:
        return False
    outside = b"".join(line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    steps = (1 if x in b"[{" else -1 for x in outside.translate(None, _NOT_BRACKETS))
    return any(depth > MOST_DEPTH for depth in accumulate(steps))


def parse_row(line: str, nulls: Sequence[str] | None) -> dict[str, Any]:
    """Return a line's object, or raise ``ValueError``. A field spelled as in ``nulls`` is null."""
    if not isinstance(row := _DECODER.decode(line), dict):
        raise ValueError("not an object")
    return {name: None if spelled(x) in nulls else x for name, x in row.items()} if nulls else row


def fits_float(number: bytes) -> bool:
    """Return whether a number is a float64 written out, rather than a longer or larger decimal.

    Programs write floats with up to 17 digits and don't agree on the last, so any such number
    within range counts. A longer one counts if the float gives all of its digits back, and so does
    one that looks like an id or an amount.

    >>> fits_float(b"9007199254740992.0"), fits_float(b"9007199254740993.0")
    (True, False)
    """
    value = float(number)
    if repr(value).encode() == number:
        return True
    mantissa, _, exponent = number.lower().lstrip(b"-").partition(b"e")
    digits = mantissa.replace(b".", b"").strip(b"0")
    if value == 0 or not math.isfinite(value):
        return not digits.isdigit()
    is_amount = not exponent and mantissa.find(b".") >= AMOUNT_DIGITS
    if len(digits) <= FLOAT_DIGITS and abs(value) >= sys.float_info.min and not is_amount:
        return True
    return Decimal(f"{value:.{len(digits) - 1}e}") == Decimal(number.decode())


def encodable(text: str) -> str:
    r"""Return the text with each lone surrogate, which UTF-8 can't hold, as its escape.

    >>> print(encodable("cut off \ud83d"))
    cut off \ud83d
    """
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def plain(value: Any, text: Callable[[str], str] = encodable) -> Any:
    """Return a value with its numbers as Python's, and with ``text`` applied to its strings."""
    if isinstance(value, bytes):
        return float(value)
    if isinstance(value, list):
        return [plain(item, text) for item in value]
    if isinstance(value, dict):
        return {text(name): plain(item, text) for name, item in value.items()}
    return text(value) if isinstance(value, str) else value


def as_text(values: Sequence[Any], target: pa.DataType | None = None) -> pa.Array:
    """Return the values as they are spelled, ready to be parsed as ``target``."""
    whole = target is not None and pa.types.is_integer(target)

    def text(value: Any) -> str | None:
        if whole and isinstance(value, bytes) and b"e" in value.lower() and fits_float(value):
            return f"{Decimal(value.decode()):f}"  # Java writes ten million as 1.0E7.
        return None if value is None else spelled(value)

    return pa.array(list(map(text, values)), pa.large_string())


def spelled(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return encodable(value) if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    """Return what ``json.dumps`` would, but with each number as it was written."""
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(name)}: {_json(x)}' for name, x in value.items())}}}"
    return value.decode() if isinstance(value, bytes) else json.dumps(value)


def type_of(values: Sequence[Any], may_round: bool = False) -> pa.DataType:
    """Return the type that holds all the values, or raise ``ValueError`` if there is none."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if not kinds:
        return pa.null()
    if kinds in ({str}, {bool}):
        return pa.string() if str in kinds else pa.bool_()
    if kinds == {list}:
        return pa.list_(type_of([item for value in present for item in value], may_round))
    if kinds == {dict}:
        fields = defaultdict(list)
        for value in present:
            for name, item in value.items():
                fields[encodable(name)].append(item)
        return pa.struct({name: type_of(items, may_round) for name, items in fields.items()})
    if kinds == {int} and min(present) >= -(2**63) and max(present) < 2**63:
        return pa.int64()
    if kinds <= {int, bytes} and all(
        abs(x) <= LARGEST_EXACT_INTEGER if isinstance(x, int) else may_round or fits_float(x)
        for x in present
    ):
        return pa.float64()
    raise ValueError("no one type holds these values")


def typed_or_text(values: Sequence[Any]) -> pa.Array:
    """Return the values in the type that holds them all, or else as ``NUMERALS`` or text."""
    try:
        return pa.array(plain(values), type_of(values))
    except UNTYPABLE:
        are_fractions = set(map(type, values)) - {int, type(None)} == {bytes}
        return as_text(values).cast(NUMERALS if are_fractions else pa.string())


def fitted(values: Sequence[Any], target: pa.DataType, may_round: bool) -> pa.Array:
    """Convert the values to a float or nested type, or raise ``MisfitError``."""
    try:
        # Converting straight to the type would drop the fields that it doesn't know.
        if widest([target, type_of(values, may_round)]) != target:
            raise ValueError("a wider type")
        return pa.array(plain(values), target)
    except UNTYPABLE:
        if len(values) == 1:
            nested = isinstance(values[0], list | dict)
            raise MisfitError(plain(values[0]) if nested else as_text(values)[0].as_py()) from None
    half = len(values) // 2
    return pa.concat_arrays([fitted(x, target, may_round) for x in (values[:half], values[half:])])


def widest(types: Sequence[pa.DataType]) -> pa.DataType:
    """Return the type that has every field of the given ones, and floats where any has them."""
    schemas = [pa.schema({"": type_}) for type_ in types]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
