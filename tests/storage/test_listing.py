"""Which local files a path stands for: all of the data, once, or an error."""

import errno
import os
import zipfile

import dask.dataframe as dd
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.locations import locate
from djoin.storage.parquet.footers import footer_of
from djoin.storage.paths.files import files_at
from tests.support import rows


def parquet(*keys):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"k": keys}), sink, compression="none")
    return sink.getvalue().to_pybytes()


def csv(*keys):
    return "".join(f"{line}\n" for line in ("k", *keys)).encode()


def make(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    return root


def keys(path, **options):
    return djoin.read(path, **options).k.compute().tolist()


LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-5f0c8c5e-7a1b-4d55-9a0e-3f6f3b1f2a10.metadata.json",
}


@pytest.fixture(params=LOGS)
def table(request, tmp_path):
    """The refusal that is due for ``lake/t``, a table that still has a replaced file."""
    parts = {f"data/day=1/{name}.parquet": parquet(1, 2) for name in ("old", "new")}
    make(tmp_path / "lake/t", {LOGS[request.param]: b"{}", **parts})
    return f"lake/t is an? {request.param} table"


@pytest.mark.parametrize("format", [None, "parquet"])
def test_a_table_is_refused_however_it_is_reached(tmp_path, table, format):
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data/day=1")
    inside = ["t", "t/data", "t/data/day=1", "t/data/*/*.parquet", "*/data", "**/new.parquet", ""]
    for path in [*(tmp_path / "lake" / x for x in inside), tmp_path / "link"]:
        is_read_as_table = path.name == "t" and "Delta" in table
        for given in [path, [path]][is_read_as_table:]:
            with pytest.raises(djoin.InputError, match=table):
                djoin.read(given, format=format)


def test_a_tables_files_are_read_by_name(tmp_path, table):
    named = tmp_path / "lake/t/data/day=1/new.parquet"
    assert keys(named) == keys([named]) == [1, 2]
    assert keys(make(tmp_path / "lake/t/notes", {"a.csv": csv(3)})) == [3]


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_under_dasks_reader_and_an_empty_one(tmp_path, kind):
    make(tmp_path, {LOGS[kind]: b"{}"})
    with pytest.raises(djoin.InputError, match=kind):
        djoin.read(tmp_path)
    make(tmp_path, {"data/a.parquet": parquet(1), "data/b.parquet": parquet(1)})
    other = pd.DataFrame({"k": [1]})
    for path in (tmp_path / "data", f"{tmp_path}/data/*.parquet", f"{tmp_path}/*/a.parquet"):
        with pytest.raises(djoin.InputError, match=kind):
            djoin.join(dd.read_parquet(path), other, "k")
    assert len(djoin.join(dd.read_parquet([tmp_path / "data/a.parquet"]), other, "k")) == 1


def test_a_folder_named_metadata_is_no_table(tmp_path):
    make(tmp_path, {"metadata/sales.metadata.json": b"{}", "data/a.parquet": parquet(1)})
    assert keys(tmp_path / "data") == [1]


def test_an_unreadable_folder_is_an_error_unless_it_isnt_needed(tmp_path, monkeypatch):
    make(tmp_path, {"a/1.csv": csv(1), "b/2.csv": csv(2), "a/_tmp/b/3.csv": csv(3)})
    scandir = os.scandir

    def guarded(path):  # Modes don't bind root, who may be running the tests.
        if str(path).endswith("/b"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        for path in ("", "*/*.csv", "**/*.csv", "b"):
            with pytest.raises(djoin.InputError, match="Can't list .*/b: .*Permission denied"):
                djoin.read(tmp_path / path)
        assert keys(tmp_path / "a*/*.csv") == [1]
    djoin.write(pd.DataFrame({"k": [1]}), tmp_path / "stored/b")
    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(djoin.InputError, match="Can't list .*stored/b: .*Permission denied"):
        djoin.read(tmp_path / "stored/b")


@pytest.mark.parametrize("path", ["", "*/*.csv", "**/*.csv", "**", "*"])
def test_links_are_followed_and_a_folder_is_read_once(tmp_path, path):
    make(tmp_path, {"t/b/1.csv": csv(1), "elsewhere/2.csv": csv(2), "3.csv": csv(3)})
    for link, target in {
        "a_latest": "b",
        "c": "../elsewhere",
        "d": "../elsewhere",
        "b/3.csv": "../../3.csv",
        "b/up": "..",
        "b/here": ".",
    }.items():
        (tmp_path / "t" / link).symlink_to(target)
    assert sorted(keys(tmp_path / "t" / path)) == [1, 2, 3]


def test_a_link_that_gives_another_value_is_no_repeat(tmp_path):
    make(tmp_path, {"day=1/a.parquet": parquet(7)})
    for link in ("day=2", "current"):
        (tmp_path / link).symlink_to("day=1")
    assert rows(djoin.read(tmp_path)) == {(7, 1): 1, (7, 2): 1}


@pytest.mark.parametrize("target", ["unmounted", "b"])
def test_a_broken_link_is_named(tmp_path, target):
    make(tmp_path, {"a/1.csv": csv(1)})
    (tmp_path / "b").symlink_to(target)
    (tmp_path / "a/.#lock").symlink_to("nowhere")
    for path in (tmp_path, tmp_path / "*/*.csv"):
        with pytest.raises(djoin.InputError, match=f"/b is a link to {target}"):
            djoin.read(path, format="csv")
    (tmp_path / "b").unlink()
    assert keys(tmp_path) == [1]


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(make(tmp_path, {"a.csv": csv(1)}) / "b.csv")
    with pytest.raises(djoin.InputError, match="b.csv is a pipe"):
        djoin.read(tmp_path)


@pytest.mark.parametrize(("format", "write"), [("parquet", parquet), ("csv", csv)])
def test_files_with_no_ending_are_read_once_the_format_is_given(tmp_path, format, write, run):
    data = {f"a.{format}": 1, "b_20240101_00001_x7k": 2, "c.2024-01-01": 3}
    others = {"README": b"Hi", "notes.md": b"Hi", "e.json": b"{}", "_SUCCESS": b"", "000001_0": b""}
    folder = make(tmp_path / "t", {name: write(k) for name, k in data.items()} | others)
    with pytest.raises(djoin.InputError, match="Pass format=.*or pass a glob"):
        djoin.read(folder)
    assert keys(folder, format=format) == [1, 2, 3]
    assert keys(folder / f"*.{format}") == [1]
    assert "Pass --left-format" in run("--on k", "t t")[2]
    assert sorted(run(f"--on k --format {format}", "t t")[1].split()) == ["1", "2", "3", "k"]


def test_no_ending_hides_parquet_and_no_path_of_a_list_is_dropped(tmp_path):
    make(tmp_path, {"p/a.parquet": parquet(1), "p/b.c000": parquet(2), "p/c.txt": b"Hi"})
    assert keys(tmp_path / "p", format="parquet") == [1, 2]
    make(tmp_path, {"a/1.csv": csv(1), "b/2.dat": csv(2), "3.out": csv(3)})
    assert keys([tmp_path / x for x in ("a", "b", "3.out")], format="csv") == [1, 2, 3]


def test_the_advice_for_mixed_and_unknown_formats(tmp_path):
    make(tmp_path, {"a.csv": csv(1), "b.parquet": parquet(2)})
    with pytest.raises(djoin.InputError, match="different formats. Pass a glob"):
        djoin.read(tmp_path)
    with pytest.raises(djoin.InputError, match="must be one of parquet, csv"):
        djoin.read(tmp_path, format="excel")
    assert (keys(tmp_path / "*.csv"), keys(tmp_path, format="parquet")) == ([1], [2])


def test_globs_and_order(tmp_path):
    make(tmp_path, {f"d[1]/part-{k}.csv": csv(k) for k in (10, 2, 1)} | {"d1/x.csv": csv(0)})
    assert keys(tmp_path / "d[1]") == keys(tmp_path / "d[1]/*.csv") == [1, 2, 10]
    assert keys(tmp_path / "*/part-?.csv") == [1, 2]
    assert keys(tmp_path / "d[0-9]") == [0]
    with pytest.raises(djoin.InputError, match="must stand alone"):
        djoin.read(tmp_path / "**.csv")
    assert sorted(keys(tmp_path / "**/*.csv")) == [0, 1, 2, 10]
    for missing in ("d2", "d2/*.csv", "*.csv", "d1/x.csv/y"):
        with pytest.raises(FileNotFoundError, match="No such file"):
            djoin.read(tmp_path / missing)


def test_a_list_of_paths_has_its_folders_columns(tmp_path):
    frame = pd.DataFrame(
        {"k": range(4), "year": [2023, 2024] * 2, "city": ["a/b", "é =", "x", "x"]}
    )
    root = tmp_path / "run=7" / "t"
    root.parent.mkdir()
    duckdb.connect().from_df(frame).to_parquet(str(root), partition_by=["year", "city"])
    files = sorted(root.rglob("*.parquet"))
    for paths in (files, list(root.iterdir()), [root], [root / "year=2023/*", *files[2:]]):
        assert rows(djoin.read(paths)) == rows(frame)
    assert rows(djoin.read(files[:1])) == rows(frame[:1])
    assert list(djoin.read(files[0])) == ["k"]
    loose = make(tmp_path, {"loose.parquet": parquet(9)}) / "loose.parquet"
    assert rows(djoin.read([files[0], loose])) == {(0,): 1, (9,): 1}


def test_folders_that_disagree_are_read_separately(tmp_path):
    make(tmp_path, {"a=%E8/1.parquet": parquet(1), "a=%E9/2.parquet": parquet(2)})
    make(tmp_path, {"b=1/3.parquet": parquet(3)})
    with pytest.raises(djoin.InputError, match="Read them separately"):
        djoin.read(tmp_path)
    assert rows(djoin.read(tmp_path / "a=*")) == {(1, "%E8"): 1, (2, "%E9"): 1}


def replace_unseen(path, contents):
    """Replace a file's bytes in place, keeping its size and its time of modification."""
    before = path.stat()
    assert len(contents) == before.st_size
    path.write_bytes(contents)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_replaced_by_one_of_the_same_size_and_time(tmp_path):
    # The two differ only far from their start.
    old, new = (parquet(*range(2000), last) for last in (5000, 9000))
    path = make(tmp_path, {"a.parquet": old}) / "a.parquet"
    wanted, planned = pd.DataFrame({"k": [9000]}), djoin.read(path)
    assert len(djoin.join(path, wanted, "k", strategy="merge")) == 0
    replace_unseen(path, new)
    assert len(djoin.join(path, wanted, "k", strategy="merge")) == 1
    with pytest.raises(djoin.InputError, match="a.parquet changed.*Read it again"):
        planned.compute()


def test_an_unchanged_file_keeps_its_cached_footer(tmp_path):
    path = make(tmp_path, {"a.parquet": parquet(1)}) / "a.parquet"
    fs, location = locate(path, None)
    planned, footer = djoin.read(path), footer_of(*files_at(fs, [location]))
    path.chmod(0o600)
    os.link(path, tmp_path / "backup")
    assert footer_of(*files_at(fs, [location])) is footer
    assert rows(planned) == {(1,): 1}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


FINDERS = {"__MACOSX/": b"", "__MACOSX/d/._a.csv": b"\0\5", "d/": b"", "d/.DS_Store": b"\0"}


def test_a_zip_from_macos(tmp_path):
    assert keys(zipped(tmp_path / "a.csv.zip", FINDERS | {"d/a.csv": csv(1, 2)})) == [1, 2]
    with pytest.raises(djoin.InputError, match="b.csv.zip holds no data file"):
        djoin.read(zipped(tmp_path / "b.csv.zip", FINDERS))


def test_the_advice_for_a_zip_of_several_files(tmp_path, run):
    path = zipped(tmp_path / "all.csv.zip", FINDERS | {"d/a.csv": csv(1), "d/b.csv": csv(2)})
    with pytest.raises(djoin.InputError, match=r"several files \(d/a.csv, d/b.csv\)") as error:
        djoin.read(path)
    advised = str(error.value).rpartition(" ")[2]
    assert keys(advised) == [1]
    for member in ("d/*.csv", "**/*.csv", "d", ""):
        assert keys(f"zip://{member}::{path}") == [1, 2]
    assert run("--on k", f"{advised} {advised}")[1].split() == ["k", "1"]


def test_the_advice_about_a_datasets_folder(tmp_path, run):
    make(tmp_path, {"a.csv": csv(1), "b.csv": csv(2)})
    assert run("--on k", "a.csv t", "write")[0] == 0
    stray = make(tmp_path, {"t/stray.parquet": parquet(2)}) / "t/stray.parquet"
    with pytest.raises(djoin.InputError, match=r"move it away \(djoin.write\(..., append=True"):
        djoin.read("t")
    assert "(djoin write --append adds rows)" in run("--on k", "t t")[2]
    djoin.write(stray.rename("moved.parquet"), "t", append=True)
    assert run("--append", "b.csv t", "write")[0] == 0
    assert sorted(keys("t")) == [1, 2, 2]
    (tmp_path / "t/_djoin.json").write_text("{")
    with pytest.raises(djoin.InputError, match="delete it to read the folder as plain Parquet"):
        djoin.read("t")
    (tmp_path / "t/_djoin.json").unlink()
    assert sorted(keys("t")) == [1, 2, 2]


WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture(params=WRITERS)
def part(request, tmp_path):
    """A function that saves columns as a file in ``tmp_path``, once for each format."""

    def save(stem, **columns):
        path = tmp_path / f"{stem}.{request.param}"
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[request.param](pd.DataFrame(columns), path)
        return path

    return save


def test_folders_are_columns_in_every_format(tmp_path, part):
    paths = [
        part("year=2024/m=01/a", k=[1]),
        part("year=2025/m=__HIVE_DEFAULT_PARTITION__/a", k=[2]),
    ]
    for given in (tmp_path, paths):
        assert rows(djoin.read(given)) == {(1, 2024, "01"): 1, (2, 2025, None): 1}
    assert rows(djoin.read(tmp_path, columns=["year"])) == {(2024,): 1, (2025,): 1}
    assert rows(djoin.join(tmp_path, pd.DataFrame({"year": [2025]}), "year"), "k") == {(2,): 1}
    if paths[0].suffix != ".parquet":
        assert rows(djoin.read(tmp_path, dtype={"year": str}), "year") == {
            ("2024",): 1,
            ("2025",): 1,
        }


def test_a_files_own_column_wins_over_its_folder(tmp_path, part):
    part("k=1/a", k=[7])
    assert keys(tmp_path) == [7]


def test_parts_that_differ_in_every_format(tmp_path, part):
    part("0", k=[1], x=[1])
    part("1", new=["b"], x=[2.5], k=[2])
    assert rows(djoin.read(tmp_path), "k", "x", "new") == {(1, 1.0, None): 1, (2, 2.5, "b"): 1}
    with pytest.raises(djoin.InputError, match=r"0\.\w+ has no column 'new'"):
        djoin.join(tmp_path, pd.DataFrame({"new": ["b"]}), "new")
    part("2", k=[3], renamed=["c"])
    with pytest.raises(djoin.InputError, match="columns="):
        djoin.read(tmp_path)
    wanted = {(1, None): 1, (2, None): 1, (3, "c"): 1}
    assert rows(djoin.read(tmp_path, columns=["k", "renamed"])) == wanted
