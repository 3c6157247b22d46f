"""When djoin takes over Dask's calls, and what it leaves alone."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import pandas as pd
import pytest
from dask.dataframe import merge

import djoin
from djoin.compat.fixes.scope import holds_djoin
from tests.processes import djoin_command

LEFT = dd.from_pandas(pd.DataFrame({"k": [1, 2, 3, 4], "a": [5, 6, 7, 8]}), 2)
RIGHT = dd.from_pandas(pd.DataFrame({"k": [2, 3, 9], "b": [1, 2, 3]}), 2)
JOB = """
import dask.dataframe as dd, pandas as pd, djoin
frame = dd.from_pandas(pd.DataFrame({"k": [1, 2]}))
print(djoin.explain(frame.merge(frame)).strategy)
"""


def is_on():
    return holds_djoin(LEFT.merge(RIGHT).expr)


def test_it_is_on_only_inside_a_block():
    assert not is_on()
    with djoin.accelerate():
        made = LEFT.merge(RIGHT)
        with djoin.accelerate(strict=True):
            assert is_on()
        assert is_on()
        with ThreadPoolExecutor() as pool:
            assert pool.submit(is_on).result()
    assert not is_on()
    assert djoin.explain(made).strategy == "broadcast"
    assert sorted(made.a.compute()) == [6, 7]


def test_an_error_ends_the_block_too():
    with pytest.raises(ZeroDivisionError), djoin.accelerate():
        raise ZeroDivisionError
    assert not is_on()


def test_a_function_that_was_imported_before_is_taken_over():
    with djoin.accelerate():
        assert holds_djoin(merge(LEFT, RIGHT).expr)


def test_a_merge_from_before_stays_dasks():
    before = LEFT.merge(RIGHT)
    with djoin.accelerate(strict=True):
        assert not holds_djoin(before.copy().expr)


def test_equal_calls_pair_their_rows_by_position(same):
    same(lambda: LEFT.merge(RIGHT, how="left")[LEFT.merge(RIGHT, how="left").a > 5])


def test_a_frame_of_another_library_is_left_alone():
    class Special(pd.DataFrame):
        _constructor = property(lambda self: Special)

    special = LEFT.map_partitions(Special, meta=Special(LEFT.head(0)))
    with djoin.accelerate(strict=True):
        merged = special.merge(RIGHT)
    assert not holds_djoin(merged.expr)
    assert sorted(merged.a.compute()) == [6, 7]


def test_a_call_that_djoin_cannot_match_is_listed_or_refused(same):
    def job():
        floats = {"k": "double[pyarrow]"}
        return LEFT.astype(floats).merge(RIGHT.astype(floats), on="k")[["a", "b"]]

    fallback = ("merge", "its keys are of double[pyarrow] and double[pyarrow]")
    lazy = same(job, strict=False)
    assert djoin.explain(lazy).fallbacks == [fallback]
    assert "merge: left to Dask, since its keys are of" in str(djoin.explain(lazy))
    with djoin.accelerate():
        assert fallback in djoin.explain(job().merge(LEFT, on="a")).fallbacks
    with (
        djoin.accelerate(strict=True),
        pytest.raises(djoin.PlanError, match="its keys are of double"),
    ):
        job()


@pytest.mark.parametrize(
    "call",
    [
        lambda: LEFT.merge(RIGHT, on="missing"),
        lambda: LEFT.merge(RIGHT, how="cross"),
        lambda: LEFT.merge(LEFT, on="k", suffixes=(None, None)),
        lambda: LEFT.merge(LEFT, on="k", suffixes="_x"),
        lambda: LEFT.merge(RIGHT, on="k", indicator="a"),
        lambda: LEFT.merge(RIGHT, left_on=["k", "a"], right_on="k"),
        lambda: LEFT.merge(RIGHT.astype({"k": "M8[s]"}), on="k"),
        lambda: LEFT.merge(RIGHT, validate="1:1"),
        lambda: LEFT.join([RIGHT]),
        lambda: dd.merge_asof(LEFT, RIGHT, on="k", tolerance=-1),
        lambda: dd.merge_asof(LEFT, RIGHT.astype(float), on="k"),
        lambda: dd.read_parquet("no such folder"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("ignore:Merging dataframes")
def test_a_call_that_dask_refuses_raises_dasks_error(call, strict):
    with pytest.raises(Exception, match=".") as stock:
        call()
    with djoin.accelerate(strict=strict), pytest.raises(stock.type) as found:
        call()
    assert (found.type, str(found.value)) == (stock.type, str(stock.value))


@pytest.mark.processes
def test_a_job_can_be_submitted_with_it(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = djoin_command("submit", "--accelerate", tmp_path / "job.py")
    assert (done.returncode, done.stdout) == (0, "broadcast\n"), done.stderr
    assert djoin_command("submit", tmp_path / "job.py").returncode == 1


@pytest.mark.processes
def test_ipython_loads_and_unloads_it(tmp_path):
    cells = f"%load_ext djoin\n{JOB}%unload_ext djoin\nprint(type(frame.merge(frame).expr))"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cells]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "broadcast\n" in printed
    assert "_merge.Merge" in printed
