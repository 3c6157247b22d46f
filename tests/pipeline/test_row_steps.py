"""Row-wise steps that stay inside a pipeline, against pandas on the same rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.scalar.tables import drawn
from tests.support import rows

pytestmark = pytest.mark.filterwarnings("ignore:\nYou did not provide metadata")


def to_datetime(values, **options):
    return (pd if isinstance(values, pd.Series) else dd).to_datetime(values, **options)


STEPS = {
    "query": lambda f: f.query("i > 0 and `two words` != 'ash'"),
    "eval": lambda f: f.eval("y = i * x"),
    "dropna": lambda f: f.dropna(subset=["x", "n"]),
    "loc": lambda f: f.loc[f.n > 0, ["k", "s"]],
    "astype": lambda f: f.astype({"digits": "int64", "i": "float32"}),
    "round": lambda f: f.round(1),
    "fillna": lambda f: f.fillna({"x": 0, "s": "none"}),
    "map": lambda f: f.assign(y=f.s.map({"ash": "tree"})),
    "dates": lambda f: f.assign(y=to_datetime(f.day)),
    "parsed dates": lambda f: f[to_datetime(f.iso, format="%Y-%m-%d") > "2025"],
    "a year with nulls": lambda f: f.assign(y=f.t.dt.year.fillna(0).astype("int64")),
    "objects": lambda f: f.assign(y=f.whole.dt.date),
    "categories": lambda f: f.assign(y=f.digits.astype(pd.CategoricalDtype(["1", "22", "-3"]))),
    "numpy": lambda f: f[np.sqrt(f.i.abs()).div(2).clip(upper=3) > 1],
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("steps") / "all.parquet"
    drawn(0).drop(columns="c").assign(k=lambda f: f.index % 5).to_parquet(path, row_group_size=4)
    return djoin.read(path)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_between_two_joins_ends_no_pipeline(table, name):
    keys, step = pd.DataFrame({"k": [0, 1, 2, 3]}), STEPS[name]
    joined = djoin.join(step(djoin.join(table, keys)), keys[1:], on="k")
    assert djoin.explain(joined).fallbacks == []
    found, expected = joined.compute(), step(table.compute().merge(keys)).merge(keys[1:])
    assert rows(found) == rows(expected)
    assert found.dtypes.to_dict() == expected.dtypes.to_dict()


def test_a_query_plans_as_its_mask_does(shop):
    wide = djoin.join(shop.sales, shop.stores)
    by_text, by_mask = (
        wide.query("day == 7 and region < 3"),
        wide[(wide.day == 7) & (wide.region < 3)],
    )
    assert str(djoin.explain(by_text)) == str(djoin.explain(by_mask))
    assert "skips 7 files" in str(djoin.explain(by_text))


def test_a_cast_fails_on_just_the_rows_that_it_was_written_on(table):
    with pytest.raises(ValueError, match="invalid literal"):
        table.dropna(subset="s").astype({"s": "int64"}).query("k > 99").compute()
    assert len(table.query("k > 99").astype({"s": "int64"}).compute()) == 0
