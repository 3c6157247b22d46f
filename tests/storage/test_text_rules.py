"""Text files that could be misread. Each gives the right rows, or an error whose advice does."""

import ast
import re
from collections import Counter
from decimal import Decimal

import dask
import pandas as pd
import pytest

import djoin
from tests.storage.test_delimited import save as save
from tests.support import keyed, rows

WORLD_BANK = (
    '\ufeff"Data Source","World Development Indicators",\r\n\r\n'
    '"Last Updated Date","2024-06-28",\r\n\r\n'
    '"Country Name","1960","1961",\r\n"Aruba","54608","",\r\n"Chad","3028688","3088690",\r\n'
)
MANY = 300_000  # Rows that fill more than the first block.


def table(frame):
    """The header and then the rows, in order."""
    found = frame.compute().astype(object)
    values = found.where(found.notna(), None).itertuples(index=False, name=None)
    return [tuple(found.columns), *values]


def advice(action):
    """The options that the action's error advises, each with its value, and the message."""
    with pytest.raises(djoin.InputError) as caught:
        action()
    value = r"""\{.*?\}|\[.*?\]|'(?:\\.|[^'])+'|"'"|None|\d+"""
    found = re.findall(rf"(?:[Pp]ass|such as|or) (\w+)=({value})", str(caught.value))
    return [{name: ast.literal_eval(text)} for name, text in found], str(caught.value)


READ = {
    "a short title": ("Sales\nk,v\na,1\n", {}, [("k", "v"), ("a", 1)]),
    "a title above years": (
        WORLD_BANK,
        {},
        [("Country Name", "1960", "1961"), ("Aruba", 54608, None), ("Chad", 3028688, 3088690)],
    ),
    "a title that a spreadsheet padded": (
        "Source,WDI,\n,,\nk,1960,1961\na,1,2\n",
        {},
        [("k", "1960", "1961"), ("a", 1, 2)],
    ),
    "a separator after each row": (
        "k,name\na1,x,\nb2,y,\nc3,z,\n",
        {},
        [("k", "name"), ("a1", "x"), ("b2", "y"), ("c3", "z")],
    ),
    "a separator after the header": ("k,v,\na,1\nb,2\n", {}, [("k", "v"), ("a", 1), ("b", 2)]),
    "one column of lists": ("tags\na;b\nc;d\ne;f\n", {}, [("tags",), ("a;b",), ("c;d",), ("e;f",)]),
    "a repeated name left out": ("k,x,x\n1,2,3\n", {"columns": ["k"]}, [("k",), (1,)]),
    "a dump's null": ('k,v\n\\N,"\\N"\na,b\n', {}, [("k", "v"), (None, "\\N"), ("a", "b")]),
    "a long decimal": (
        "k\n123456789012345.678\n0.5\n",
        {},
        [("k",), (Decimal("123456789012345.678"),), (Decimal("0.5"),)],
    ),
    "printed floats": ("k\n0.10000000000000001\n1e-07\n", {}, [("k",), (0.1,), (1e-07,)]),
    "thousands beside decimal commas": ("a;b\n12.500;3,25\n", {}, [("a", "b"), ("12.500", 3.25)]),
    "JSON in a field": ('k\tv\n1\t{"a": "\\"b\\""}\n', {}, [("k", "v"), (1, '{"a": "\\"b\\""}')]),
    "a path that ends in a backslash": ('k,v\n"C:\\",1\n', {}, [("k", "v"), ("C:\\", 1)]),
    "quote": ("k,v\n'a,''b',\"c\n", {"quote": "'"}, [("k", "v"), ("a,'b", '"c')]),
    "escape": ("k,v\na\\,b\\\\,c\\\nd\n", {"escape": "\\"}, [("k", "v"), ("a,b\\", "c\nd")]),
    "comment": (
        '# a "b\nk,v\n#x,y\n"#1",#2\n',
        {"comment": "#"},
        [("k", "v"), ("#1", "#2")],
    ),
    "skip_footer": ("k,v\na,1\nTotal,1\n\nEnd\n\n", {"skip_footer": 2}, [("k", "v"), ("a", 1)]),
    "nulls": ("k,v\n-,-\na,1\n", {"nulls": "-"}, [("k", "v"), (None, None), ("a", 1)]),
    "trim": ("k,v\n a , 1\n", {"trim": False}, [("k", "v"), (" a ", " 1")]),
}


@pytest.mark.parametrize("case", READ)
def test_a_file_with_one_reading(save, case):
    content, options, expected = READ[case]
    assert table(djoin.read(save("a.csv", content), **options)) == expected


# The content, the words of its error, and what each option that is advised then gives.
REFUSED = {
    "quotes that pair up across rows": (
        'k\tv\n1\t"Open\n2\tx\n3\t"Again\n4\ty\n',
        "Line 2 of",
        [[("k", "v"), (1, '"Open'), (2, "x"), (3, '"Again'), (4, "y")]],
    ),
    "quotes that enclose rows": (
        'k\tv\n1\t"a\n2\t5"\n',
        "Line 2 of .* look like rows",
        [[("k", "v"), (1, '"a'), (2, '5"')], [("k", "v"), (1, "a\n2\t5")]],
    ),
    "text after a quote": ('k\tv\n1\t"Red" wine\n', "Line 2 of", [[("k", "v"), (1, '"Red" wine')]]),
    "escaped quotes": (
        'k,v\n1,"a \\"b\\" c"\n',
        "Line 2 of",
        [[("k", "v"), (1, 'a "b" c')], [("k", "v"), (1, '"a \\"b\\" c"')]],
    ),
    "escaped quotes with none around": (
        'k,v\n1,x\n2,5\\"\n',
        "Line 3 of .* backslash",
        [[("k", "v"), (1, "x"), (2, '5"')], [("k", "v"), (1, "x"), (2, '5\\"')]],
    ),
    "text after a quote in the header": (
        '"k" 1,v\na,b\n',
        "The header of",
        [[('"k" 1', "v"), ("a", "b")]],
    ),
    "single quotes": (
        "k,v\n1,'a,b'\n2,c\n3,d\n",
        "Line 2 of",
        [[("k", "v"), (1, "a,b"), (2, "c"), (3, "d")]],
    ),
    "a footer": ("k,v\na,1\nb,2\n(2 rows)\n", "Line 4 of", [[("k", "v"), ("a", 1), ("b", 2)]]),
    "a comment": ("k,v\na,1\n# note\nb,2\n", "Line 3 of", [[("k", "v"), ("a", 1), ("b", 2)]]),
    "a title or a header": (
        "Staff\nk,v\na,b\n",
        "Line 1 of .* may be a title",
        [[("k", "v"), ("a", "b")], [("Staff",), ("k,v",), ("a,b",)]],
    ),
    "a header with no name for the rows' labels": (
        "k,v\nr1,a,none\nr2,b,5\n",
        "may be a title",
        [[("r1", "a", "none"), ("r2", "b", 5)]],
    ),
    "a header of two rows": (
        "Sales,,Cost\nk,v,w\na,1,2\n",
        "line 2 looks like a header",
        [
            [("k", "v", "w"), ("a", 1, 2)],
            [("Sales", "Unnamed: 1", "Cost"), ("k", "v", "w"), ("a", "1", "2")],
        ],
    ),
    "thousands beside commas, between tabs": (
        "k\tv\n1,125\t1.200\n",
        "1.200",
        [[("k", "v"), ("1,125", 1.2)], [("k", "v"), (1.125, "1.200")]],
    ),
    "thousands beside both marks": (
        'k,v\n"1.125,5",1.200\n',
        "1.200",
        [[("k", "v"), ("1.125,5", 1.2)], [("k", "v"), ("1.125,5", "1.200")]],
    ),
    "a point or thousands": (
        "k;v\na;12.500\n",
        "12.500",
        [[("k", "v"), ("a", 12.5)], [("k", "v"), ("a", "12.500")]],
    ),
    "a comma or thousands": (
        "k;v\na;12,500\n",
        "comma may mark",
        [[("k", "v"), ("a", "12,500")], [("k", "v"), ("a", 12.5)]],
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_with_two_readings(save, case):
    content, words, expected = REFUSED[case]
    path = save("a.csv", content)
    options, message = advice(lambda: djoin.read(path).compute())
    assert re.search(words, message)
    assert "a.csv" in message
    whole = [x for x in options if f"{x.get('header')} and names=" not in message]
    assert [table(djoin.read(path, **x)) for x in whole] == expected


@pytest.mark.parametrize(
    ("first", "late", "expected"),
    [
        ("2", "2.5", ["2.5", 2.5]),
        ("2", "007", ["007", 7]),
        ("2", "none", ["none", None]),
        ("2.5", "123456789012345.678", ["123456789012345.678", 123456789012345.678]),
    ],
)
def test_a_late_value_that_doesnt_fit(save, first, late, expected):
    path = save("a.csv", "k,v\n" + f"1,{first}\n" * MANY + f"3,{late}\n")
    options, _ = advice(lambda: djoin.read(path).compute())
    last = [djoin.read(path, **x).tail(1).v.iloc[0] for x in options]
    assert [None if x is pd.NA else x for x in last] == expected


def test_a_late_fault_names_its_line_and_a_footer_is_skipped_in_any_block(save):
    path = save("a.csv", "k,v\r\n" + "1,2\r\n" * MANY + "End of report\r\n")
    with dask.config.set({"djoin.partition-size": "1 MB"}):
        options, message = advice(lambda: djoin.read(path).compute())
        assert f"Line {MANY + 2} of" in message
        assert djoin.read(path, **options[0]).v.sum().compute() == 2 * MANY


def test_a_ragged_row_is_no_fault_of_the_encoding(save):
    _, message = advice(lambda: djoin.read(save("a.csv", "k,v\n1,2\ninvalid UTF8\n3,4\n")))
    assert "doesn't fit its header" in message
    assert "encoding" not in message


@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        ("1.1 1.10", "1.1 1.10", ["1.1", "1.10"]),
        ("1.1 2.5", "1.10 2.50", []),
        ("12E3 5", "12000 5", ["5"]),
        ("\\N a", "\\N a", ["a"]),
        ("NULL 1.1 1.10", "NULL 1.1", ["1.1"]),
        ("1.5 1e-07 7", "1.5 1e-07 7.0", [1.5, 1e-07, 7]),
        ("1.50 2.25", "1.50 3.00", [1.5]),
        ("7 8", "7.0 9.0", [7]),
        ("0.1 123456789012345.678", "0.1 5", [Decimal("0.1")]),
        ("123456789012345.678", "123456789012345.677", []),
    ],
)
def test_keys_that_differ_as_text_stay_different(save, left, right, matches):
    paths = [save(f"{i}.csv", "\n".join(["k", *x.split()])) for i, x in enumerate((left, right))]
    assert rows(djoin.join(*paths, "k")) == Counter((x,) for x in matches)


def test_whole_keys_match_though_one_part_writes_them_as_floats(save):
    save("parts/0.csv", "k\n7\n")
    parts = save("parts/1.csv", "k\n7.0\n").parent
    assert rows(djoin.join(parts, save("b.csv", "k\n7\n"), "k")) == Counter([(7,), (7,)])


def test_a_late_key_in_another_spelling(save):
    left, right = save("a.csv", "k\n" + "1.1\n" * MANY + "1.10\n"), save("b.csv", "k\n1.1\n")
    options, _ = advice(lambda: djoin.join(left, right, "k").compute())
    assert len(djoin.join(djoin.read(left, **options[0]), right, "k")) == MANY


def test_codes_stay_different_in_a_dataset(save, tmp_path):
    for name, keys in {"codes": ["1.1", "1.10"], "numbers": [1.1, 1.25]}.items():
        djoin.write(save("a.csv", "k\n{}\n{}\n".format(*keys)), tmp_path / name, on="k")
        assert rows(djoin.read(tmp_path / name)) == Counter((key,) for key in keys)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("001", 1),
        ("1.5", None),
        ("2024-01-01 10:00", pd.Timestamp("2024-01-01 10:00", tz="Europe/Paris")),
    ],
)
def test_a_key_that_doesnt_fit_the_other_side(save, text, key):
    path, other = save("a.csv", f"k\n{text}\n"), keyed([key or 1])
    options, _ = advice(lambda: djoin.join(path, other, "k").compute())
    found = djoin.join(djoin.read(path, **options[0]), other, "k")
    assert len(found) == (key is not None)


@pytest.mark.parametrize("order", [1, -1])
def test_times_with_and_without_a_zone(save, order):
    naive = save("a.csv", "k,v\n2024-01-01 10:00,1\n")
    zoned = save("b.csv", "k,w\n2024-01-01T11:00+01:00,2\n")
    options, message = advice(lambda: djoin.join_asof(*(naive, zoned)[::order], "k").compute())
    assert "a.csv" in message
    found = djoin.join_asof(*(djoin.read(naive, **options[0]), zoned)[::order], "k")
    assert rows(found, "v", "w") == Counter([(1, 2)])


def between(save, point, start, end, dtype=()):
    points = save("a.csv", f'k,v\n"{point}",1\n')
    spans = save("b.csv", f'start,end\n"{start}","{end}"\n')
    if dtype and "k" in dtype:
        points = djoin.read(points, dtype=dtype)
    elif dtype:
        spans = djoin.read(spans, dtype=dtype)
    return djoin.join_between(points, spans, "k", start="start", end="end").compute()


@pytest.mark.parametrize(
    "values",
    [
        ("15.07.2024", "01.01.2023", "31.12.2023"),
        ("7/4/2024", "1/1/2024", "12/31/2024"),
        ("Jul 4, 2024", "Jan 1, 2024", "Dec 31, 2024"),
        ("2024-7-4", "2024-1-1", "2024-12-1"),
        ("1,000", "900", "2,000"),
        ("950", "900", "2,000"),
        ("$50", "$9", "$100"),
        ("10.0.0.9", "10.0.0.1", "10.0.0.10"),
    ],
)
def test_intervals_that_text_would_misorder(save, values):
    options, message = advice(lambda: between(save, *values))
    assert "out of order as text" in message
    point, start, end = values
    if start <= end:
        assert len(between(save, *values, **options[-1])) == (start <= point < end)
    else:
        assert "after its end" in advice(lambda: between(save, *values, **options[-1]))[1]


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (("2024-07-15", "2024-01-01", "9999-12-31"), 1),
        (("2024-07-15 10:00", "2024-01-01", "9999-12-31 23:59:59"), 1),
        (("2024-07-15", "2024-08-01", "9999-12-31"), 0),
        (("95", "9", "100"), 1),
        (("cat", "ant", "dog"), 1),
    ],
)
def test_intervals_in_their_own_order(save, values, count):
    assert len(between(save, *values)) == count


@pytest.mark.parametrize("point", ["csv", "us", "ns"])
@pytest.mark.parametrize("end", ["NULL", "\\N", "9999-12-31"])
def test_an_open_interval(save, point, end):
    spans = save("b.csv", f"start,end,v\n2020-01-01,2021-01-01,1\n2021-01-01,{end},2\n")
    points = save("a.csv", "k,n\n2020-06-01,1\n2024-06-01,2\n")
    if point != "csv":
        points = pd.read_csv(points).astype({"k": f"datetime64[{point}]"})
    found = djoin.join_between(points, spans, "k", start="start", end="end")
    assert rows(found, "n", "v") == Counter([(1, 1), (2, 2)])


def test_empty_parts_and_a_column_added_later(save):
    save("t/0.csv", "")
    save("t/1.csv", "k\n1\n")
    save("t/2.csv", "k,v\n")
    folder = save("t/3.csv", "v,k\nx,2\n").parent
    assert table(djoin.read(folder)) == [("k", "v"), (1, None), (2, "x")]
    _, message = advice(lambda: djoin.join(folder, pd.DataFrame({"v": ["x"]}), "v"))
    assert "1.csv has no column 'v'" in message


def test_a_renamed_column(save):
    save("t/0.csv", "k,old\n1,a\n")
    folder = save("t/1.csv", "k,new\n2,b\n").parent
    assert "columns=" in advice(lambda: djoin.read(folder))[1]
    found = djoin.read(folder, columns=["k", "old", "new"])
    assert table(found)[1:] == [(1, "a", None), (2, None, "b")]


def test_parts_in_different_encodings(save):
    save("t/0.csv", "k\nMünchen\n")
    folder = save("t/1.csv", "k\nKöln\n".encode("cp1252")).parent
    options, message = advice(lambda: djoin.read(folder))
    assert "1.csv isn't utf-8" in message
    assert "0.csv is UTF-8" in advice(lambda: djoin.read(folder, **options[0]))[1]


def test_folders_give_columns(tmp_path):
    paths = [tmp_path / f"year={y}/zip={z}/a.csv" for y, z in ((2023, "007"), (2024, "8"))]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.write_text("k\n1\n")
    for source in (tmp_path, paths):
        assert table(djoin.read(source)) == [("k", "year", "zip"), (1, 2023, "007"), (1, 2024, "8")]
    assert table(djoin.read(tmp_path, columns=["year"])) == [("year",), (2023,), (2024,)]
    assert table(djoin.read(tmp_path, dtype={"year": "str"}))[1] == (1, "2023", "007")
    found = djoin.join(tmp_path, pd.DataFrame({"year": [2024]}), "year")
    assert rows(found) == Counter([(1, 2024, "8")])


@pytest.mark.parametrize(
    "options",
    [
        {"quote": "ab"},
        {"escape": ""},
        {"comment": '"'},
        {"skip_footer": -1},
        {"nulls": [1]},
        {"trim": 0},
    ],
    ids=str,
)
def test_an_unusable_option_is_named(save, options):
    assert (
        f"{next(iter(options))}=" in advice(lambda: djoin.read(save("a.csv", "k\n"), **options))[1]
    )


def test_a_key_that_is_no_number_at_all(save):
    path = save("a.csv", "k\n1\nunknown\n")
    options, message = advice(lambda: djoin.join(path, keyed([1]), "k").compute())
    assert "Convert the other side's key to text" in message
    assert rows(djoin.join(djoin.read(path, **options[0]), keyed(["1"]))) == Counter([("1",)])
    assert rows(djoin.join(djoin.read(path, **options[1]), keyed([1]))) == Counter([(1,)])


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("k,v\n1,2,3\n4,5,6\n", (4, 5, 6)),
        ("k,v,v\n1,2,3\n", (1, 2, 3)),
        ("k,v,\n" + "1,2,\n" * MANY + "3,4,x\n", (3, 4, "x")),
    ],
    ids=["too few names", "a repeated name", "a late value with no name"],
)
def test_a_header_that_names_replace(save, content, last):
    path = save("a.csv", content)
    _, message = advice(lambda: djoin.read(path).compute())
    assert "names=" in message
    found = djoin.read(path, header=0, names=["k", "v", "w"]).tail(1)
    assert tuple(found.iloc[0]) == last


def test_quoted_rows_across_the_edge_of_a_block(save):
    inner = "1,x\n" * 200
    path = save("a.csv", f'k,v\n1,"a,b"\n2,"{inner}3,y"\n')
    with dask.config.set({"djoin.partition-size": 400}):
        _, message = advice(lambda: djoin.read(path).compute())
    assert "over twice the file's size" in message
    with dask.config.set({"djoin.partition-size": 2 * path.stat().st_size + 1}):
        assert table(djoin.read(path))[1:] == [(1, "a,b"), (2, f"{inner}3,y")]


def test_two_separators_that_fit(save):
    path = save("a.csv", "a;b,c\nx;y,z\n")
    assert "Pass sep=" in advice(lambda: djoin.read(path))[1]
    assert table(djoin.read(path, sep=";")) == [("a", "b,c"), ("x", "y,z")]
    assert table(djoin.read(path, sep=",")) == [("a;b", "c"), ("x;y", "z")]


def test_a_header_option_that_is_no_row_number(save):
    path = save("a.csv", "k\nx\n")
    options, _ = advice(lambda: djoin.read(path, header=True))
    assert [table(djoin.read(path, **x)) for x in options] == [
        [(0,), ("k",), ("x",)],
        [("k",), ("x",)],
    ]


@pytest.mark.parametrize("header", [None, 0])
def test_too_few_names(save, header):
    path = save("a.csv", "a,b,c\nx,y,z\n")
    _, message = advice(lambda: djoin.read(path, header=header, names=["k", "v"]))
    assert "has 3 columns, but names= has 2. Give each column one name" in message
    assert table(djoin.read(path, header=header, names=["k", "v", "w"]))[-1] == ("x", "y", "z")


@pytest.mark.parametrize(
    ("encoding", "tried", "above"),
    [
        ("cp1252", None, 0),
        ("cp1252", None, MANY),
        ("utf-16", None, 0),
        ("utf-16", "cp1252", 0),
        ("utf-16-le", "utf-16", 0),
        ("utf-8", "ascii", 0),
    ],
)
def test_the_encodings_advised_include_the_files(save, encoding, tried, above):
    path = save("a.csv", ("k\n" + "Bonn\n" * above + "Köln\n").encode(encoding))
    options, _ = advice(lambda: djoin.read(path, encoding=tried).compute())
    assert {"encoding": encoding} in options
    assert {"encoding": tried} not in options
    assert djoin.read(path, encoding=encoding).tail(1).k.tolist() == ["Köln"]


def test_a_declared_type_that_doesnt_fit(save):
    path = save("a.csv", "k\n1\nnone\n")
    given = {"dtype": {"k": "Int64"}}
    options, _ = advice(lambda: djoin.read(path, **given).compute())
    found = [table(djoin.read(path, **given | x))[1:] for x in options]
    assert found == [[("1",), ("none",)], [(1,), (None,)]]


@pytest.mark.parametrize("lines", [["k", "a", ",", "b"], ["k", ",", "a,b"]])
def test_a_separator_alone_is_not_dropped_from_one_column(save, lines):
    path = save("a.csv", "\n".join(lines))
    assert "sep=" in advice(lambda: djoin.read(path))[1]
    assert table(djoin.read(path, sep="\t")) == [(line,) for line in lines]
