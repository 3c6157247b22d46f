"""Dask's own steps give pandas' result around a join, whatever Dask's optimiser makes of them."""

from collections import defaultdict

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import in_turns, parquet_reads, rows

RNG = np.random.default_rng(5)
LEFT = pd.DataFrame(
    {
        "k": np.arange(24) % 4,
        "j": np.arange(24) % 3,
        "x": np.where(np.arange(24) % 7 == 3, np.nan, RNG.permutation(24) + 0.25),
        "u": RNG.permutation(24),
    }
)
RIGHT = pd.DataFrame({"k": range(4), "xx": [1.5, 2.5, 3.5, 4.5]})
JOINED = LEFT.merge(RIGHT, on="k")


def concat(*frames):
    return (dd if isinstance(frames[0], dd.DataFrame) else pd).concat(list(frames))


def first(frame, count):
    options = {"npartitions": -1, "compute": False} if is_lazy(frame) else {}
    return frame.head(count, **options)


def top(frame, count):
    """The first rows of a sort, which are more than any one partition has."""
    return frame.head(count, compute=False) if is_lazy(frame) else frame.head(count)


def bottom(frame, count):
    return frame.tail(count, compute=False) if is_lazy(frame) else frame.tail(count)


def by(frame, key, **options):
    indexed = frame.set_index(key, **options)
    return indexed if is_lazy(indexed) else indexed.sort_index()


def is_lazy(value):
    return hasattr(value, "compute")


# Each gives a frame with the columns x and j.
STEPS = {
    "fillna": lambda f: f.fillna({"x": -1}),
    "replace": lambda f: f.replace({"j": {1: 9}}),
    "round": lambda f: f.round({"x": 0}),
    "isin": lambda f: f.isin({"x": [1.25, 2.25], "j": [1]}).astype(int),
    "astype": lambda f: f.astype({"j": float}),
    "concat": lambda f: concat(f, f[["j"]]),
    "minus the mean": lambda f: f - f.mean(),
    "compare by rows": lambda f: f.gt(f.u, axis=0).astype(int),
    "add by rows": lambda f: f.add(f.u, axis=0),
    "times a frame": lambda f: f.mul(f.fillna(2)),
    "where": lambda f: f.where(f > 2, -f),
    "mask": lambda f: f.mask(f > 2, 0),
    "group levels": lambda f: f.groupby(["k", "j"]).x.sum().reset_index(),
    "group median": lambda f: f.groupby("k")[["x", "j"]].median(),
    "covariance": lambda f: f.cov(),
    "correlation": lambda f: f.corr(),
    "largest": lambda f: f.nlargest(5, "u"),
    "smallest": lambda f: f.nsmallest(5, ["k", "u"]),
    "top of a sort": lambda f: top(f.sort_values("u"), 15),
    "bottom of a sort": lambda f: bottom(f.sort_values("u"), 15),
    "index that stays": lambda f: top(by(f, "u", drop=False), 15),
    "index from a series": lambda f: by(f, f.u * 2),
    "head after a total": lambda f: top(f.assign(x=f.x - f.x.mean()).sort_values("u"), 15),
    "running total of a sort": lambda f: (s := f.sort_values("u"))[s.j.cumsum() > 9],
    "either of two": lambda f: f.assign(x=f.x[(f.j == 1) & (f.k == 1) | (f.j == 1) & (f.k == 2)]),
}
AFTERWARDS = {
    "whole": lambda f: f,
    "one column": lambda f: f.x,
    "another column": lambda f: f["j"],
    "a list": lambda f: f[["x"]],
    "a filter": lambda f: f[f.j > 0.01].x,
    "above the mean": lambda f: f[f.x > f.x.mean() + 1e-9][["j"]],
    "a total": lambda f: f.x.sum(),
    "the length": len,
}
# Faults that need more than a frame with those columns.
EXPRESSIONS = {
    "a label that holds another": lambda f: f.astype({"x": "float32"}).xx,
    "the length of unlike series": lambda f: len(f.x[f.j == 1] + f.x),
    "one mode": lambda f: f[["k", "j"]].mode()["j"],
    "the first rows after a total": lambda f: first(f.assign(x=f.x - f.x.mean()), 24),
    "the index as a column": lambda f: top(by(f, "u", drop=False), 15).u,
    "categories": lambda f: (f.categorize(["j", "k"]) if is_lazy(f) else f).j,
    "a window": lambda f: by(f, "u").rolling(2).sum()[["x"]],
    "a window of pairs": lambda f: by(f, "u").rolling(2).cov().x,
}


def joined():
    return djoin.join(dd.from_pandas(LEFT, 3), RIGHT, "k")


def values(result):
    """A result's labels and values, with the rows in a fixed order."""
    result = result.compute() if is_lazy(result) else result
    if np.ndim(result) == 0:
        return [round(float(result), 6)]
    frame = pd.DataFrame(result).astype(float).round(6)
    return [result.ndim, list(frame.columns), rows(frame)]


@pytest.mark.parametrize(("step", "afterwards"), in_turns(2, STEPS, AFTERWARDS))
def test_a_step_above_a_join(step, afterwards):
    def work(frame):
        return AFTERWARDS[afterwards](STEPS[step](frame))

    assert values(work(joined())) == values(work(JOINED))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_above_a_join(name):
    assert values(EXPRESSIONS[name](joined())) == values(EXPRESSIONS[name](JOINED))


@pytest.mark.parametrize("step", STEPS)
def test_a_step_below_a_join(step):
    frame, other = STEPS[step](dd.from_pandas(JOINED, 3)), pd.DataFrame({"one": [1]})
    result = djoin.join(frame.assign(one=1), other, "one")
    assert values(result.x) == values(STEPS[step](JOINED).x)


@pytest.mark.parametrize("step", ["fillna", "concat", "group levels", "running total of a sort"])
def test_a_step_above_a_persisted_join_on_workers(client, step):
    result = STEPS[step](joined().persist())
    for label in "x", "j":
        assert values(result[label]) == values(STEPS[step](JOINED)[label])


@pytest.mark.parametrize(
    ("step", "needed"),
    [("fillna", "kx"), ("round", "kx"), ("mask", "kjxu"), ("largest", "kxu"), ("concat", "kx")],
)
def test_the_columns_that_are_read(tmp_path, monkeypatch, step, needed):
    LEFT.to_parquet(tmp_path / "left.parquet")
    result = STEPS[step](djoin.join(tmp_path / "left.parquet", RIGHT, "k"))
    reads = parquet_reads(monkeypatch)
    assert values(result.x) == values(STEPS[step](JOINED).x)
    assert {name for table in reads for name in table.column_names} == set(needed)


def test_an_expression_with_no_join_is_rewritten_as_by_dask_alone():
    filled = dd.from_pandas(LEFT, 3).fillna({"x": 0})
    step, selection = filled.expr, filled.x.expr
    by_dask = type(step)._simplify_up.__wrapped__(step, selection, defaultdict(list))
    assert selection.simplify()._name == by_dask.simplify()._name
