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
        ("a.csv", "é,1.5\n", {"names": ["k", "v"]}),
        ("a.csv", "a,b\né,1.5\n", {"names": ["k", "v"], "header": 0}),
        ("a.csv", "Report\nk,v\né,1.5\n", {"header": 1}),
        (
            "a.dat",
            "k,x,v\né,,01.5\n",
            {"format": "csv", "dtype": {"k": "category", "v": "float32"}},
        ),
    ],
    ids=range(8),
)
def test_options(save, name, content, options):
    assert rows(djoin.read(save(name, content), columns=["k", "v"], **options)) == Counter(
        [("é", 1.5)]
    )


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
    ],
    ids=range(7),
)
def test_what_doesnt_fit_is_named(save, content, words):
    with pytest.raises(djoin.InputError, match=words):
        djoin.read(save("a.csv", content)).compute()


def test_a_header_alone_joins_as_no_rows(save):
    result = djoin.join(keyed([1]), save("a.csv", "k,v\n"), how="left")
    assert rows(result) == Counter([(1, None)])
    assert len(djoin.join(save("b.csv", "k\n1\n"), save("a.csv", "k,v\n"))) == 0
