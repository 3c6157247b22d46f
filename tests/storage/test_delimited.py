import csv
import gzip
from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import STRATEGIES, join_by, keyed, rows


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_parts_share_one_key_type(save, strategy):
    save("left/0.csv", "k\nX1\n007\n")
    left = save("left/1.csv", "k\n007\n008\n").parent
    assert len(join_by(strategy, left, save("right.csv", "k\nX1\n007\n008\n"))) == 4


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_leading_zeros_matter(save, strategy):
    result = join_by(strategy, save("a.csv", "k\n007\n07\n7\n"), save("b.csv", "k\n007\n"))
    assert rows(result) == Counter([("007",)])


@pytest.mark.parametrize("read", [str, djoin.read])
def test_a_key_takes_the_type_that_the_other_side_calls_for(save, read):
    numbers = read(save("numbers.csv", "k\n7\n1.50\n"))
    assert rows(djoin.join(numbers, save("text.csv", "k\n007\n1.50\n1.5\n"))) == Counter(
        [("1.50",)]
    )
    assert rows(djoin.join(numbers, save("whole.csv", "k\n7\n"))) == Counter([(7,)])
    assert rows(djoin.join(numbers, keyed(["7"]))) == Counter([("7",)])
    days = keyed(pd.to_datetime(["2024-01-02"]))
    assert len(djoin.join(read(save("days.csv", "k\n2024-01-02\n")), days)) == 1
    with pytest.raises(djoin.InputError, match=r"'k' of .*codes\.csv .* '007'"):
        djoin.join(read(save("codes.csv", "k\n007\n")), keyed([7])).compute()


def test_types_change_no_value(save):
    path = save(
        "a.csv",
        "id,code,country,amount,flag,huge,day,exported\n"
        "1234567890123456789,007,NA,1.5,true,123456789012345678901,01/02/2024,1234567890123456789.0\n"
        ",12,DE,NA,False,1,,\n",
    )
    assert rows(djoin.read(path)) == Counter(
        [
            (
                1234567890123456789,
                "007",
                "NA",
                1.5,
                True,
                "123456789012345678901",
                "01/02/2024",
                1234567890123456789,
            ),
            (None, "12", "DE", None, False, "1", None, None),
        ]
    )


def test_a_code_that_looks_like_a_huge_number_is_text(save):
    assert rows(djoin.read(save("a.csv", "a,b\n12E345,1e-300\n"))) == Counter([("12E345", 1e-300)])


def test_only_unquoted_fields_are_trimmed(save):
    path = save("a.csv", '\ufeff k , v \r\n a ," b, ""c"" "\r\n\r\n,\r\n5" pipe,  "d"')
    assert rows(djoin.read(path), "k", "v") == Counter([("a", ' b, "c" '), ('5" pipe', "d")])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.tsv", "k\tv\né\t1.5\n", {}),
        ("a.csv.gz", gzip.compress("k,v\né,1.5\n".encode()), {}),
        ("a.csv", "k;v\né;1,5\n", {"sep": ";", "decimal": ","}),
        ("a.csv", "k,v\né,1.5\n".encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", "k;v\né;1,5\n", {}),
        ("a.csv", "é,1.5\n", {"names": ["k", "v"]}),
        ("a.csv", "a,b\né,1.5\n", {"names": ["k", "v"], "header": 0}),
        ("a.csv", "Report\nk,v\né,1.5\n", {"header": 1}),
        (
            "a.dat",
            "k,x,v\né,,01.5\n",
            {"format": "csv", "dtype": {"k": "category", "v": "float32"}},
        ),
    ],
    ids=range(9),
)
def test_options(save, name, content, options):
    assert rows(djoin.read(save(name, content), columns=["k", "v"], **options)) == Counter(
        [("é", 1.5)]
    )


SAVED_AS = {
    "semicolons": 'id;note\r\n007;"a,b"\r\n8;c\r\n',
    "tabs": "id\tnote\n007\ta,b\n8\tc",
    "pipes": " id | note \n 007 | a,b \n\n8|c\n",
    "title": "Export, March\n\nid;note\n007;a,b\n8;c\n",
    "padded title": 'Export,\n,\nid,note\n007,"a,b"\n8,c\n,\n',
    "stray separators": 'id,note,\n007,"a,b",\n8,c,\n',
    "letter case": 'ID,note\r007,"a,b"\r8,c\r',
    "excel's hint": "\ufeffsep=;\r\nid;note\r\n007;a,b\r\n8;c",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(save, form):
    result = djoin.join(save("a.csv", SAVED_AS[form]), save("b.csv", "id\n007\n8\n"), "id")
    assert list(result.columns) == ["id", "note"]
    assert rows(result) == Counter([("007", "a,b"), ("8", "c")])


def test_parts_may_differ_in_order_case_and_separator(save):
    save("parts/0.csv", "id,n\n1,2\n")
    assert rows(djoin.read(save("parts/1.csv", "N;Id\n4;3.0\n").parent)) == Counter(
        [(1, 2), (3, 4)]
    )


def test_json_lines(save):
    lines = [
        '{"id": "007", "n": 1234567890123456789, "day": "2024-01-01", "tags": [1, null], "x": 1}',
        "",
        '{"n": null, "id": "8", "ok": true, "x": 0.5}',
    ]
    path = save("a.jsonl.gz", gzip.compress("\r\n".join(lines).encode()))
    found = djoin.join(path, save("b.csv", "ID\n8\n"), "id", how="left").compute()
    assert found.pop("tags")[0] == [1, None]
    assert rows(found) == Counter(
        [("007", 1234567890123456789, "2024-01-01", 1, None), ("8", None, None, 0.5, True)]
    )


@pytest.mark.parametrize(
    ("late", "words"),
    [
        ('{"k": 1.5}', "holds '1.5'"),
        ('{"new": 1}', "field 'new'"),
        ('{"s": {"b": 1}}', "holds {'b'"),
        ("[1]", "JSON object"),
    ],
)
def test_late_surprises_in_json_lines(save, late, words):
    with dask.config.set({"djoin.partition-size": "1 MB"}):
        frame = djoin.read(save("a.jsonl", '{"k": 1, "s": {"a": 1}}\n' * 50_000 + late))
    assert len(frame.partitions[:-1].compute()) > 40_000
    with pytest.raises(djoin.InputError, match=words):
        frame.compute()


@pytest.mark.parametrize("block", [40, 333, 5000])
def test_blocks_keep_quoted_line_breaks(tmp_path, block):
    rng = np.random.default_rng(block)
    texts = ["plain", "two\nlines", 'a "quote"', "1,x\n2,y\n3,z", ",\n"]
    expected = [(i, str(rng.choice(texts))) for i in range(400)]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([("k", "v"), *expected])
    with dask.config.set({"djoin.partition-size": 2 * block}):
        frame = djoin.read(tmp_path / "a.csv")
    assert frame.npartitions > 1
    assert list(frame.compute().itertuples(index=False, name=None)) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("k,v\n" + "1,2\n" * 300_000 + "3,oops\n", r"'v' of .*a\.csv .* 'oops'.*dtype="),
        ("k,v\n" + "1,2\n" * 300_000 + "3,007\n", "'007'"),
        ("k,v\n1,2\n3\n", "doesn't fit its header"),
        ('k,v\n1,"open\n2,3\n', "quote that never closes"),
        ("k,v\n1,é\n".encode("cp1252"), "encoding="),
        ("k,k\n1,2\n", "more than one column 'k'"),
        ("", "empty"),
        ("k;v\n1;1,234\n", "decimal="),
        ("a;b,c\n1;2,3\n", "Both ',' and ';'"),
        ("k,v\n1,2,3\n4,5,6\n", "header="),
        ("k,v,\n" + "1,2,\n" * 300_000 + "3,4,5\n", "column with no name"),
    ],
    ids=range(11),
)
def test_what_doesnt_fit_is_named(save, content, words):
    with pytest.raises(djoin.InputError, match=words):
        djoin.read(save("a.csv", content)).compute()


def test_a_header_alone_joins_as_no_rows(save):
    result = djoin.join(keyed([1]), save("a.csv", "k,v\n"), how="left")
    assert rows(result) == Counter([(1, None)])
    assert len(djoin.join(save("b.csv", "k\n1\n"), save("a.csv", "k,v\n"))) == 0
