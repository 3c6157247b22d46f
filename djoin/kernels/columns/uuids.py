"""Converts Arrow columns of UUIDs to and from their bytes and their text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.compiled import text_buffers

UUID = pa.uuid()

_SPELLING = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_ZERO = "00000000-0000-0000-0000-000000000000"
_HYPHENS_BEFORE = [8, 12, 16, 20]  # Counted in hexadecimal digits.


def uuid_bytes(column: pa.Array) -> pa.Array:
    """Return each UUID's 16 bytes, which sort as the UUIDs do, as ``large_binary``."""
    return column.storage.cast(pa.large_binary())


def uuid_text(column: pa.Array) -> pa.Array:
    """Return each UUID as text in its usual spelling: lower case, with four hyphens."""
    offsets, data = text_buffers(uuid_bytes(column).fill_null(bytes(16)))
    digits = np.frombuffer(data[offsets[0] : offsets[-1]].tobytes().hex().encode(), np.uint8)
    spelt = np.insert(digits.reshape(-1, 32), _HYPHENS_BEFORE, ord("-"), axis=1)
    text = _fixed_width(spelt.tobytes(), len(_ZERO)).cast(pa.large_string())
    return pc.if_else(column.storage.is_valid(), text, None)


def parse_uuids(text: pa.Array) -> pa.Array:
    """Return the UUIDs that ``large_string`` text spells, in either case, or raise ValueError."""
    if not pc.all(pc.match_substring_regex(text, _SPELLING), min_count=0).as_py():
        raise ValueError("it holds text that is no UUID")
    offsets, data = text_buffers(pc.replace_substring(text.fill_null(_ZERO), "-", ""))
    values = _fixed_width(bytes.fromhex(data[offsets[0] : offsets[-1]].tobytes().decode()), 16)
    return pc.if_else(text.is_valid(), values, None).cast(UUID)


def _fixed_width(data: bytes, width: int) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(width), len(data) // width, [None, pa.py_buffer(data)])
