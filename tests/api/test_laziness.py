"""Calling a join runs no task, unless its docstring says that it reads the keys."""

import dask
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Future

import djoin
from djoin.compat.tasks import Task
from tests.support import cut

FRAME = pd.DataFrame({"k": range(8), "end": range(1, 9)})
KINDS = ["pandas", "dask", "unknown-size", "parquet", "dask-parquet", "csv", "bag"]
JOINS = {
    "join": lambda left, right, **options: djoin.join(left, right, "k", validate="1:1", **options),
    "asof": lambda left, right, **options: djoin.join_asof(left, right, "k", **options),
    "between": lambda left, right, **more: djoin.join_between(left, right, "k", "k", "end", **more),
}
STRATEGIES = {
    "join": ["shuffle", "broadcast", "aligned", "merge"],
    "asof": ["shuffle", "broadcast", "merge"],
    "between": ["shuffle", "broadcast"],
}


@pytest.fixture
def tasks_run(monkeypatch):
    """The keys of the tasks that have run, whichever scheduler was asked and however.

    A task in this process is called, one in a pool's process is announced to callbacks, and a
    cluster's results are futures, which exist before the call that submits them returns.
    """
    keys = set()
    call, init = Task.__call__, Future.__init__

    def counted_call(task, *args, **options):
        keys.add(task.key)
        return call(task, *args, **options)

    def counted_init(future, key, *args, **options):
        keys.add(key)
        init(future, key, *args, **options)

    monkeypatch.setattr(Task, "__call__", counted_call)
    monkeypatch.setattr(Future, "__init__", counted_init)
    with Callback(pretask=lambda key, *_: keys.add(key)):
        yield keys


@pytest.fixture(params=["local", "cluster"])
def any_scheduler(request):
    """A call plans for the current scheduler, so each has its own code."""
    if request.param == "cluster":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler="threads"):  # Bags would start a pool of processes.
            yield


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The same rows as each kind of input. They are in key order, which only Parquet records."""
    parquet, csv = tmp_path_factory.mktemp("parquet"), tmp_path_factory.mktemp("csv")
    for i, half in enumerate([FRAME[:4], FRAME[4:]]):
        half.to_parquet(parquet / f"{i}.parquet", index=False)
        half.to_csv(csv / f"{i}.csv", index=False)
    return {
        "pandas": FRAME,
        "dask": dd.from_pandas(FRAME, npartitions=2),
        "unknown-size": cut(FRAME, 2),
        "parquet": parquet,
        "dask-parquet": dd.read_parquet(parquet),
        "csv": csv,
        "bag": db.from_sequence(FRAME.to_dict("records"), npartitions=2),
    }


@pytest.mark.parametrize(
    ("join", "kind"),
    [(join, kind) for join in JOINS for kind in KINDS if join == "join" or kind != "bag"],
)
def test_the_call_computes_nothing(any_scheduler, inputs, tasks_run, join, kind):
    def planned(data, strategy):
        result = JOINS[join](data, data, strategy=strategy)
        assert not tasks_run, strategy
        return djoin.explain(result).strategy

    # Every strategy can join ``arranged`` lazily. The planner's own choice is only one of them, so
    # the others fail here if strategy= is ignored.
    raw = inputs[kind]
    arranged = djoin.partition(raw, "k", djoin.RangePartitioner([4]), sort=True)
    for data, forced in [(raw, ["shuffle", "broadcast"]), (arranged, STRATEGIES[join])]:
        assert planned(data, "auto") in STRATEGIES[join]
        assert [planned(data, strategy) for strategy in forced] == forced


@pytest.mark.parametrize("kind", KINDS)
def test_a_claimed_partitioning_is_not_checked_by_the_call(inputs, tasks_run, kind):
    data = inputs[kind]
    claim = djoin.RangePartitioner([] if kind == "pandas" else [4])
    result = JOINS["join"](data, data, strategy="aligned", partitioner=claim)
    assert (djoin.explain(result).strategy, tasks_run) == ("aligned", set())


@pytest.mark.parametrize("join", ["join", "asof"])
def test_a_merge_takes_recorded_bounds_without_computing(inputs, tasks_run, join):
    with_divisions = dd.from_pandas(FRAME.set_index("k"), npartitions=2)
    for data in (inputs["parquet"], inputs["dask-parquet"], with_divisions):
        result = JOINS[join](data, data, strategy="merge")
        assert (djoin.explain(result).strategy, tasks_run) == ("merge", set())


def test_reading_and_grouping_compute_nothing(inputs, tasks_run):
    djoin.read(inputs["parquet"])
    djoin.read(inputs["csv"])
    djoin.group(inputs["bag"], "k")
    djoin.cogroup([inputs["bag"], inputs["bag"]], "k")
    assert not tasks_run


# The rest are controls: they show that ``tasks_run`` sees the tasks that do run.


@pytest.mark.parametrize("kind", ["unknown-size", "csv", "bag"])
def test_sort_reads_the_keys_at_the_call(any_scheduler, inputs, tasks_run, kind):
    djoin.sort(inputs[kind], "k", npartitions=2)
    assert tasks_run


@pytest.mark.parametrize(
    ("join", "kind"), [("join", "unknown-size"), ("join", "csv"), ("join", "bag"), ("asof", "csv")]
)
def test_a_merge_with_no_bounds_reads_the_keys(any_scheduler, inputs, tasks_run, join, kind):
    result = JOINS[join](inputs[kind], inputs[kind], strategy="merge")
    assert djoin.explain(result).strategy == "merge"
    assert tasks_run


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes", "cluster", "get"])
def test_an_explicit_scheduler_is_counted(shared_client, tasks_run, scheduler):
    task = dask.delayed(abs)(-1)
    if scheduler == "get":  # The simplest scheduler, which has no callbacks.
        dask.core.get(dict(task.dask), task.key)
    else:
        task.compute(scheduler=shared_client if scheduler == "cluster" else scheduler)
    assert tasks_run
