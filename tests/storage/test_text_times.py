"""Telling times from other text, and reading them, one value at a time."""

import datetime as dt
import random
import uuid

import pyarrow as pa
import pytest

import djoin
from djoin.storage.text.times import MISORDERED, Spelling, as_times, spellings_of

EXAMPLES = {
    Spelling.LOCAL: ["2024-01-31", "2024-01-31 08:00", "9999-12-31T23:59:59.123456789012"],
    Spelling.ZONED: ["2024-01-31T08:00Z", "2024-01-31 08:00:00.5+01", "2024-01-31T08:00:00-0530"],
    Spelling.CLOCK: ["8:00", "08:00:01.25"],
    Spelling.NUMBER: ["007", "-1.5", "1e+21", "20240131"],
    Spelling.WORD: [
        *("", "Maria 5", "v10", "12E3", "2024/01/31", "2024-Q3", "2024-01", "123-45-6789"),
        *("192.168.001.001", "H123", "May", "SW1A 1AA"),
    ],
    Spelling.OTHER_DATE: [
        *("1/10/2027", "15.07.2024 08:00", "2024-7-4", "Q3 2018", "Jan 5 2020", "5 January 2020"),
        *("05JAN2020", "Tue, 15 Nov 1994 08:12:31 GMT", "9:05 PM", "2024-01-31 8:00", "07/2024"),
    ],
    Spelling.MARKED_NUMBER: ["1,000", "1,000.00", "1.234,5", "1 000", "12,5", "$50", "5%"],
}


@pytest.mark.parametrize("spelling", EXAMPLES)
def test_spellings(spelling):
    values = pa.chunked_array([[None], EXAMPLES[spelling]], pa.string())
    found = dict(zip(values.to_pylist(), spellings_of(values), strict=True))
    assert found == {None: Spelling.NULL} | dict.fromkeys(EXAMPLES[spelling], spelling)


def test_random_codes_are_not_taken_for_dates():
    rng = random.Random(0)
    codes = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(50_000)]
    assert not set(spellings_of(pa.array(codes))) & set(MISORDERED)


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-31", "2024-01-31 08:00", "9999-12-31T23:59:59.9999990000"],
        ["2024-01-31T08:00:00.5Z", "2024-01-31T08:00:00+05:30", "2024-01-31T08:00:00.1000000Z"],
    ],
)
def test_timestamps_are_pythons(values):
    found = as_times(pa.array([*values, None, "NULL"]), "t").to_pylist()
    assert found == [*map(dt.datetime.fromisoformat, values), None, None]


def test_nanoseconds_times_of_day_and_no_value():
    assert as_times(pa.array(["1970-01-01 00:00:00.00000001"]), "t")[0].value == 10
    assert as_times(pa.array(["8:00"]), "t").to_pylist() == [dt.time(8)]
    assert as_times(pa.array([None], pa.string()), "t").type == pa.null()


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("1/10/2027", "date_format="),
        ("2026-02-31", "date_format="),
        ("-", r"nulls=\['-'\]"),
        ("2024-01-31T08:00Z", "dtype="),
        ("08:00", "in one way"),
        ("2024-01-31 08:00:00.0123456789", "at most 9"),
    ],
)
def test_errors_name_the_column_and_the_value(value, advice):
    with pytest.raises(djoin.InputError, match=f"'seen'.*'{value}'.*{advice}"):
        as_times(pa.array(["2024-01-31", value]), "seen")
