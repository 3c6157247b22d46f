"""``thousands=``, ``date_format=``, the spellings of ``dtype=``, and the advice that names them."""

import datetime as dt
import random
import uuid
from collections import Counter
from decimal import Decimal

import dask
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.storage.test_delimited import save as save
from tests.storage.test_text_rules import MANY, advice
from tests.support import keyed, rows

MONEY = pd.ArrowDtype(pa.decimal128(15, 2))


def column(path, **options):
    return djoin.read(path, **options).compute().k


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,000", "-12,34,567", "5"], {"thousands": ","}, [1000, -1234567, 5]),
        (["1,000", "1.250"], {"thousands": ","}, [1000, 1.25]),
        (["1.000", "1.234,5"], {"thousands": ".", "decimal": ","}, [1000, 1234.5]),
        (["1\u202f000,5"], {"thousands": "\u202f", "decimal": ","}, [1000.5]),
        (["1,000.10"], {"thousands": ",", "dtype": {"k": "decimal(15,2)"}}, [Decimal("1000.10")]),
        (["1,000"], {"thousands": ",", "dtype": "str"}, ["1,000"]),
        (["1,000", "1,5"], {"thousands": ","}, ["1,000", "1,5"]),
        (["1,000", "a,b", "0,123"], {"thousands": ","}, ["1,000", "a,b", "0,123"]),
    ],
)
def test_thousands(save, values, options, expected):
    path = save("a.csv", "k;v\n" + "".join(f"{value};x\n" for value in values))
    assert column(path, **options).tolist() == expected


def test_thousands_that_first_come_late(save):
    path = save("a.csv", "k\n" + "999\n" * MANY + '"1,000"\n')
    options, _ = advice(lambda: column(path))
    assert options[0] == {"thousands": ","}
    assert column(path, **options[0]).iloc[-1] == 1000


@pytest.mark.parametrize("other", ["decimal", "float", "csv"])
def test_amounts_with_marks_against_numbers(save, other):
    bank = save("bank.csv", 'k\n"1,000.00"\n4.35\n')
    ledger = {
        "decimal": keyed([Decimal("1000"), Decimal("4.35")], dtype=MONEY),
        "float": keyed([1000.0, 4.35]),
        "csv": save("ledger.csv", "k\n1000.0\n4.350\n"),
    }[other]
    options, _ = advice(lambda: djoin.join(bank, ledger, "k").compute())
    assert options[0] == {"thousands": ","}
    assert len(djoin.join(djoin.read(bank, **options[0]), ledger, "k")) == 2


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("other", ["date32[pyarrow]", "datetime64[ns]", "csv"])
def test_dates_in_another_spelling_against_dates(save, format, other):
    text = "k\n01/02/2026\n" if format == "csv" else '{"k": "01/02/2026"}\n'
    path, days = save(f"a.{format}", text), [dt.date(2026, 2, 1), dt.date(2026, 1, 2)]
    if other == "csv":
        dates = save("b.csv", "k,v\n2026-02-01,0\n2026-01-02,1\n")
    else:
        dates = keyed(days, dtype=other, v=[0, 1])
    options, _ = advice(lambda: djoin.join(path, dates, "k").compute())
    for position in (0, 1):
        found = djoin.join(djoin.read(path, **options[position]), dates, "k")
        assert rows(found, "v") == Counter([(position,)])


@pytest.mark.parametrize(
    "format",
    ["%d/%m/%Y", "%b %d, %Y %I:%M %p", "%Y%m%d", "%d.%m.%Y %H:%M:%S.%f", "%Y %j %H:%M:%S %z"],
)
def test_formats_read_as_pythons_strptime_does(save, format):
    rng, zone = random.Random(0), dt.timezone(dt.timedelta(hours=5.5))
    start = dt.datetime(1000, 1, 1, tzinfo=zone)
    values = [(start + dt.timedelta(rng.uniform(0, 3e6))).strftime(format) for _ in range(500)]
    path = save("a.csv", "k,v\n" + "".join(f'"{x}",1\n' for x in [*values, "", "NULL"]))
    with dask.config.set({"djoin.partition-size": 4000}):
        found = rows(djoin.read(path, date_format={"k": format}), "k")
    assert found == Counter([(dt.datetime.strptime(x, format),) for x in values] + [(None,)] * 2)


@pytest.mark.parametrize(
    ("value", "format", "dtype", "expected"),
    [
        ("9:05 PM", "%I:%M %p", None, dt.time(21, 5)),
        ("1.2.2026", "%d.%m.%Y", pa.date32(), dt.date(2026, 2, 1)),
        ("1.2.2026", "%d.%m.%Y", "datetime64[s]", dt.datetime(2026, 2, 1)),
        ("1.2.2026", "%d.%m.%Y", "datetime64[us, CET]", pd.Timestamp("2026-01-31 23:00Z")),
    ],
)
def test_a_format_with_a_dtype(save, value, format, dtype, expected):
    path = save("a.csv", f"k,v\n{value},1\n")
    assert column(path, date_format={"k": format}, dtype={"k": dtype}).tolist() == [expected]


@pytest.mark.parametrize(
    ("good", "bad", "format"),
    [
        ("28/02/2026", "31/02/2026", "%d/%m/%Y"),
        ("28/02/2026", "now", "%d/%m/%Y"),
        ("28/02/2026", "28/02/2026 08:00", "%d/%m/%Y"),
        ("1960 23:59:00", "1960 23:59:60", "%Y %H:%M:%S"),
        ("2024 366", "2026 366", "%Y %j"),
    ],
)
def test_a_value_that_doesnt_fit_its_format(save, good, bad, format):
    path = save("a.csv", f"k,note\n{good},{bad}\n\n" + f"{good},x\n" * 500 + f"{bad},x\n")
    for size in (1000, "1MiB"):
        with (
            dask.config.set({"djoin.partition-size": size}),
            pytest.raises(djoin.InputError, match=f"holds '{bad}' in line 504"),
        ):
            column(path, date_format={"k": format})


def test_a_format_in_json_lines_takes_numbers_too(save):
    path = save("a.jsonl", '{"k": 20260201}\n{"k": null}\n')
    assert rows(djoin.read(path, date_format={"k": "%Y%m%d"})) == Counter(
        [(dt.datetime(2026, 2, 1),), (None,)]
    )


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        (pa.decimal128(15, 2), '"4.35"', Decimal("4.35")),
        (pa.decimal256(50, 2), '"4.35"', Decimal("4.35")),
        (pa.date32(), '"2026-02-01"', dt.date(2026, 2, 1)),
        (pa.time64("us"), '"08:00"', dt.time(8)),
        (pa.timestamp("ms", "UTC"), '"2026-02-01T08:00Z"', pd.Timestamp("2026-02-01T08:00Z")),
        (pa.uuid(), f'"{uuid.UUID(int=7)}"', uuid.UUID(int=7)),
        (pa.list_(pa.int64()), "[1]", [1]),
        (
            pa.struct({"a": pa.list_(pa.string()), "b": pa.int64()}),
            '{"a": ["x"], "b": 1}',
            {"a": ["x"], "b": 1},
        ),
    ],
    ids=str,
)
def test_a_dtype_as_it_is_printed(save, dtype, text, expected):
    path = save("a.jsonl", f'{{"k": {text}}}\n')
    frame = djoin.read(path, dtype={"k": dtype})
    for spelled in ({"k": frame.k.dtype.name}, frame.dtypes):
        found = column(path, dtype=spelled)
        assert (found.dtype, found.tolist()) == (frame.k.dtype, [expected])


@pytest.mark.parametrize("value", ["7.005", "12345678901234"])
def test_a_decimal_is_never_rounded(save, value):
    with pytest.raises(djoin.InputError, match=value):
        column(save("a.csv", f"k\n{value}\n"), dtype="DECIMAL(15, 2)")


@pytest.mark.parametrize(
    "dtype",
    [
        *("money", "decimal(0,2)", "decimal(99,2)", "list<", "a,b", "(", "datetime64", 5, ["x"]),
        *("datetime64[us, Mars]", "timestamp[us, tz=Mars][pyarrow]", "period[D]", "interval"),
        *(pa.list_(pa.int8()), pa.null(), "date32", "complex128"),
    ],
    ids=str,
)
def test_a_bad_dtype(save, dtype):
    with pytest.raises(djoin.InputError):
        column(save("a.csv", "k,v\nx y,1\n"), dtype={"k": dtype})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv", {"thousands": "."}, "Pass decimal=',' too"),
        ("a.csv", {"thousands": "1"}, "one character"),
        ("a.csv", {"date_format": "%Y"}, "a dict by column"),
        ("a.csv", {"date_format": {"k": "%Q"}}, "strptime"),
        ("a.csv", {"date_format": {"k": "mixed"}}, "strptime"),
        ("a.csv", {"date_format": {"j": "%Y"}}, "no column 'j'"),
        ("a.csv", {"date_format": {"k": "%Y"}, "dtype": {"k": "int64"}}, "a date or a time"),
        ("a.jsonl", {"thousands": ","}, "thousands= is for CSV"),
        ("a.parquet", {"thousands": ","}, "thousands= is for text files"),
        ("a.parquet", {"date_format": {"k": "%Y"}}, "date_format= is for text files"),
    ],
)
def test_options_that_dont_apply(save, tmp_path, name, options, message):
    save("a.csv", "k\n2026\n")
    save("a.jsonl", '{"k": 2026}\n')
    pd.DataFrame({"k": [2026]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(djoin.InputError, match=message):
        djoin.read(tmp_path / name, **options)
