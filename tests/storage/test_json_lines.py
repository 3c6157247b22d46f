"""JSON Lines comes back as Python's own parser reads it, whichever parser took each line."""

import json
import math
import random
from decimal import Decimal

import dask
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import djoin
from djoin.storage.text import source
from djoin.storage.text.jsonl import json_lines, json_values

LONG = "123456789012345.678"


@pytest.fixture
def save(tmp_path):
    def saved(*lines, name="a.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("\n".join(lines).encode())
        return path

    return saved


@pytest.fixture
def small_pieces(monkeypatch):
    """Sample only a file's first lines, and parse a few lines at a time."""
    monkeypatch.setattr(source, "_SAMPLE_BYTES", 2000)
    monkeypatch.setattr(json_lines, "_PIECE_BYTES", 300)
    monkeypatch.setattr(json_lines, "_FIRST_BYTES", 100)


@pytest.fixture
def late(save, small_pieces):
    """Give a function that saves a field with one value all through the sample, then another."""
    return lambda first, last: save(*[f'{{"v": {first}}}'] * 400, f'{{"v": {last}}}')


def values(column):
    return pa.array(column, from_pandas=True).to_pylist()


def read(path, **options):
    return {name: values(x) for name, x in djoin.read(path, **options).compute().items()}


def choice(*spellings):
    return lambda rng: rng.choice(spellings)


def string(rng):
    parts = ["a", "é", "\U0001f600", '"', "\\", "\n", "\0", "}{", ": 1,", "\u2028", "long enough"]
    return json.dumps(
        "".join(rng.choices(parts, k=rng.randrange(6))), ensure_ascii=rng.random() < 0.5
    )


def list_of(item):
    return lambda rng: f"[{','.join(maybe(item, rng) for _ in range(rng.randrange(3)))}]"


def object_of(**fields):
    def spelled(rng):
        names = rng.sample(list(fields), rng.randint(0, len(fields)))
        return "{" + ", ".join(f'"{x}": {maybe(fields[x], rng)}' for x in names) + "}"

    return spelled


def maybe(kind, rng):
    return "null" if rng.random() < 0.1 else kind(rng)


FLAT = [
    lambda rng: str(rng.randint(-9, 999)),
    lambda rng: str(rng.getrandbits(64) - 2**63),
    lambda rng: str(rng.getrandbits(rng.choice([64, 90]))),
    lambda rng: repr(rng.random() * 10 ** rng.randint(-20, 20)),
    lambda rng: f"{rng.random():.{rng.choice([2, 15, 25])}e}",
    choice("-0", "-0.0", "1.10", "1E2", "5e-324", "1e308", str(2**53), str(-(2**53) - 1)),
    choice(LONG, "0.33333333333333333333", "1e400", "-1e-400", f"0.{'0' * 400}1"),
    lambda rng: f"{rng.randrange(10**13, 10**16)}.{rng.choice(['0', '00', '5', '01'])}",
    choice("NaN", "Infinity", "-Infinity"),
    choice("true", "false"),
    choice('"2024-01-01"', '"2024-01-01 12:00:00"', '"2024-01-01T00:00:00Z"'),
    choice('"NA"', '""', '"007"', '"null"', '" x "', '"\\ud83d"'),
    string,
    choice("null"),
]
NAMES = ["k", "v", "né", 'a"b', "a/b", "", "a rather long name"]


def random_kind(rng, depth=0):
    roll = rng.random()
    if roll < 0.15 and depth < 2:
        return list_of(random_kind(rng, depth + 1))
    if roll < 0.3 and depth < 2:
        return object_of(k=random_kind(rng, depth + 1), z=random_kind(rng, depth + 1))
    if roll < 0.5:
        usual, rare, share = rng.choice(FLAT), random_kind(rng, depth + 1), rng.choice([0.01, 0.3])
        return lambda rng: (rare if rng.random() < share else usual)(rng)
    return rng.choice(FLAT)


def random_lines(rng):
    kinds = {name: random_kind(rng) for name in rng.sample(NAMES, rng.randint(1, 4))}
    colon, comma = rng.choice([(":", ","), (": ", ", "), ("\t:  ", " ,\t")])
    for number in range(rng.choice([3, 40, 150])):
        names = [name for name in kinds if not number or rng.random() < 0.9]
        names += rng.choices(list(kinds), k=rng.random() < 0.02)  # A repeated field.
        rng.shuffle(names)
        keys = [json.dumps(name, ensure_ascii=rng.random() < 0.5) for name in names]
        keys = [key.replace("/", "\\/") if rng.random() < 0.05 else key for key in keys]
        pairs = (key + colon + maybe(kinds[x], rng) for key, x in zip(keys, names, strict=True))
        yield rng.choice(["", "", " ", "\n"]) + "{" + comma.join(pairs) + rng.choice(["}", "} \r"])


def exact(text):
    return json.loads(text, parse_float=Decimal, parse_constant=Decimal)


def same(found, written):
    """Whether a value holds all that was written, which ``exact`` has parsed."""
    if isinstance(written, str):
        return found == written.replace("\ud83d", "\\ud83d")
    if isinstance(found, str):
        return written is not None and repr(exact(found)) == repr(written)
    if isinstance(written, list):
        return len(found) == len(written) and all(map(same, found, written))
    if isinstance(written, dict):
        return found.keys() >= written.keys() and all(same(found[x], written.get(x)) for x in found)
    if isinstance(written, Decimal) and written.is_nan():
        return found is None or math.isnan(found)
    if isinstance(written, Decimal) and isinstance(found, float):
        digits = max(1, len(written.as_tuple().digits))
        return written in (Decimal(repr(found)), Decimal(f"{found:.{digits - 1}e}"))
    return found == written and (found is None) == (written is None)


def outcome(path, **options):
    try:
        frame = djoin.read(path, **options).compute()
    except djoin.InputError as error:
        return str(error)
    return {name: (str(x.dtype), values(x)) for name, x in frame.items()}


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 1000), marks=pytest.mark.exhaustive)], ids=str
)
def test_random_lines_are_read_as_python_reads_them(save, small_pieces, monkeypatch, seeds):
    refused = 0
    for seed in seeds:
        rng = random.Random(seed)
        lines = list(random_lines(rng))
        path, rows = save(*lines), list(map(exact, lines))
        options = rng.choice([{}, {}, {"dtype": str}, {"columns": list(rows[0])[:1]}])
        # On threads, either of two blocks that fail could be the first to.
        with dask.config.set({"djoin.partition-size": rng.choice([3000, 10**6])}, scheduler="sync"):
            found = outcome(path, **options)
            with monkeypatch.context() as patch:
                patch.setattr("djoin.kernels.json_lines.Scanner.scan", lambda *_: None)
                by_python = outcome(path, **options)
            # Both parsers give the same types and values, or the same error. NaN equals no NaN.
            assert found == by_python or repr(found) == repr(by_python), seed
            if isinstance(found, str):  # Only a value after the sample can be a surprise.
                assert path.stat().st_size >= 2000, seed
                assert "dtype=" in found, seed
                found, refused = outcome(path, **options | {"dtype": str}), refused + 1
        assert list(found) == options.get("columns", list(rows[0])), seed
        for name, (_, column) in found.items():
            assert same(column, [row.get(name) for row in rows]), (seed, name)
    assert refused < len(seeds) / 4


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 2500), marks=pytest.mark.exhaustive)], ids=str
)
def test_a_damaged_line_is_refused_if_python_refuses_it(save, small_pieces, seeds):
    good = '{"k": 10.5, "v": [1, {"z": "a\\"b"}], "t": true, "n": -12}'
    for seed in seeds:
        rng = random.Random(seed)
        at = rng.randrange(len(good))
        bad = good[:at] + rng.choice(["", *'{}[]":,\\0e.-\n\0']) + good[at + rng.randrange(3) :]
        options = rng.choice([{}, {"dtype": {"k": str, "t": str, "n": str}}])
        found = outcome(save(*[good] * 40, bad, good), **options)
        try:
            rows = [exact(line) for line in bad.split("\n") if line.strip()]
        except ValueError:
            assert "isn't one JSON object" in found, bad
        else:
            for name, (_, column) in {} if isinstance(found, str) else found.items():
                assert same(column[40:-1], [row.get(name) for row in rows]), bad


def test_ordinary_lines_never_need_pythons_parser(save, small_pieces, monkeypatch):
    line = (
        '{"id": 1234567890123456789, "né": "2024-01-01", "x": 0.10000000000000001, "wee": 1e-300, '
        '"ok": true, "s": {"id": 1234567890123456789, "at": [0.5]}, "code": 1.10, "none": %s}'
    )
    path = save(*[line % "null"] * 50, line % "7")
    monkeypatch.setattr(json_values, "parse_row", None)
    expected = json.loads(line % '"7"') | {"code": "1.10"}
    assert {name: x[-1] for name, x in read(path, dtype={"code": str}).items()} == expected
    assert read(path, columns=["S"]) == {"S": [expected["s"]] * 51}


@pytest.mark.parametrize(
    "bad",
    ['{"v": 1}{"v": 2}', '{"v":\n1}', '{"v": 1}{"v":\n2}', "null", '{"v": 1', "[1]\n[2]"],
    ids=range(6),
)
@pytest.mark.parametrize("before", [0, 400])
def test_a_line_must_be_one_object(save, small_pieces, bad, before):
    with (
        dask.config.set({"djoin.partition-size": 3000}),
        pytest.raises(djoin.InputError, match=f"Line {before + 2} of .*a.jsonl isn't one JSON"),
    ):
        read(save("", *['{"v": 0}'] * before, bad))


def test_late_bytes_that_arent_utf8(late):
    path = late('"a"', '"é"')
    path.write_bytes(path.read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(djoin.InputError, match="encoding='cp1252'"):
        read(path)
    assert read(path, encoding="cp1252")["v"][-1] == "é"


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb"])
def test_other_programs_files(tmp_path, writer):
    data = {"k": [2**62 + 1, 2], "t": ["2024-01-01", 'é/"\n'], "x": [0.5, None], "l": [[1], []]}
    path, table = tmp_path / "a.jsonl", pa.table(data)
    if writer == "pandas":
        pd.DataFrame(data).to_json(path, orient="records", lines=True)
    elif writer == "polars":
        pl.from_arrow(table).write_ndjson(path)
    else:
        duckdb.from_arrow(table).query("rows", f"COPY rows TO '{path}'")
    assert read(path) == data


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("1", '"NA"'),
        ("1.5", '"NULL"'),
        ("true", '"N/A"'),
        ("1", str(2**64)),
        ("1.5", str(2**53 + 1)),
        ("1.5", f"{2**53 + 1}.0"),
        ("1.5", "1e400"),
        ("1.5", "true"),
        ("[1.5]", f"[{LONG}]"),
        ("[1.5]", f"[{2**53 + 1}]"),
    ],
)
def test_a_value_that_doesnt_fit_is_text_or_an_error(save, late, first, last):
    expected = [first, last.strip('"')]
    assert read(save(f'{{"v": {first}}}', f'{{"v": {last}}}'))["v"] == expected
    path = late(first, last)
    with pytest.raises(djoin.InputError, match="'v' of .*a.jsonl .* dtype={'v': 'str'}"):
        read(path)
    assert read(path, dtype={"v": "str"})["v"][-2:] == expected


def test_a_struct_has_the_fields_of_the_first_block(save, late):
    first, last = '{"a": 1}', '{"a": 1, "b": 2}'
    structs = [{"a": 1, "b": None}, {"a": 1, "b": 2}]
    assert read(save(f'{{"v": {first}}}', f'{{"v": {last}}}'))["v"] == structs
    with pytest.raises(djoin.InputError, match="dtype={'v': 'str'}"):
        read(late(first, last))
    assert read(late(first, last), dtype={"v": "str"})["v"][-2:] == [first, last]


@pytest.mark.parametrize("long", [LONG, "-99999999999999.99"])
def test_a_long_fraction_keeps_its_digits(late, long):
    assert read(late(long, "1.5"))["v"][-2:] == [Decimal(long), Decimal("1.5")]
    with pytest.raises(djoin.InputError, match=f"holds '{long}'.*dtype={{'v': 'str'}}"):
        read(late("1.5", long))
    assert read(late("1.5", long), dtype={"v": "str"})["v"][-2:] == ["1.5", long]


def test_the_advice_for_a_word_that_means_null(save, late):
    with pytest.raises(djoin.InputError, match=r"nulls=\['NA'\] if that means null"):
        read(late("1", '"NA"'))
    assert read(late("1", '"NA"'), nulls=["NA"])["v"][-2:] == [1, None]
    path = save('{"v": "NA", "t": "x"}', '{"v": -9, "t": "NA"}', '{"v": 2, "t": "na"}')
    assert read(path, nulls=["NA", "-9"]) == {"v": [None, None, 2], "t": ["x", None, "na"]}


def test_an_option_for_csv_is_refused(save):
    with pytest.raises(djoin.InputError, match="a.jsonl is JSON Lines. comment= is for CSV"):
        read(save('{"v": 1}'), comment="#")


@pytest.mark.parametrize(
    ("first", "last", "dtype", "expected"),
    [
        ("1", '"NA"', "Int64", None),
        ("1", "NaN", None, None),
        ("1", "1.0E7", None, 10**7),
        ("1", "1.0E7", "int32", 10**7),
        ("1", '"2"', None, 2),
        ("1.5", '"2.5"', None, 2.5),
        ("1.5", LONG, "float64", float(LONG)),
        ("1.5", LONG, pd.ArrowDtype(pa.decimal128(20, 3)), Decimal(LONG)),
        ("1.5", "2.50", "category", "2.50"),
        ("1.5", "2.50", object, 2.5),
        ('"2024-01-01"', '"2024-01-02"', "datetime64[us]", pd.Timestamp("2024-01-02")),
        ("[1]", "[2]", pd.ArrowDtype(pa.list_(pa.float64())), [2.0]),
    ],
)
def test_a_late_value_takes_the_columns_type(late, first, last, dtype, expected):
    assert read(late(first, last), dtype=dtype)["v"][-1] == expected


def test_a_null_doesnt_fit_a_declared_type_that_has_none(late):
    with pytest.raises(djoin.InputError, match="is read as int64"):
        read(late("1", "null"), dtype="int64")


def test_a_lone_surrogate_stays_as_its_escape(save):
    path = save(r'{"k": "a\ud83d", "s": {"\udc00": ["\ud83d"]}}', r'{"k": "a\ud83e", "\ud800": 1}')
    assert read(path) == {
        "k": [r"a\ud83d", r"a\ud83e"],
        "s": [{r"\udc00": [r"\ud83d"]}, None],
        r"\ud800": [None, 1],
    }
    assert len(djoin.join(path, path, "k").compute()) == 2


def test_a_field_that_comes_late(save, small_pieces):
    path = save(*['{"k": 1}'] * 400, '{"k": 2, "New": 5}')
    for frame in djoin.read(path), djoin.read(path)[["k"]]:
        with pytest.raises(djoin.InputError, match="field 'New'.*dtype=.*columns="):
            frame.compute()
    assert read(path, dtype={"New": "Int64"})["New"][-2:] == [None, 5]
    assert read(path, columns=["k"]) == {"k": [1] * 400 + [2]}
    assert read(path, columns=["new"], dtype={"new": "Int64"})["new"][-1] == 5


def test_parts_may_lack_columns_if_one_has_them_all(save):
    save('{"k": 1, "s": {"a": 1}}', name="parts/0.jsonl")
    save("", name="parts/1.jsonl")
    folder = save('{"v": "x", "k": 2, "s": {"b": 0.5}}', name="parts/2.jsonl").parent
    structs = [{"a": 1, "b": None}, {"a": None, "b": 0.5}]
    assert read(folder) == {"k": [1, 2], "s": structs, "v": [None, "x"]}
    assert len(djoin.join(folder, pd.DataFrame({"k": [1, 2]}), "k").compute()) == 2
    for key in "vV":
        with pytest.raises(djoin.InputError, match="0.jsonl has no column '[vV]'"):
            djoin.join(folder, pd.DataFrame({key: ["x"]}), key)


def test_parts_with_a_renamed_column(save):
    save('{"k": 1, "old": "a"}', name="parts/0.jsonl")
    folder = save('{"K": 2, "new": "b"}', name="parts/1.jsonl").parent
    with pytest.raises(djoin.InputError, match="0.jsonl has a column .*columns="):
        djoin.read(folder)
    expected = {"k": [1, 2], "old": ["a", None], "new": [None, "b"]}
    assert read(folder, columns=list(expected)) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1", "0.5", [1.0, 0.5]),
        (str(2**53 + 1), "0.5", [str(2**53 + 1), "0.5"]),
        ("1", "true", ["1", "true"]),
        ("1.10", '"a"', ["1.10", "a"]),
        ("null", "[1]", [None, [1]]),
        ("0.0625", LONG, [Decimal("0.0625"), Decimal(LONG)]),
        ('"1"', LONG, ["1", LONG]),
    ],
)
def test_a_column_has_one_type_over_all_parts(save, first, second, expected):
    save(f'{{"v": {first}}}', name="parts/0.jsonl")
    assert read(save(f'{{"v": {second}}}', name="parts/1.jsonl").parent) == {"v": expected}


def test_lists_that_hold_only_nulls_survive_a_join_and_a_write(save, tmp_path):
    lists = [[None], [None, None], [None, None]]
    path = save(*(json.dumps({"k": k, "v": x}) for k, x in enumerate(lists)))
    assert read(path)["v"] == lists
    for left in (path, djoin.read(path).compute()):
        joined = djoin.join(left, pd.DataFrame({"k": range(3)}), "k").compute()
        assert values(joined.sort_values("k").v) == lists
    djoin.write(path, tmp_path / "stored")
    assert read(tmp_path / "stored")["v"] == lists
