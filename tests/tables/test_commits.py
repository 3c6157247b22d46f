"""Commits on each kind of store. One that was acknowledged is never lost."""

import json
import os
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import dask
import fsspec
import pandas as pd
import pytest
import s3fs
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

import djoin
from djoin.storage.dataset import commit, leases
from tests.support import rows
from tests.tables.cloud import Azure, Cloud, Google

OLD = pd.DataFrame({"k": range(6), "v": 0})
LAYOUT = {"on": "k", "partitioner": djoin.HashPartitioner(2)}
CLOUDS = ["like-gcs", "like-azure"]


def row(k):
    return pd.DataFrame({"k": [k], "v": [1]})


@pytest.fixture(autouse=True)
def empty_cloud(monkeypatch):
    monkeypatch.setattr(Cloud, "objects", {})
    with dask.config.set(scheduler="sync"):
        yield


def filled(scheme):
    url = f"{scheme}://bucket/{uuid.uuid4().hex}"
    djoin.write(OLD, url, **LAYOUT)
    return url


def once_before(monkeypatch, action, part, then):
    """Call a function just ahead of the first such request for a path that has this part."""

    def before(found, path):
        if found == action and part in path:
            monkeypatch.setattr(Cloud, "before", staticmethod(lambda *_: None))
            then()

    monkeypatch.setattr(Cloud, "before", staticmethod(before))


def plain_rows(url, **options):
    fs, path = fsspec.url_to_fs(url, **options)
    fs.invalidate_cache()
    return rows(pd.concat(pd.read_parquet(fs.open(x)) for x in fs.glob(f"{path}/*.parquet")))


@pytest.mark.parametrize("scheme", [*CLOUDS, "memory"])
@pytest.mark.parametrize("rounds", [3, pytest.param(60, marks=pytest.mark.exhaustive)])
def test_racing_writers_lose_nothing(scheme, rounds):
    url = filled(scheme)

    def change(k):
        if k % 3:
            djoin.write(row(k), url, append=True)
            return row(k)
        try:
            djoin.upsert(url, pd.concat([row(k), OLD]))
        except djoin.InputError as error:
            if "Another write changed" in str(error):
                return None
            raise
        return row(k)

    with ThreadPoolExecutor(3) as pool:
        landed = list(pool.map(change, range(100, 100 + 3 * rounds)))
    assert rows(djoin.read(url)) == plain_rows(url) == rows(pd.concat([OLD, *landed]))


@pytest.mark.parametrize("scheme", CLOUDS)
@pytest.mark.parametrize("stalls_at", ["_djoin.commits/", "_djoin.json"])
@pytest.mark.parametrize("others", [1, 3])
def test_a_writer_that_stalls_inside_its_commit(monkeypatch, scheme, stalls_at, others):
    """After several other commits, the entry that it is about to create has come and gone."""
    url = filled(scheme)
    quick = [row(20 + i) for i in range(others)]
    once_before(
        monkeypatch, "put", stalls_at, lambda: [djoin.write(x, url, append=True) for x in quick]
    )
    djoin.write(row(10), url, append=True)
    assert rows(djoin.read(url)) == rows(pd.concat([OLD, row(10), *quick]))
    (entry,), (copy,) = (
        [x[0] for name, x in Cloud.objects.items() if part in name]
        for part in ("_djoin.commits/", "_djoin.json")
    )
    assert (entry, json.loads(copy)["format_version"]) == (copy, 3)


@pytest.mark.parametrize("answer", [FileExistsError, TimeoutError])
def test_a_create_that_lands_but_is_answered_with_an_error(monkeypatch, answer):
    url, put = filled("like-gcs"), Cloud.pipe_file

    def lands(self, path, value, **options):
        put(self, path, value, **options)
        if "_djoin.commits/" in path:
            raise answer(path)

    monkeypatch.setattr(Google, "pipe_file", lands)
    djoin.write(row(10), url, overwrite=True, **LAYOUT)
    assert rows(djoin.read(url)) == plain_rows(url) == rows(row(10))


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_create_that_fails_and_lands_later(monkeypatch, is_overtaken):
    url, put, late = filled("like-gcs"), Cloud.pipe_file, []

    def delayed(self, path, value, **options):
        if "_djoin.commits/" in path and not late:
            late.append(lambda: put(self, path, value, **options))
            raise TimeoutError
        put(self, path, value, **options)

    monkeypatch.setattr(Google, "pipe_file", delayed)
    with pytest.raises(djoin.InputError, match="may yet"):
        djoin.write(row(10), url, append=True)
    for k in (20, 21) * is_overtaken:
        djoin.write(row(k), url, append=True)
    late[0]()
    djoin.compact(url)
    expected = [OLD, row(20), row(21)] if is_overtaken else [OLD, row(10)]
    assert rows(djoin.read(url)) == plain_rows(url) == rows(pd.concat(expected))


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "scheme", ["like-azure", pytest.param("like-gcs", marks=pytest.mark.exhaustive)]
)
def test_a_kill_at_every_request(monkeypatch, scheme):
    url, seen = filled(scheme), []
    start, frame = dict(Cloud.objects), djoin.read(url)
    before, after = rows(OLD), rows(pd.concat([row(0), OLD[1:]]))
    for step in count():
        Cloud.objects, steps = dict(start), count(step, -1)
        Cloud.copies.clear()

        def deadly(action, path, steps=steps):
            if action in ("put", "copy", "delete") and next(steps) <= 0:
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Cloud, "before", staticmethod(deadly))
            djoin.upsert(url, row(0))
            break
        seen.append(rows(djoin.read(url)))
        with suppress(ValueError):  # The marker isn't Parquet.
            assert plain_rows(url) == seen[-1]
        with monkeypatch.context() as patch:
            patch.setattr(leases, "_is_running", lambda process: False)
            djoin.write(row(10), url, append=True)
        assert rows(djoin.read(url)) == plain_rows(url) == seen[-1] + rows(row(10))
        assert rows(frame) == before
    at = seen.index(after)
    assert 3 < at < len(seen) - 3
    assert seen == [before] * at + [after] * (len(seen) - at)


def test_a_copy_that_never_finishes_commits_nothing(monkeypatch):
    url = filled("like-azure")
    monkeypatch.setattr(Azure, "looks_until_copied", 10**6)
    monkeypatch.setattr("djoin.storage.staging._COPY_PATIENCE_SECONDS", 0.02)
    with pytest.raises(djoin.InputError, match="didn't finish copying"):
        djoin.write(row(10), url, append=True)
    assert rows(djoin.read(url)) == plain_rows(url) == rows(OLD)


def test_a_file_that_moves_while_it_is_read(monkeypatch):
    url = filled("like-gcs")
    frame = djoin.read(url)
    once_before(monkeypatch, "get", "part-", lambda: djoin.upsert(url, OLD.assign(v=1)))
    assert (rows(frame), rows(djoin.read(url))) == (rows(OLD), rows(OLD.assign(v=1)))


def test_a_dataset_that_is_copied_to_a_disk_and_back(tmp_path):
    url = filled("like-gcs")
    root = url.removeprefix("like-gcs://")
    for name, (data, *_) in Cloud.objects.items():
        path = tmp_path / name.removeprefix(f"{root}/")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    djoin.write(row(10), tmp_path, append=True)
    for path in tmp_path.glob("*.json"), tmp_path.glob("*.parquet"):
        for file in path:
            Google().pipe_file(f"{root}/{file.name}", file.read_bytes())
    djoin.write(row(11), url, append=True)
    assert rows(djoin.read(url)) == rows(pd.concat([OLD, row(10), row(11)]))


def test_a_store_with_no_atomic_step_needs_a_single_writer():
    with pytest.raises(djoin.InputError, match="djoin.single-writer"):
        filled("no-atomic-step")
    assert not Cloud.objects
    with dask.config.set({"djoin.single-writer": True}):
        url = filled("no-atomic-step")
        djoin.upsert(url, row(0))
    for change in (lambda: djoin.upsert(url, row(1)), lambda: djoin.compact(url)):
        with pytest.raises(djoin.InputError, match="djoin.single-writer"):
            change()
    assert rows(djoin.read(url)) == rows(pd.concat([row(0), OLD[1:]]))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
@pytest.mark.parametrize("refuses", [False, True])
def test_so_does_one_like_s3_that_ignores_or_refuses_conditions(store, monkeypatch, refuses):
    options, put = {"storage_options": store.options}, s3fs.S3FileSystem._pipe_file
    djoin.write(OLD, store.url, **LAYOUT, **options)

    def careless(path, data, **given):
        if refuses and given.keys() & {"IfMatch", "IfNoneMatch"}:
            raise translate_boto_error(ClientError({"Error": {"Code": "NotImplemented"}}, "put"))
        fsspec.asyn.sync(fs.loop, put, fs, path, data)

    monkeypatch.setattr(fs := store.fs, "pipe_file", careless)
    names = store.names()
    with pytest.raises(djoin.InputError, match="djoin.single-writer"):
        djoin.write(row(10), store.url, append=True, **options)
    assert store.names() == names
    with dask.config.set({"djoin.single-writer": True}):
        djoin.write(row(10), store.url, append=True, **options)
    assert rows(djoin.read(store.url, **options)) == rows(OLD) + rows(row(10))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_an_s3_overwrite_whose_put_landed_and_was_sent_again(store, monkeypatch):
    options, put = {"storage_options": store.options}, commit._put
    djoin.write(OLD, store.url, **LAYOUT, **options)
    frame = djoin.read(store.url, **options)
    monkeypatch.setattr(commit, "_put", lambda *args, **x: put(*args, **x) and put(*args, **x))
    djoin.write(row(10), store.url, overwrite=True, **LAYOUT, **options)
    assert rows(pd.read_parquet(store.url, **options)) == rows(row(10))
    assert rows(frame) == rows(OLD)


def test_a_disk_is_synced_between_the_steps(tmp_path, monkeypatch):
    djoin.write(OLD, tmp_path)
    steps, fsync, rename, remove = [], os.fsync, os.replace, os.remove

    def synced(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            steps.append("sync")
        fsync(descriptor)

    def removed(path):
        remove(path)
        steps.extend(["unmark"] * ("commit-in-progress" in os.path.basename(path)))

    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(os, "remove", removed)
    monkeypatch.setattr(os, "replace", lambda a, b: steps.append(b.split(".")[-1]) or rename(a, b))
    djoin.write(row(10), tmp_path, overwrite=True)
    order = " ".join(steps).replace("sync sync", "sync")
    assert order == "sync parquet sync json sync replaced sync unmark"


def test_a_manifest_that_cant_be_renamed_isnt_copied_over(tmp_path, monkeypatch):
    def refusing(rename):
        def call(source, final, **options):
            if str(final).endswith("_djoin.json"):
                raise PermissionError(final)
            rename(source, final, **options)

        return call

    djoin.write(OLD, tmp_path)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    with pytest.raises(djoin.InputError, match="Can't write to"):
        djoin.write(row(10), tmp_path, overwrite=True)
    assert rows(djoin.read(tmp_path)) == rows(pd.read_parquet(tmp_path)) == rows(OLD)
