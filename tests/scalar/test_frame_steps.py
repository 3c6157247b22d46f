"""A translated step on a whole DataFrame gives the frame that pandas does."""

import random

import dask
import pandas as pd
import pytest

from djoin.frame.scalar.frame_steps import frame_step
from djoin.plan.scalar.expressions import ColumnRef
from tests.scalar.tables import drawn, expression_of, in_batches, lazily, translator_of

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME = drawn(0)
VARIABLES = {"low": 3, "words": ["ash", "é7"], "when": pd.Timestamp("2025"), "ids": FRAME.i[:2]}


@pytest.fixture(autouse=True)
def _text_as_it_is():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


def translated(step, frame=FRAME):
    expr = expression_of(step(lazily(frame)))
    columns = {label: ColumnRef(label, frame[label].dtype) for label in expr.frame.columns}
    return frame_step(expr, columns, translator_of(frame))


def require_as_pandas(found, step, frame=FRAME):
    assert found is not None
    result = pd.DataFrame({label: in_batches(x, frame) for label, x in found.columns.items()})
    if found.predicate:
        result = result[in_batches(found.predicate, frame).to_numpy(bool, na_value=False)]
    pd.testing.assert_frame_equal(result, step(frame), check_exact=True)


def query(text):
    return lambda f: f.query(text, local_dict=VARIABLES)


@pytest.mark.parametrize(
    "text",
    [
        "i == 7",
        "0 < i <= 7 != n",
        "i > 2 & x < 3 | not b",
        "`two words` != 'ash'",
        "'ash' == s or s == '&|`@'",
        "s in @words and i not in (3, -2)",
        "i == [3, 7]",
        "i in @ids",
        "i >= @low * 2 - 1",
        "t < '2025-01-01' or t >= @when",
        "t == '2024-02-29'",
        "narrow == 0.1",
        "abs(x) > 2 and sqrt(i) < 3",
        "s.str.contains('A', case=False) or n.isnull()",
        "i.between(3, 7) and s.isin(['ash', ''])",
        "t.dt.year == 2024",
        "maybe",
        "c != 'oak'",
    ],
)
def test_query(text):
    require_as_pandas(translated(query(text)), query(text))


@pytest.mark.parametrize(
    "text", ["index > 3", "i in n", "t > 2025", "x > x.mean()", "i in (n, small)", "x < inf", "i"]
)
def test_a_query_with_another_meaning_is_left_to_pandas(text):
    assert translated(query(text)) is None


def test_a_query_is_the_same_expression_as_its_mask():
    lazy = lazily(FRAME)
    mask = translator_of(FRAME).expression(((lazy.i == 7) & (lazy.x < 2.5)).expr)
    assert str(translated(query("i == 7 and x < 2.5")).predicate) == str(mask)


STEPS = {
    "eval": lambda f: f.eval("y = i * x"),
    "eval of lines": lambda f: f.eval("i = i / 2\n\ny = i + @low", local_dict=VARIABLES),
    "dropna": lambda f: f.dropna(),
    "dropna of a subset": lambda f: f.dropna(subset=["x", "s", "i"]),
    "dropna of no nulls": lambda f: f.dropna(subset="i"),
    "dropna of all": lambda f: f.dropna(how="all", subset=["x", "t", "c"]),
    "dropna of all, with no nulls in one": lambda f: f.dropna(how="all", subset=["x", "i"]),
    "dropna by a count": lambda f: f.dropna(thresh=18),
    "dropna by too high a count": lambda f: f.dropna(thresh=3, subset=["x", "i"]),
    "loc": lambda f: f.loc[f.n > 0],
    "loc with columns": lambda f: f.loc[f.s == "ash", ["x", "i"]],
    "astype": lambda f: f[["i", "digits"]].astype("float32"),
    "astype of some": lambda f: f.astype({"digits": "int64", "n": "str"}),
    "round": lambda f: f.round(1),
    "round of some": lambda f: f.round({"i": -1, "x": 0, "s": 1, "absent": 2}),
    "fillna": lambda f: f[["i", "x", "n", "m", "digits"]].fillna(0),
    "fillna of some": lambda f: f.fillna({"s": "none", "x": -1, "absent": 2}),
}


@pytest.mark.parametrize("name", STEPS)
def test_step(name):
    require_as_pandas(translated(STEPS[name]), STEPS[name])


@pytest.mark.parametrize(
    "step",
    [
        lambda f: f[["x", "t"]].fillna(0),
        lambda f: f.astype({"s": "category"}),
        lambda f: f.eval("y = t.dt.year"),
        lambda f: f.query("i > 1", parser="python"),
    ],
)
def test_a_step_that_cant_be_matched_is_left_to_pandas(step):
    assert translated(step) is None


def random_text(rng, depth):
    if depth:
        form = rng.choice(["{} and {}", "({}) | ({})", "{} & {}", "not ({})", "~({}) or {}"])
        return form.format(random_text(rng, depth - 1), random_text(rng, depth - 1))
    names = [f"`{label}`" for label in FRAME]
    literals = ["7", "-2", "0.1", "'ash'", "'2024-02-29'", "[7, 0]", "['ash', None]", "True"]
    first = rng.choice(["{}", "{}", "{} + 1", "-{}", "{} * x", "{} % 2", "{} + 'x'"])
    pair = [first.format(rng.choice(names)), rng.choice([*literals, "@when", rng.choice(names)])]
    symbol = rng.choice(["==", "!=", "<", ">=", "in", "not in"])
    return f" {symbol} ".join(pair if rng.random() < 0.8 else pair[::-1])


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(300, 3000), marks=pytest.mark.exhaustive)]
)
def test_random_queries_keep_the_rows_that_pandas_does(seeds):
    checked, wrong = 0, []
    for seed in seeds:
        rng = random.Random(seed)
        step = query(text := random_text(rng, rng.choice([0, 0, 1])))
        try:
            expected = step(FRAME)
            step(FRAME[:0])
        except Exception:  # Its types don't fit.
            continue
        if found := translated(step):
            checked += 1
            passes = in_batches(found.predicate, FRAME).to_numpy(bool, na_value=False)
            wrong += [] if FRAME.index[passes].equals(expected.index) else [text]
    assert not wrong
    assert checked > len(seeds) // 8
