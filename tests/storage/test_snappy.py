"""djoin's Snappy decompression, against Arrow's."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tests.storage.snappy_streams import by_arrow, by_djoin, stream, varint


@pytest.mark.parametrize("pages", [1, 2, 3, 4, 11])
def test_every_kind_of_element(pages):
    for seed in range(40):
        rng = random.Random(seed)
        streams = [stream(rng) for _ in range(pages)]
        assert by_djoin(streams) == (by_arrow(streams) or []), seed


def test_what_a_compressor_writes():
    rng, rows = np.random.default_rng(0), 30_000
    columns = [
        *(np.arange(rows), np.zeros(rows), rng.random(rows), rng.integers(0, 10**6, rows)),
        *(rng.integers(0, 10**7, rows) / 100, rng.integers(0, 5000, rows, np.int32)),
        *(np.sort(rng.integers(0, rows // 3, rows)), np.arange(rows) // 50),
        np.array([f"/a/long/path/that/repeats/in/each/row/{x}" for x in range(rows)], "S"),
    ]
    wanted = [column.tobytes() for column in columns]
    assert by_djoin([(pa.compress(x, "snappy", asbytes=True), len(x)) for x in wanted]) == wanted


@pytest.mark.parametrize(
    ("four", "decoded"),
    [(b"\x0cabcd", b"abcd"), (b"\x04ab\x06\x02\x00", b"abab")],
    ids=["literal", "pair"],
)
@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize(
    ("element", "length"),
    [
        (b"\x02\x00\x00", 1),  # A copy from no distance.
        (b"\x02\x92\x01", 1),  # A copy from before the page, where another page's bytes lie.
        (b"\x03\x01\x00\x00\x80", 1),
        (b"\xfc\xff\xff\xff\xff", 1),  # A literal that is longer than the page.
        (b"\x04ab", 1),  # More bytes than the page says.
        (b"\x00a", 2),  # Fewer.
    ],
)
def test_damage_is_found_in_any_lane(element, length, before, four, decoded):
    sound = varint(1200) + four * 300, 1200
    size = 4 * before + 1 + length + 400
    damaged = varint(size) + four * before + b"\x00a" + element + four * 100, size
    assert by_djoin([sound] * 3) == [decoded * 300] * 3
    for place in range(4):
        assert by_djoin([*[sound] * place, damaged, *[sound] * (3 - place)]) is None
