"""``max_unmatched=`` raises at one row too many, whatever runs the join and whatever follows it."""

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import HOWS, STRATEGIES, cut, in_turns, join_by

# 29 of the 100 left rows have no match.
LEFT = pd.DataFrame({"k": pd.array([*[0] * 40, *range(1, 32), *range(100, 127), None, None])})
LEFT = LEFT.assign(i=range(100)).sample(frac=1, random_state=0)
RIGHT = pd.DataFrame({"k": [*range(50), 0], "j": range(51)})
MESSAGE = r"29 of 100 left rows \(29%\) have no match.*keys include (1\d\d|null)"


def require_gate(joined, message=MESSAGE):
    assert len(joined(29)) == len(joined(0.29).compute()) == len(joined(None))
    for most in (28, 0.289):
        with pytest.raises(djoin.ValidationError, match=message):
            len(joined(most))


@pytest.mark.parametrize(("how", "strategy"), in_turns(6, [*HOWS, "right_anti"], STRATEGIES))
def test_every_join(eager_routes, how, strategy):
    rng = np.random.default_rng(0)
    inputs = cut(LEFT, 4, rng), cut(RIGHT, 3, rng)
    require_gate(lambda most: join_by(strategy, *inputs, how=how, max_unmatched=most))


def test_a_join_whose_probes_give_no_rows():
    inputs = cut(LEFT, 4), cut(RIGHT, 3)
    require_gate(
        lambda x: djoin.join(*inputs, how="right_anti", broadcast="right", max_unmatched=x)
    )


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast-left"])
def test_a_condition_on_worker_processes(client, strategy):
    inputs, options = (cut(LEFT, 3), cut(RIGHT, 2)), {"condition": "j < 50"}
    require_gate(lambda most: join_by(strategy, *inputs, max_unmatched=most, **options))


@pytest.mark.parametrize(
    ("kind", "strategy"), in_turns(2, ["asof", "between", "overlap"], ["shuffle", "broadcast"])
)
def test_joins_by_time(kind, strategy):
    left = cut(LEFT.fillna(200).assign(end=lambda x: x.k + 1), 4)
    right = cut(RIGHT.assign(end=RIGHT.k + 1).astype("Int64"), 3)

    def joined(most):
        options = {"max_unmatched": most, "strategy": strategy}
        if kind == "asof":
            return djoin.join_asof(left, right, "k", tolerance=0, **options)
        if kind == "between":
            return djoin.join_between(left, right, "k", "k", "end", **options)
        return djoin.join_overlap(left, right, ("k", "end"), ("k", "end"), **options)

    require_gate(joined, "29 of 100 left rows")


def test_no_later_step_changes_the_count(tmp_path):
    LEFT.sort_values("k").to_parquet(tmp_path / "l.parquet", row_group_size=10)
    RIGHT.sort_values("k").to_parquet(tmp_path / "r.parquet", row_group_size=10)
    few = pd.DataFrame({"k": [1, 2]})
    steps = [
        lambda x: x[(x.k < 5) & (x.j < 5)],
        lambda x: djoin.join(x, few, "k"),
        lambda x: djoin.join(x, djoin.sort(few, "k"), "k", strategy="merge"),
        lambda x: x.groupby("j").i.sum(),
    ]
    for step in steps:
        with dask.config.set({"djoin.partition-size": 200}):
            require_gate(
                lambda most, step=step: step(
                    djoin.join(
                        tmp_path / "l.parquet", tmp_path / "r.parquet", "k", max_unmatched=most
                    )
                )
            )


def test_matches_and_rejects_are_written_in_one_pass_or_not_at_all(tmp_path):
    reads = []

    def write(most):
        left = cut(LEFT, 3).map_partitions(lambda x: reads.append(1) or x, meta=LEFT[:0])
        options = {"how": "left", "indicator": True, "broadcast": "right"}
        result = djoin.join(left, RIGHT, "k", max_unmatched=most, **options)
        parts = {name: result[result._merge == name] for name in ("both", "left_only")}
        dask.compute([djoin.write(x, tmp_path / name, compute=False) for name, x in parts.items()])

    with pytest.raises(djoin.ValidationError):
        write(0)
    assert not list(tmp_path.rglob("*.parquet"))
    reads.clear()
    write(29)
    assert (len(reads), len(djoin.read(tmp_path / "left_only"))) == (3, 29)


@pytest.mark.parametrize("most", [-1, 1.5, True, "5%", float("nan")])
def test_a_bad_limit(most):
    with pytest.raises(djoin.InputError, match="a number of rows, or their share"):
        djoin.join(LEFT, RIGHT, max_unmatched=most)
