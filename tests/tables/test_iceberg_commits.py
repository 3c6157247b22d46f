"""Commits to an Iceberg table whose catalog fails, and writes that run again."""

from collections import Counter
from itertools import count, product

import cloudpickle
import dask
import pandas as pd
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException

import djoin
from djoin.storage.tables import iceberg_history, iceberg_transaction
from tests.support import rows
from tests.tables.support import iceberg_table, open_catalog

OLD = pd.DataFrame({"k": range(4), "v": 0})
NEW = pd.DataFrame({"k": range(2, 6), "v": 1})
LAST = pd.DataFrame({"k": [99], "v": 2})


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(iceberg_transaction, "_LONGEST_WAIT_SECONDS", 0)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def table(tmp_path):
    table = iceberg_table(tmp_path, OLD)
    djoin.write(OLD, table, append=True, batch="old")
    return table


def found(table):
    """The rows that pyiceberg reads."""
    return rows(table.refresh().scan().to_pandas())


def all_of(*frames):
    return rows(pd.concat(frames))


def orphans(table, folder):
    """The manifests and data files that no snapshot has."""
    used = set()
    for snapshot in table.refresh().snapshots():
        used.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(table.io):
            entries = manifest.fetch_manifest_entry(table.io)
            used |= {manifest.manifest_path, *(x.data_file.file_path for x in entries)}
    return {f"file://{x}" for x in folder.rglob("*") if x.suffix in (".avro", ".parquet")} - used


def expire(table):
    head = table.refresh().current_snapshot().snapshot_id
    old = [x.snapshot_id for x in table.snapshots() if x.snapshot_id != head]
    table.maintenance.expire_snapshots().by_ids(old).commit()


def head(table):
    return table.refresh().current_snapshot().snapshot_id


def roll_back(table, snapshot_id):
    table.refresh().manage_snapshots().set_current_snapshot(snapshot_id=snapshot_id).commit()


WRITES = {
    "append": (lambda to: djoin.write(NEW, to, append=True), [OLD, NEW]),
    "upsert": (lambda to: djoin.upsert(to, NEW, "k"), [OLD[:2], NEW]),
    "overwrite": (lambda to: djoin.write(NEW, to, overwrite=True), [NEW]),
    "batch": (lambda to: djoin.write(NEW, to, append=True, batch="old"), [NEW]),
    "lazy": (lambda to: djoin.write(NEW, to, append=True, compute=False).compute(), [OLD, NEW]),
}
ERRORS = {"conflict": CommitFailedException, "silence": CommitStateUnknownException}


class Fault:
    """An error at one call of the catalog. A commit loads the table too, so some come during it.

    The call has no effect (``before``), has had it (``after``), or has it once the writer has
    given up (``late``). If the fault ``lasts``, every later call fails too.
    """

    def __init__(self, patch, step, when, error, lasts):
        self.calls, self.pending = count(), []
        self.step, self.when, self.error, self.lasts = step, when, error, lasts
        for name in ("load_table", "commit_table"):
            patch.setattr(SqlCatalog, name, self.faulty(getattr(SqlCatalog, name)))

    def faulty(self, original):
        def call(*args):
            number = next(self.calls)
            if number > self.step and self.lasts:
                raise ConnectionError("The catalog is down")
            if number != self.step:
                return original(*args)
            if self.when == "after":
                lasts, self.lasts = self.lasts, False
                original(*args)
                self.lasts = lasts
            elif self.when == "late":
                self.pending.append(lambda: original(*args))
            raise self.error("A fault")

        return call


QUICK = {
    ("append", "after", "conflict", False),
    ("upsert", "after", "silence", True),
    ("batch", "late", "conflict", False),
    ("overwrite", "late", "silence", False),
    ("lazy", "before", "conflict", True),
}


@pytest.mark.parametrize(
    ("mode", "when", "error", "lasts"),
    [
        pytest.param(*case, marks=[pytest.mark.exhaustive] * (case not in QUICK))
        for case in product(WRITES, ["before", "after", "late"], ERRORS, [False, True])
    ],
)
def test_a_fault_at_every_call_of_the_catalog(tmp_path, mode, when, error, lasts):
    write, after, outcomes = WRITES[mode][0], all_of(*WRITES[mode][1]), []
    for step in count():
        table = iceberg_table(tmp_path / str(step), OLD)
        djoin.write(OLD, table, append=True, batch="old")
        with pytest.MonkeyPatch.context() as patch:
            fault, failure = Fault(patch, step, when, ERRORS[error], lasts), ""
            try:
                write(table)
            except djoin.InputError as raised:
                failure = str(raised)
        for request in fault.pending:
            try:
                request()
            except CommitFailedException:
                assert not failure
        if "may have landed" in failure:
            summaries = (x.summary["djoin.write"] for x in table.refresh().snapshots())
            has_landed = any(f"djoin.write={x}" in failure for x in summaries)
        else:
            has_landed = not failure
            assert mode == "lazy" or lasts or not orphans(table, tmp_path / str(step))
        assert found(table) == (after if has_landed else rows(OLD))
        assert len(table.snapshots()) == 1 + has_landed
        outcomes.append(failure)
        if next(fault.calls) <= step:
            break
    assert len(outcomes) == 6
    if when == "after" and not lasts:  # The third call is the commit, which the table then shows.
        assert not outcomes[2]


def test_a_commit_that_lands_and_expires_before_its_conflict_is_heard(table, monkeypatch):
    def commit(*args):
        monkeypatch.undo()
        SqlCatalog.commit_table(*args)
        other = table.catalog.load_table("db.t")
        djoin.upsert(other, pd.concat([NEW[2:], LAST]), "k")
        expire(other)
        raise CommitFailedException

    monkeypatch.setattr(SqlCatalog, "commit_table", commit)
    djoin.write(NEW, table, append=True)
    assert found(table) == all_of(OLD, NEW, LAST)


@pytest.mark.parametrize("branch", ["main", "other"])
def test_a_commit_that_is_overtaken_leaves_no_files(table, tmp_path, monkeypatch, branch):
    table.manage_snapshots().create_branch(head(table), "other").commit()

    def commit(*args):
        monkeypatch.undo()
        other = table.catalog.load_table("db.t")
        other.append(other.scan(limit=1).to_arrow(), branch=branch)
        return SqlCatalog.commit_table(*args)

    monkeypatch.setattr(SqlCatalog, "commit_table", commit)
    djoin.write(NEW, table, append=True)
    assert found(table) == all_of(OLD, NEW, OLD[: int(branch == "main")])
    assert not orphans(table, tmp_path)


def test_a_commit_keeps_the_settings_of_its_branch(table):
    table.manage_snapshots().create_branch(head(table), "main", min_snapshots_to_keep=7).commit()
    djoin.write(NEW, table, append=True)
    assert table.refs()["main"].min_snapshots_to_keep == 7


def lazy_runs(table, **options):
    """A function that runs one lazy write, each time as another worker would."""
    sent = cloudpickle.dumps(djoin.write(NEW, table, compute=False, **options))
    return lambda: cloudpickle.loads(sent).compute()


def test_a_lazy_write_runs_again_while_the_catalog_is_down(table, monkeypatch):
    run = lazy_runs(table, append=True)
    run()
    with monkeypatch.context() as patch:
        Fault(patch, -1, "before", ConnectionError, lasts=True)
        with pytest.raises(djoin.InputError, match="catalog is down"):
            run()
    assert found(table) == all_of(OLD, NEW)


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_lazy_write_runs_again_after_its_snapshot_and_its_files_are_gone(table, mode):
    run = lazy_runs(table, **{mode: True})
    run()
    djoin.upsert(table, NEW.assign(v=2), "k")
    expire(table)
    before = found(table)
    run()
    assert (found(table), len(table.snapshots())) == (before, 1)


def test_a_lazy_write_runs_first_after_other_snapshots_have_expired(table):
    run = lazy_runs(table, append=True)
    for _ in range(2):
        djoin.write(LAST, table, append=True)
    expire(table)
    run()
    assert found(table) == all_of(OLD, NEW, LAST, LAST)


def test_a_lazy_write_that_the_table_has_forgotten_changes_nothing(table, monkeypatch):
    monkeypatch.setattr(iceberg_history, "_KEPT_IDS", 1)
    run = lazy_runs(table, append=True)
    for _ in range(2):  # Their snapshots show that they aren't this write.
        djoin.write(LAST, table, append=True)
    run()
    djoin.write(LAST, table, append=True)
    expire(table)
    with pytest.raises(djoin.InputError, match="no longer shows whether it was committed"):
        run()
    assert found(table) == all_of(OLD, NEW, LAST, LAST, LAST)


def test_a_lazy_write_runs_again_after_another_table_took_the_name(table, tmp_path):
    run, catalog = lazy_runs(table, append=True), open_catalog(tmp_path)
    run()
    renamed = catalog.rename_table("db.t", "db.renamed")
    other = catalog.create_table("db.t", table.schema())
    with pytest.raises(djoin.InputError, match="Another table has taken the name"):
        run()
    assert (found(renamed), found(other)) == (all_of(OLD, NEW), Counter())


def test_only_the_last_task_of_a_lazy_write_runs_again(table, monkeypatch):
    commits, start = [], head(table)
    with monkeypatch.context() as patch:
        patch.setattr(
            iceberg_transaction.IcebergTransaction, "_commit", lambda *args: commits.append(args)
        )
        djoin.write(NEW, table, overwrite=True, compute=False).compute()
    ((transaction, change),) = commits
    djoin.write(LAST, table, append=True)
    for _ in range(2):  # The first deletes the files, and the second has no conflict left.
        with pytest.raises(djoin.InputError, match="Run it again"):
            transaction.run_later([], lambda _: (change, None)).compute()
        roll_back(table, start)
    assert found(table) == rows(OLD)


@pytest.mark.parametrize("version", [1, 2])
def test_batches_follow_a_rollback(tmp_path, version):
    catalog = open_catalog(tmp_path)
    schema = iceberg_table(tmp_path, OLD).schema()
    table = catalog.create_table("db.u", schema, properties={"format-version": str(version)})
    heads = []

    def deliver(v):
        djoin.write(NEW.assign(v=v), table, append=True, batch="a")
        assert found(table) == all_of(OLD, NEW.assign(v=v))
        heads.append(head(table))

    djoin.write(OLD, table, append=True)
    start = head(table)
    deliver(1)
    roll_back(table, start)
    deliver(2)
    deliver(3)
    roll_back(table, heads[1])
    deliver(4)
    djoin.write(LAST, table, overwrite=True)
    roll_back(table, heads[0])
    expire(table)
    deliver(5)
    djoin.upsert(table, NEW[3:], "k")
    rewritten = head(table)
    for _ in range(2):  # An overwrite forgets the batch, unless it is rolled back.
        with pytest.raises(djoin.InputError, match="since been rewritten"):
            deliver(6)
        djoin.write(OLD, table, overwrite=True)
        deliver(7)
        roll_back(table, rewritten)


def test_a_batch_is_known_after_its_snapshot_has_expired_and_no_longer_than_need_be(table):
    djoin.upsert(table, OLD[:1], "k")
    expire(table)
    with pytest.raises(djoin.InputError, match="since been rewritten"):
        djoin.write(OLD, table, append=True, batch="old")
    djoin.write(OLD, table, overwrite=True)
    expire(table)
    djoin.write(NEW, table, append=True, batch="new")
    assert sorted(table.properties) == ["djoin.batch.new", "djoin.writes"]


def test_a_batch_as_the_last_release_recorded_it(table):
    record = " ".join(table.properties["djoin.batch.old"].split()[:2])
    table.transaction().set_properties({"djoin.batch.old": record}).commit_transaction()
    djoin.write(LAST, table, append=True)
    expire(table)
    djoin.write(NEW, table, append=True, batch="old")
    assert found(table) == all_of(NEW, LAST)
