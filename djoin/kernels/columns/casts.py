"""The exact cast: it gives an Arrow column another type, at every depth, or raises.

Arrow's own cast parses text, rounds floats to decimals, cuts times to dates, drops a struct's
fields, and can corrupt a list of nulls. So nested values are taken apart here, and Arrow converts
only flat values of one kind.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

types = pa.types

# The metadata of a struct's field that its table has dropped. A cast leaves such a field out.
DROPPED = {b"djoin.dropped": b""}

# A value can be cast only to a type of its own kind.
_KINDS: tuple[tuple[Callable[[pa.DataType], bool], ...], ...] = (
    (types.is_boolean, types.is_integer, types.is_floating, types.is_decimal),
    (types.is_string, types.is_large_string, types.is_string_view),
    (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
    (types.is_date, lambda x: types.is_timestamp(x) and x.tz is None),
    (types.is_timestamp,),
    (types.is_time,),
    (types.is_duration,),
    (types.is_struct,),
    (types.is_map,),
    (lambda x: hasattr(x, "value_field"),),
)
_SHOWN_CHARACTERS = 100


def cast_exactly(column: Any, target: pa.DataType) -> Any:
    """Cast an Arrow column. Raise ValueError, naming the field and a value, if one would change.

    A float beside a decimal means the number that it prints as. A struct's fields go by name, and
    one that only the target has is null. The column's own NaN is null unless the target is a float.
    """
    if column.type == target:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([_cast(chunk, target, "") for chunk in column.chunks], target)
    return _cast(column, target, "")


def items_of(lists: pa.Array) -> tuple[Any, pa.Array]:
    """Return the length of each list or map, which is 0 for a null, and all their items."""
    if types.is_map(lists.type):
        lists = lists.view(pa.list_(lists.type.field(0)))
    return pc.list_value_length(lists).fill_null(0).to_numpy(), lists.flatten()


def _cast(array: pa.Array, target: pa.DataType, path: str) -> pa.Array:
    """Cast the values of the field at ``path``, which is empty for the column itself."""
    source = array.type
    if source == target:
        return array
    if types.is_dictionary(source) or types.is_dictionary(target):
        return _cast_dictionary(array, target, path)
    if not path and types.is_floating(source) and not types.is_floating(target):
        array = pc.if_else(pc.is_nan(array), None, array)
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if isinstance(source, pa.BaseExtensionType) or isinstance(target, pa.BaseExtensionType):
        return _cast_extension(array, target, path)
    if _kind(source) != _kind(target):
        raise _misfit(array.drop_null(), target, path)
    if types.is_struct(target):
        return _cast_struct(array, target, path)
    if types.is_nested(target):
        return _cast_list(array, target, path)
    with suppress(pa.ArrowInvalid):
        return _converted(array, target)
    while len(array) > 1:  # Halve the values until the first that doesn't fit is left.
        half = len(array) // 2
        try:
            _converted(array[:half], target)
            array = array[half:]
        except pa.ArrowInvalid:
            array = array[:half]
    raise _misfit(array, target, path)


def _kind(type_: pa.DataType) -> object:
    return next((tests for tests in _KINDS if any(test(type_) for test in tests)), type_)


def _misfit(values: pa.Array, target: pa.DataType, path: str) -> ValueError:
    return _error(
        path, f"holds {_shown(values)} ({values.type}), which has no exact {target} value"
    )


def _error(path: str, fault: str) -> ValueError:
    return ValueError(f"its field {path.removeprefix('.')!r} {fault}" if path else f"it {fault}")


def _shown(values: pa.Array) -> str:
    """Return the first value, for a message. Arrow spells the times that Python can't hold."""
    if types.is_temporal(values.type) or types.is_decimal(values.type):
        return str(values[:1].cast(pa.string())[0])
    if types.is_floating(values.type):
        return str(values[:1].to_numpy(zero_copy_only=False)[0])
    return repr(values[0].as_py())[:_SHOWN_CHARACTERS]


def _cast_dictionary(array: pa.Array, target: pa.DataType, path: str) -> pa.Array:
    if not types.is_dictionary(target):
        return _cast(array.dictionary_decode(), target, path)
    if types.is_dictionary(array.type):
        # This keeps the categories and their order. It may fail on one that no row has.
        with suppress(ValueError):
            values = _cast(array.dictionary, target.value_type, path)
            indices = array.indices.cast(target.index_type)
            return pa.DictionaryArray.from_arrays(indices, values, ordered=target.ordered)
    coded = _cast(array, target.value_type, path).dictionary_encode()
    if len(coded.dictionary) - 1 > np.iinfo(target.index_type.to_pandas_dtype()).max:
        raise _error(path, f"holds {len(coded.dictionary)} values, too many for {target}")
    return pa.DictionaryArray.from_arrays(
        coded.indices.cast(target.index_type), coded.dictionary, ordered=target.ordered
    )


def _cast_extension(array: pa.Array, target: pa.DataType, path: str) -> pa.Array:
    """Cast by way of the storage, as between a UUID and its bytes."""
    names = {x.extension_name for x in (array.type, target) if isinstance(x, pa.BaseExtensionType)}
    # A column of pandas' periods or intervals isn't the numbers that it is stored as.
    if len(names) > 1 or (not path and names.pop().startswith("pandas.")):
        raise _misfit(array.drop_null(), target, path)
    if isinstance(array.type, pa.BaseExtensionType):
        return _cast(array.storage, target, path)
    return target.wrap_array(_cast(array, target.storage_type, path))


def _cast_struct(array: pa.Array, target: pa.DataType, path: str) -> pa.Array:
    names, fields = array.type.names, array.flatten()
    if names != target.names:
        for field, values in zip(array.type, fields, strict=True):
            is_kept = names.count(field.name) == target.names.count(field.name) == 1
            if not is_kept and field.metadata != DROPPED:
                held = f", with {_shown(x)}" if len(x := values.drop_null()) else ""
                raise _error(f"{path}.{field.name}", f"is new{held}")
        by_name = dict(zip(names, fields, strict=True))
        fields = [by_name.get(name, pa.nulls(len(array))) for name in target.names]
    children = [
        _cast_field(values, field, f"{path}.{field.name}", array.null_count)
        for values, field in zip(fields, target, strict=True)
    ]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=_null_mask(array))


def _cast_field(values: pa.Array, field: pa.Field, path: str, null_parents: int = 0) -> pa.Array:
    if not field.nullable and values.null_count > null_parents:
        raise _error(path, "holds a null, but is required")
    return _cast(values, field.type, path)


def _cast_list(array: pa.Array, target: pa.DataType, path: str) -> pa.Array:
    """Cast lists of any layout, or maps."""
    (lengths, items), mask = items_of(array), _null_mask(array)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    if types.is_map(target):
        keys = _cast_field(items.field(0), target.key_field, f"{path}.key")
        values = _cast_field(items.field(1), target.item_field, f"{path}.value")
        return pa.MapArray.from_arrays(offsets, keys, values, target, mask=mask)
    items = _cast_field(items, target.value_field, f"{path}.element")
    if types.is_fixed_size_list(target):
        is_valid, size = array.is_valid().to_numpy(zero_copy_only=False), target.list_size
        if (is_wrong := is_valid & (lengths != size)).any():
            raise _misfit(array[is_wrong.argmax() :], target, path)
        if mask is not None:  # A null list has its items too.
            slots = np.repeat(is_valid, size)
            items = items.take(pa.array(np.cumsum(slots) - 1, mask=~slots))
        return pa.FixedSizeListArray.from_arrays(items, type=target, mask=mask)
    is_view = types.is_list_view(target) or types.is_large_list_view(target)
    places = (offsets[:-1], lengths) if is_view else (offsets,)
    return type(pa.nulls(0, target)).from_arrays(*places, items, type=target, mask=mask)


def _null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def _converted(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast flat values to a type of their kind. Raise ArrowInvalid if one would change."""
    source = array.type
    if _is_checked_by_arrow(source, target):
        return array.cast(target)
    found = _nearest(array, target)
    back = _nearest(found, source)
    if types.is_floating(source):  # NaN equals nothing, and Arrow can't compare float16.
        ours, theirs = (x.cast(pa.float64()).fill_null(0).to_numpy() for x in (array, back))
        is_same = np.array_equal(ours, theirs, equal_nan=True)
    else:
        is_same = back.equals(array)
    if not is_same:
        raise pa.ArrowInvalid
    return found


def _is_checked_by_arrow(source: pa.DataType, target: pa.DataType) -> bool:
    """Return whether Arrow's own cast between two types of one kind is either exact or raises."""
    if types.is_decimal128(source) and types.is_decimal128(target):
        return bool(source.scale == target.scale)
    rounded = types.is_boolean, types.is_floating, types.is_decimal, types.is_date
    is_wider_float = (source, target) == (pa.float32(), pa.float64())
    return is_wider_float or not any(test(x) for test in rounded for x in (source, target))


def _nearest(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert numbers or times, which may round them. Raise ArrowInvalid if one is out of range."""
    source = array.type
    if types.is_temporal(source):
        return array.cast(target)
    if types.is_boolean(source):
        return _nearest(array.cast(pa.int8()), target)
    if types.is_boolean(target):
        return _nearest(array, pa.int8()).cast(target)
    if types.is_floating(target):
        # By way of text, since Arrow's cast of a decimal may miss the nearest float.
        numbers = array.cast(pa.string()) if types.is_decimal(source) else array
        return numbers.cast(target, safe=False)
    if types.is_floating(source):
        return _from_floats(array, target)
    if types.is_integer(source) and types.is_integer(target):
        return array.cast(target)
    # Arrow rescales a decimal in its own width, and judges an integer by its type's precision.
    for type_ in (source, target):
        array = array.cast(pa.decimal256(76, getattr(type_, "scale", 0)))
    return array.cast(target)


def _from_floats(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert floats to integers, or to the decimals that they print as."""
    wide = array.cast(pa.float64())
    values = wide.fill_null(0).to_numpy()
    # The ranges are checked here, since Arrow's results beyond them depend on the processor.
    if types.is_integer(target):
        limits = np.iinfo(target.to_pandas_dtype())
        if not ((values >= float(limits.min)) & (values < float(limits.max + 1))).all():
            raise pa.ArrowInvalid
        return wide.cast(target)
    sizes = np.abs(values[values != 0])
    smallest, limit = 10.0**-target.scale / 2, 10.0 ** (target.precision - target.scale) * 2
    if not ((sizes > smallest) & (sizes < limit)).all():
        raise pa.ArrowInvalid
    if types.is_float16(array.type):  # Arrow prints these as float32.
        text = pa.array(array.to_numpy(zero_copy_only=False).astype(str))
        text = pc.if_else(array.is_valid(), text, None)
    else:
        text = array.cast(pa.string())
    # A large whole float prints without its last digits, but means itself.
    is_large = np.abs(values) >= 2.0 ** (np.finfo(array.type.to_pandas_dtype()).nmant + 1)
    if is_large.any():
        digits = wide.filter(is_large).cast(pa.decimal256(76, 0)).cast(pa.string())
        text = pc.replace_with_mask(text, is_large, digits)
    return text.cast(pa.decimal256(76, target.scale)).cast(target)
