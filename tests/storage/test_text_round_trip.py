"""Random tables that four programs write in random dialects come back equal, or are refused."""

import csv
import random
from dataclasses import dataclass
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import djoin
from djoin.storage.export.single_file import SingleFile

PIECES = [*'""\'\\,,;|\t\n  #', "\r\n", "a", "bc", "é", "語", "1", "0", "N", "NA", '""', "\\N"]
CODES = ["007", "7", "1.1", "1.10", "12E3", "12000", "+5", "1,000", "1.000", "12,5", "-0", "1e999"]
NAMES = ["k", "name", "unit price", "2024", "a,b", "x;y", 'size "', "n|a", "é", "#", "0.5"]


def text(rng, most=5):
    return "".join(rng.choices(PIECES, k=rng.randint(1, most)))


KINDS = [
    (pa.int64(), lambda rng: rng.randint(-(10 ** rng.randint(0, 18)), 10 ** rng.randint(0, 18))),
    (pa.float64(), lambda rng: rng.uniform(-1, 1) * 10.0 ** rng.randint(-20, 20)),
    (pa.float64(), lambda rng: round(rng.uniform(0, 999), 3)),
    (pa.decimal128(30, 6), lambda rng: Decimal(rng.randrange(10 ** rng.randint(1, 24))) / 10**6),
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    (pa.string(), text),
    (pa.string(), lambda rng: text(rng, 2)),
    (pa.string(), lambda rng: rng.choice(CODES)),
    (pa.string(), lambda rng: rng.choice(["x", "y z", '"open', 'shut"', '"Red" wine', "a;b"])),
]


def random_table(rng):
    length, columns = rng.choice([1, 2, 3, 5, 30]), {}
    width = rng.randint(1, 4)
    # A lone name that holds a separator would spell the header of a wider table.
    for name in rng.sample(NAMES if width > 1 else NAMES[:4], width):
        (type_, draw), nulls = rng.choice(KINDS), rng.choice([0, 0, 0.3])
        values = [None if rng.random() < nulls else draw(rng) for _ in range(length)]
        columns[name] = pa.array(values, type_)
    return pa.table(columns)


@dataclass
class Dialect:
    sep: str
    quote: str | None
    escape: str | None
    quote_all: bool
    line_end: str
    null: str
    decimal: str = "."


def random_dialect(rng):
    return Dialect(
        sep=rng.choice(",,;\t|"),
        quote=rng.choice(['"', '"', '"', "'", None]),
        escape=rng.choice([None, None, "\\"]),
        quote_all=rng.random() < 0.3,
        line_end=rng.choice(["\n", "\r\n"]),
        null=rng.choice(["", "", "NULL", "(none)"]),
    )


def csv_arguments(dialect):
    if not dialect.quote:  # The module would otherwise leave a carriage return unescaped.
        dialect.line_end = "\r\n"
    quoting = csv.QUOTE_ALL if dialect.quote_all else csv.QUOTE_MINIMAL
    return {
        "quotechar": dialect.quote,
        "quoting": quoting if dialect.quote else csv.QUOTE_NONE,
        "escapechar": dialect.escape,
        "doublequote": not dialect.escape,
        "lineterminator": dialect.line_end,
    }


def with_csv(table, path, dialect):
    rows = [[dialect.null if x is None else x for x in row.values()] for row in table.to_pylist()]
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=dialect.sep, **csv_arguments(dialect))
        writer.writerows([table.column_names, *rows])


def with_pandas(table, path, dialect):
    frame = pd.DataFrame(table.to_pydict(), dtype=object)
    frame.to_csv(path, index=False, sep=dialect.sep, na_rep=dialect.null, **csv_arguments(dialect))


def with_duckdb(table, path, dialect):
    dialect.quote = dialect.quote or '"'
    duckdb.from_arrow(table).write_csv(
        str(path),
        sep=dialect.sep,
        na_rep=dialect.null,
        quotechar=dialect.quote,
        escapechar=dialect.escape or dialect.quote,
        # DuckDB escapes only within quotes, so elsewhere a backslash would have two readings.
        quoting=csv.QUOTE_ALL if dialect.quote_all or dialect.escape else None,
    )


def with_polars(table, path, dialect):
    dialect.quote, dialect.escape = dialect.quote or '"', None
    types = set(table.schema.types)
    if dialect.sep == ";" and dialect.line_end == "\r\n" and pa.string() not in types:
        dialect.decimal = ","
    pl.from_arrow(table).write_csv(
        path,
        separator=dialect.sep,
        quote_char=dialect.quote,
        quote_style="always" if dialect.quote_all else "necessary",
        line_terminator=dialect.line_end,
        null_value=dialect.null,
        decimal_comma=dialect.decimal == ",",
    )


def is_same(written, found, dialect):
    """Whether a value is as it was written: as text, or as the number that the text spells."""
    if found is None or written is None:
        # These words are null among numbers, and an unquoted \N is null anywhere.
        return found is None and written in (None, "NA", "\\N")
    if isinstance(written, str) and isinstance(found, str):
        return written == found
    if isinstance(written, bool):
        return str(written).lower() == str(found).lower()
    if isinstance(written, Decimal) and isinstance(found, float):
        digits = len(written.normalize().as_tuple().digits)
        return written in (Decimal(repr(found)), Decimal(f"{found:.{digits - 1}e}"))
    if isinstance(written, str) and dialect.sep == ";":  # There, 12,5 spells a number.
        written = written.replace(",", ".")
    spelled = found.replace(dialect.decimal, ".") if isinstance(found, str) else found
    return Decimal(str(written)) == Decimal(str(spelled))


def is_json_float(written, found):
    """Whether a decimal came back as its nearest float, as a short JSON number does."""
    if not (isinstance(written, Decimal) and isinstance(found, float)):
        return False
    is_short = len(written.normalize().as_tuple().digits) <= 17 and abs(written) < 10**13
    return is_short and found == float(written)


def assert_same(table, frame, dialect):
    found = pa.Table.from_pandas(frame.compute(scheduler="sync"), preserve_index=False)
    assert found.column_names == table.column_names
    written, read = (
        # A row with no value is a blank row.
        [row for row in zip(*x.to_pydict().values(), strict=True) if set(row) - {None, "\\N", "NA"}]
        for x in (table, found)
    )
    assert len(read) == len(written)
    for expected, row in zip(written, read, strict=True):
        assert all(is_same(*pair, dialect) for pair in zip(expected, row, strict=True)), row


def round_trip(write, seed, path):
    """Check one table, and return whether it was read with the fewest options, and with all."""
    rng = random.Random(f"{write.__name__} {seed}")
    table, dialect = random_table(rng), random_dialect(rng)
    try:
        write(table, path, dialect)
    except csv.Error:  # A value needs an escape, and the dialect has none.
        return None
    # These leave no trace in a file, or one that could just as well be text.
    fewest = {"trim": False, "nulls": [dialect.null]}
    values = [*table.column_names, *(x for row in table.to_pylist() for x in row.values())]
    if dialect.quote != '"' or (dialect.escape and any("\\" in str(x) for x in values)):
        fewest |= {"quote": dialect.quote, "escape": dialect.escape}
    told = {"sep": dialect.sep, "header": 0, "decimal": dialect.decimal, "quote": dialect.quote}
    outcomes = []
    for options in (fewest, fewest | told | {"escape": dialect.escape or dialect.quote}):
        size = rng.choice([200, 2**20])
        try:
            with dask.config.set({"djoin.partition-size": size}):
                assert_same(table, djoin.read(path, **options), dialect)
        except djoin.InputError:
            outcomes.append(False)
        except Exception as error:
            error.add_note(f"seed {seed}, {options}, {path.read_bytes()!r}")
            raise
        else:
            outcomes.append(True)
    return outcomes


@pytest.mark.parametrize("write", [with_csv, with_pandas, with_duckdb, with_polars])
@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 1500), marks=pytest.mark.exhaustive)], ids=str
)
def test_a_table_comes_back_equal_or_is_refused(tmp_path, write, seeds):
    outcomes = [x for seed in seeds if (x := round_trip(write, seed, tmp_path / "a.csv"))]
    with_fewest, with_all = (sum(read) / len(outcomes) for read in zip(*outcomes, strict=True))
    assert with_fewest > 0.7
    assert with_all > 0.95


def written(table, path):
    """Write a table as a command's ``-o`` does."""
    frame = dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 2)
    format = path.suffixes[0][1:]
    SingleFile(path, overwrite=True).write_text(frame, None, format=format)
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.jsonl"])
@pytest.mark.parametrize("width", [1, 3])
def test_a_row_of_nulls_that_djoin_wrote_is_read_back(tmp_path, name, width):
    values = [None, 1, None, 2, None]
    path = written(pa.table(dict.fromkeys("abc"[:width], values)), tmp_path / name)
    sep = "\t" if name == "a.tsv" else ","
    for found in (
        djoin.read(path).compute(),
        pd.read_json(path, lines=True) if name == "a.jsonl" else pd.read_csv(path, sep=sep),
        duckdb.sql(f"from '{path}'").df(),
    ):
        assert pa.table(found).select(range(width)).to_pydict() == dict.fromkeys(
            "abc"[:width], values
        )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    "values",
    [
        [Decimal(0), None, Decimal("0.0000001"), Decimal("-12345678901.1234567891")],
        ["\ufeffa", "b"],
        ["x;y", "1;2", "3;4"],
        ["x\ty", "1\t2", "3\t4"],
    ],
    ids=["small decimals", "a byte-order mark", "semicolons", "tabs"],
)
def test_a_column_that_djoin_wrote_is_read_back(tmp_path, name, values):
    path = written(pa.table({"v": values}), tmp_path / name)
    assert pa.table(djoin.read(path).compute())["v"].to_pylist() == values


def test_only_an_empty_row_with_no_quotes_is_blank(tmp_path):
    (path := tmp_path / "a.csv").write_text('a,b\n1,2\n"",\n"",""\n,\n\n,,,\n')
    assert len(djoin.read(path)) == 3


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 1000), marks=pytest.mark.exhaustive)], ids=str
)
def test_what_djoin_writes_comes_back_whole_or_is_refused(tmp_path, name, seeds):
    refused, plain = 0, Dialect(",", '"', None, False, "\n", "")
    for seed in seeds:
        rng = random.Random(seed)
        table = random_table(rng)
        table = table.rename_columns(rng.sample([*NAMES, "a\tb"], table.num_columns))
        path = written(table, tmp_path / name)
        try:
            found = pa.table(djoin.read(path).compute(scheduler="sync"))
        except djoin.InputError:
            refused += 1
            continue
        assert found.column_names[: table.num_columns] == table.column_names, seed
        for label in table.column_names:
            pairs = zip(table[label].to_pylist(), found[label].to_pylist(), strict=True)
            for pair in pairs:
                is_float = name == "a.jsonl" and is_json_float(*pair)
                assert is_float or is_same(*pair, plain), (seed, label)
    assert refused < 0.15 * len(seeds)
