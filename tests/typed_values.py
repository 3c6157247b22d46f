"""Random Arrow types and values, and the plain Python rule for what a type can hold exactly."""

import datetime as dt
import math
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa

T = pa.types
DAY = dt.datetime(2026, 3, 1)
TIMES = [DAY, DAY.replace(year=1960), DAY.replace(hour=8), DAY.replace(microsecond=1000)]
TIMES += [DAY.replace(microsecond=1), DAY.replace(year=9000)]
NUMBERS = [0, 1, 1, 0, 7, -1, 200, 2**24 + 1, 2**31, 2**53 + 1, 2**63, -(2**63), 2**80, 10**23]
NUMBERS += map(Decimal, ["0.5", "-2.25", "19.99", "7.005", "0.1", "1E-7", "1E-300", "9999999.99"])
NUMBERS += [Decimal("0.1234567890123456789"), math.nan, math.inf]

# Each family has its types, and values of which each type holds some.
FAMILIES = [
    (
        [
            *(pa.bool_(), pa.int8(), pa.uint8(), pa.int32(), pa.int64(), pa.uint64()),
            *(pa.float16(), pa.float32(), pa.float64(), pa.float32(), pa.float64()),
            *(pa.decimal32(5, 2), pa.decimal64(18, 3), pa.decimal128(9, 2), pa.decimal128(38, 0)),
            *(pa.decimal128(38, 20), pa.decimal256(60, 25)),
        ],
        NUMBERS,
    ),
    ([pa.string(), pa.large_string(), pa.json_()], ["042", "1", '"é"', "1.5"]),
    ([pa.binary(), pa.large_binary(), pa.binary(16), pa.uuid()], [b"42", b"x" * 16, b"y" * 16]),
    ([pa.date32(), pa.date64(), *map(pa.timestamp, ["s", "ms", "us", "ns"])], TIMES),
    (
        [pa.timestamp("ms", "UTC"), pa.timestamp("us", "Asia/Tokyo"), pa.timestamp("ns", "UTC")],
        [x.replace(tzinfo=dt.UTC) for x in TIMES],
    ),
    ([pa.time32("s"), pa.time32("ms"), pa.time64("us")], [x.time() for x in TIMES]),
    ([*map(pa.duration, ["s", "ms", "us"])], [x - DAY for x in TIMES]),
]
LEAVES = [type_ for types, _ in FAMILIES for type_ in types]


class UnfitError(Exception):
    pass


def pick(rng, options):
    return options[rng.integers(len(options))]


def family_of(type_):
    if T.is_integer(type_) or T.is_decimal(type_):
        return FAMILIES[0]
    type_ = getattr(type_, "storage_type", type_)
    type_ = pa.timestamp("ms", "UTC") if getattr(type_, "tz", None) else type_
    return next((family for family in FAMILIES if type_ in family[0]), None)


def random_type(rng, leaves=LEAVES, depth=2):
    shape = rng.integers(7) if depth else 0
    if shape < 3:
        leaf = pick(rng, leaves)
        return pa.dictionary(pa.int32(), leaf) if leaf == pa.string() and shape else leaf

    def field(name):
        return pa.field(name, random_type(rng, leaves, depth - 1), nullable=rng.random() < 0.8)

    if shape < 5:
        return pa.struct(map(field, "abc"[: rng.integers(1, 4)]))
    if shape == 5:
        return _some_list(rng, field("element"))
    return pa.map_(pick(rng, [pa.string(), pa.int32(), pa.float64()]), field("value"))


def _some_list(rng, field):
    return pick(rng, [pa.list_(field), pa.list_(field), pa.large_list(field), pa.list_(field, 2)])


def similar_type(rng, type_):
    """A type that mostly has the shape of this one, and leaves of the same families."""
    if rng.random() < 0.04:
        return random_type(rng, depth=1)
    if T.is_struct(type_):
        fields = [(x.name, similar_type(rng, x.type)) for x in type_ if rng.random() < 0.9]
        fields += [("new", pa.int8())] * (rng.random() < 0.1 or not fields)
        return pa.struct([fields[i] for i in rng.permutation(len(fields))])
    if T.is_map(type_):
        keys = type_.key_type if rng.random() < 0.5 else pick(rng, [pa.int64(), pa.float32()])
        return pa.map_(keys, similar_type(rng, type_.item_type))
    if T.is_nested(type_):
        return _some_list(rng, pa.field("item", similar_type(rng, type_.value_type)))
    leaf = pick(rng, family_of(type_.value_type if T.is_dictionary(type_) else type_)[0])
    is_coded = leaf in (pa.string(), pa.int64(), pa.float64()) and rng.random() < 0.3
    return pa.dictionary(pa.int8(), leaf) if is_coded else leaf


def random_array(rng, type_, length, nulls=0.15):
    """An array that is a slice of a longer one, and has values under its nulls."""
    count = length + 1
    mask = pa.array(rng.random(count) < nulls)

    def child(field, length):
        return random_array(rng, field.type, length, 0.15 * field.nullable)

    if T.is_struct(type_):
        children = [child(x, count) for x in type_]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=mask)[1:]
    if T.is_fixed_size_list(type_):
        items = child(type_.value_field, 2 * count)
        return pa.FixedSizeListArray.from_arrays(items, type=type_, mask=mask)[1:]
    if T.is_nested(type_):
        sizes = rng.choice([0, 1, 2, 2, 2], count) * ~mask.to_numpy(zero_copy_only=False)
        offsets = [0, *np.cumsum(sizes).tolist()]
        fields = [type_.key_field, type_.item_field] if T.is_map(type_) else [type_.value_field]
        children = [child(x, offsets[-1]) for x in fields]
        return type(pa.nulls(0, type_)).from_arrays(offsets, *children, type=type_, mask=mask)[1:]
    if T.is_dictionary(type_):
        return random_array(rng, type_.value_type, length, nulls).dictionary_encode().cast(type_)
    pool = [x for value in family_of(type_)[1] for x in _held(value, type_)]
    pool = pool[: pick(rng, [2, 2, len(pool)])] if rng.random() < 0.8 else [pick(rng, pool)]
    values = [None if x else pick(rng, pool) for x in mask.to_pylist()]
    if isinstance(type_, pa.BaseExtensionType):
        return type_.wrap_array(pa.array(values, type_.storage_type))[1:]
    return pa.array(values, type_)[1:]


def _held(value, type_):
    if T.is_floating(type_):
        with np.errstate(over="ignore"):
            return [type_.to_pandas_dtype()(float(value))]
    try:
        return [_leaf(value, None, type_)]
    except UnfitError:
        return []


def expected(value, source, target, is_column=True):
    """What a value of one type is in another, as ``comparable`` gives it. Raise if it has none."""
    source, target = (x.value_type if T.is_dictionary(x) else x for x in (source, target))
    if value is None or (is_column and value != value and not T.is_floating(target)):
        return None
    if not (T.is_nested(source) or T.is_nested(target)):
        extensions = {x.extension_name for x in (source, target) if hasattr(x, "extension_name")}
        if family_of(source) is not family_of(target) or len(extensions) > 1:
            raise UnfitError
        return comparable(_leaf(value, source, target))

    def inner(item, source, field):
        if item is None and not field.nullable:
            raise UnfitError
        return expected(item, source, field.type, False)

    if T.is_struct(source) and T.is_struct(target) and set(source.names) <= set(target.names):
        types = {x.name: x.type for x in source}
        return {x.name: inner(value.get(x.name), types.get(x.name, x.type), x) for x in target}
    if T.is_map(source) and T.is_map(target):
        sides = (source.key_type, target.key_field), (source.item_type, target.item_field)
        return [[inner(x, *side) for x, side in zip(pair, sides, strict=True)] for pair in value]
    are_lists = hasattr(source, "value_field") and hasattr(target, "value_field")
    if are_lists and len(value) == getattr(target, "list_size", len(value)):
        return [inner(x, source.value_type, target.value_field) for x in value]
    raise UnfitError


def _leaf(value, source, target):
    value = value.bytes if isinstance(value, uuid.UUID) else value
    if isinstance(value, int | float | Decimal):
        return _number(value, source, target)
    if isinstance(value, str | bytes):
        fits = target not in (pa.binary(16), pa.uuid()) or len(value) == 16
    elif T.is_date(target):
        value = pd.Timestamp(value)
        fits, value = value == value.normalize(), value.date()
    else:
        value = pd.Timestamp(value).to_pydatetime() if isinstance(value, dt.date) else value
        micros = value.microseconds if isinstance(value, dt.timedelta) else value.microsecond
        fits = micros % {"s": 10**6, "ms": 1000}.get(target.unit, 1) == 0
        fits &= target.unit != "ns" or value.year < 2262
    if not fits:
        raise UnfitError
    return value


def _printed(value, type_):
    """The number that a float means beside a decimal."""
    return Fraction(value if value.is_integer() else str(type_.to_pandas_dtype()(value)))


def _number(value, source, target):
    is_float = isinstance(value, float)
    if T.is_floating(target):
        found = float(_held(value, target)[0])
        as_printed = T.is_decimal(source) and math.isfinite(found)
        if value != value or (_printed(found, target) if as_printed else found) == value:
            return found
    elif is_float and not math.isfinite(value):
        pass
    elif T.is_decimal(target):
        digits = (_printed(value, source) if is_float else Fraction(value)) * 10**target.scale
        if digits.denominator == 1 and abs(digits) < 10**target.precision:
            return Decimal(f"{digits}E-{target.scale}")
    elif T.is_boolean(target):
        if value in (0, 1):
            return bool(value)
    elif value == int(value):
        limits = np.iinfo(target.to_pandas_dtype())
        if limits.min <= int(value) <= limits.max:
            return int(value)
    raise UnfitError


def comparable(value):
    """A Python value in which NaN equals NaN, a UUID is its bytes, and a date its midnight."""
    if isinstance(value, dict):
        return {name: comparable(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    if isinstance(value, dt.date):
        return pd.Timestamp(value)
    return value.bytes if isinstance(value, uuid.UUID) else "NaN" if value != value else value
