"""Files in S3 and on web servers, and the secrets in their URLs."""

import gzip
import traceback

import dask
import pandas as pd
import pytest
import s3fs

import djoin
from djoin.locations import printable
from tests.storage.test_listing import LOGS, csv, keys, make, parquet, zipped
from tests.support import rows

SECRET = "hunter2"


def signed(site, name):
    return f"{site.url.replace('://', f'://ann:{SECRET}@')}/{name}?expires=1&sig={SECRET}/"


def failure(action):
    """All that Python would print for the error, with the errors that are chained to it."""
    with pytest.raises(djoin.InputError) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


def test_folder_markers_are_not_files(s3):
    for marker in ("t", "t/", "t/day=1/", "t/day=1_$folder$", "t/day=2", "t/day=3/", "t/day=4"):
        s3.put(marker)
    s3.put("t/day=1/spark.parquet")
    s3.put("t/day=1/spark.parquet/_SUCCESS")
    for day in (1, 2):
        s3.put(f"t/day={day}/a.parquet", parquet(day * 10))
    for path in ("t", "t/", "t/*", "t/*/*", "t/**/*.parquet"):
        assert rows(djoin.read(f"{s3.url}/{path}", **s3.options)) == {(10, 1): 1, (20, 2): 1}


@pytest.mark.parametrize("markers", [["out/", "out/old/", "out/old_$folder$"], ["out", "out/"]])
def test_a_folder_that_holds_only_markers_is_free_to_write(s3, markers):
    for marker in markers:
        s3.put(marker)
    djoin.write(pd.DataFrame({"k": [1]}), f"{s3.url}/out", **s3.options)
    djoin.write(pd.DataFrame({"k": [2]}), f"{s3.url}/out", append=True, **s3.options)
    assert keys(f"{s3.url}/out", **s3.options) == [1, 2]


def test_brackets_in_a_remote_folders_name(s3):
    s3.put("in1/a.csv", csv(0))
    s3.put("in[1]/a.csv", csv(1))
    for path in ("in[1]", "in[1]/*.csv", "in[1]/a.csv"):
        assert keys(f"{s3.url}/{path}", **s3.options) == [1]
    for url, options in ((s3.url, s3.options), (s3.url.replace("s3:", "memory:"), {})):
        for k in (1, 2):
            djoin.write(pd.DataFrame({"k": [k]}), f"{url}/out[1]", overwrite=True, **options)
        assert keys(f"{url}/out[1]", **options) == [2]


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_in_s3_is_refused(s3, kind):
    s3.put(f"t/{LOGS[kind]}", b"{}")
    s3.put("t/data/a.parquet", parquet(1))
    for path in ("", "t/data", "t/data/*.parquet"):
        with pytest.raises(djoin.InputError, match=f"/t is an? {kind} table"):
            djoin.read(f"{s3.url}/{path}", **s3.options)


def test_an_object_that_is_replaced(s3):
    s3.put("t/a.parquet", parquet(1))
    planned = djoin.read(f"{s3.url}/t", **s3.options)
    s3.put("t/a.parquet", parquet(2))
    assert "t/a.parquet" in failure(planned.compute)
    assert keys(f"{s3.url}/t", **s3.options) == [2]


def test_credentials_in_an_s3_url(s3):
    url = s3.url.replace("://", f"://key:a/{SECRET}@") + "/t"
    for action in (djoin.read, lambda *a, **k: djoin.write(pd.DataFrame({"k": [1]}), *a, **k)):
        text = failure(lambda action=action: action(url, **s3.options))
        assert f"{s3.url}/t has credentials" in text
        assert SECRET not in text


@pytest.mark.parametrize(("ranges", "sizes"), [(True, True), (False, True), (False, False)])
def test_a_url_with_a_query_string_on_any_server(tmp_path, site, ranges, sizes):
    site.ranges, site.sizes, many = ranges, sizes, list(range(3000))
    files = {
        "a.parquet": parquet(*many),
        "a.csv": csv(*many),
        "a.csv.gz": gzip.compress(csv(*many)),
    }
    make(tmp_path, files)
    zipped(tmp_path / "a.csv.zip", {"a.csv": csv(*many)})
    with dask.config.set({"djoin.partition-size": 8000}):
        for name in (*files, "a.csv.zip"):
            assert keys(signed(site, name)) == many
    assert all(path.endswith(f"?expires=1&sig={SECRET}/") for path in site.requests)


def test_a_url_that_is_signed_only_for_get(tmp_path, site):
    make(tmp_path, {"a.parquet": parquet(*range(2000))})
    site.refuses = lambda request: request.command == "HEAD"
    assert keys(signed(site, "a.parquet")) == list(range(2000))


def test_an_object_in_a_bucket_that_may_not_be_listed(s3, monkeypatch):
    async def denied(*args, **options):
        raise PermissionError("Access Denied")

    s3.put("t/a.parquet", parquet(1))
    monkeypatch.setattr(s3fs.S3FileSystem, "_lsdir", denied)
    assert keys(f"{s3.url}/t/a.parquet", **s3.options) == [1]
    assert "Access Denied" in failure(lambda: djoin.read(f"{s3.url}/t", **s3.options))


@pytest.mark.exhaustive
def test_a_workers_error_hides_the_secrets(tmp_path, site, client):
    make(tmp_path, {"a.parquet": parquet(*range(2000))})
    frame = djoin.read(signed(site, "a.parquet"))
    # Not the same frame, whose result the scheduler may not have forgotten yet.
    assert len(djoin.read(signed(site, "a.parquet")).compute()) == 2000
    site.refuses = lambda request: True
    assert SECRET not in failure(frame.compute) + str(client.get_worker_logs())


def test_a_link_that_names_its_file_in_the_query(tmp_path, site):
    make(tmp_path, {"download": gzip.compress(csv(1))})
    assert keys(f"{site.url}/download?file=a.csv.gz") == [1]


def test_a_glob_over_index_pages(tmp_path, site):
    make(tmp_path, {f"t/day={k}/a.parquet": parquet(k) for k in (1, 2)})
    assert rows(djoin.read(f"{site.url}/t/*/*.parquet")) == {(1, 1): 1, (2, 2): 1}
    site.refuses = lambda request: "2/" in request.path.removeprefix("/t/")
    assert "Can't list" in failure(lambda: djoin.read(f"{site.url}/t/*/*.parquet"))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_file_replaced_on_a_server_with_no_etag(tmp_path, site, ranges):
    site.ranges, url, wanted = ranges, f"{site.url}/a.parquet", pd.DataFrame({"k": [9000]})
    make(tmp_path, {"a.parquet": parquet(*range(2000), 5000)})
    planned = djoin.read(url)
    make(tmp_path, {"a.parquet": parquet(*range(2000), 9000)})
    assert len(djoin.join(url, wanted, "k", strategy="merge")) == 1
    assert "a.parquet changed" in failure(planned.compute)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", None, "No such file"),
        ("a.parquet", b"not Parquet", "as Parquet"),
        ("a.csv.gz", b"not gzip", "Can't read"),
        ("a.csv", b"k\n\xe9\n", "utf-8"),
        ("a.jsonl", b"{", "JSON"),
        ("a.bin", b"k", "tell the format"),
    ],
)
def test_errors_about_a_file_hide_its_secrets(tmp_path, site, run, name, contents, cause):
    make(tmp_path, {name: contents} if contents else {})
    url = signed(site, name)
    status, _, printed = run("--on k", f"{url} {url}")
    assert status == 1
    for text in (failure(lambda: djoin.read(url).compute()), printed):
        assert cause in text
        assert f"{site.url}/{name}" in text
        assert SECRET not in text


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_refusal_at_any_request_hides_the_secrets(tmp_path, site, name):
    make(tmp_path, {"a.csv": csv(*range(2000)), "a.parquet": parquet(*range(2000))})
    url = signed(site, name)
    keys(url)
    site.requests.clear()
    keys(url)
    for allowed in range(len(site.requests)):
        site.requests.clear()
        site.refuses = lambda request, allowed=allowed: len(site.requests) > allowed
        text = failure(lambda: keys(url))
        assert "403" in text
        assert SECRET not in text


def test_plans_and_destinations_hide_the_secrets(tmp_path, site, run):
    make(tmp_path, {"a.parquet": parquet(1, 2)})
    url = signed(site, "a.parquet")
    result = djoin.join(url, url, "k")
    with djoin.track() as tracked:
        assert len(result) == 2
    plan, graph = djoin.explain(result), dict(result.optimize().dask)
    shown = [plan, repr(plan), result, result.expr.tree_repr(), graph, tracked, tracked.counters]
    for output in (url, signed(site, "out") + ".gz", signed(site, "out") + ".csv"):
        shown += [printed := run(f"--on id -o {output}")[2]]
        assert "Can't write" in printed
    assert SECRET not in " ".join(map(str, shown))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("ftp://ann:p@ss@host:21/a@b.csv", "ftp://host:21/a@b.csv"),
        ("https://token@host/a.csv#key", "https://host/a.csv"),
        ("https://host:8080/@ann/a.csv?mail=a@b", "https://host:8080/@ann/a.csv"),
        ("https://[::1]:80/a.csv?token", "https://[::1]:80/a.csv"),
        ("https://[::1]/a@b.csv", "https://[::1]/a@b.csv"),
        ("s3://bucket/a.csv?versionId=7", "s3://bucket/a.csv"),
        ("simplecache::https://ann:pw@host/a.csv?x=1", "simplecache::https://host/a.csv"),
        ("/data/a@b/what?x=1.csv", "/data/a@b/what?x=1.csv"),
    ],
)
def test_printable_names(given, shown):
    assert printable(given) == shown
