"""A translated Series has pandas' values and dtype, however its rows are cut into batches."""

import random
from decimal import Decimal
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from djoin.frame.scalar import trials
from djoin.plan.scalar.expressions import can_fail
from tests.scalar.tables import drawn, expression_of, in_batches, lazily, translator_of

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME = drawn(0)


@pytest.fixture(autouse=True)
def _text_as_it_is():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


def to_datetime(values, **options):
    return (pd if isinstance(values, pd.Series) else dd).to_datetime(values, **options)


def run(text, frame):
    return eval(text, {"f": frame, "np": np, "pd": pd, "to_datetime": to_datetime, "D": Decimal})


SAFE = """
f.x.round(1); f.i.round(-1); f.n.round(); f.x.abs(); f.i.astype('float64'); f.i.astype(str)
f.x.div(f.i); f.i.rsub(2); f.n.mul(f.x); f.x.add(f.narrow, fill_value=1); f.x.floordiv(f.i)
f.i.mod(3); f.x.rpow(2); f.x.where(f.b); f.n.mask(f.maybe); f.s.where(f.b); f.t.where(f.b)
f.m.where(f.b); f.m.fillna(0); f.x.where(f.b, f.i); f.x.clip(0, 2); f.i.clip(upper=5)
f.i.clip(lower=f.i * 0); f.s.fillna('none'); f.s + '-' + f.i.astype(str)
f.s.str.cat(f.iso, sep='/'); np.log(f.x); np.sqrt(f.n); np.maximum(f.i, f.x); np.isnan(f.x)
np.add(f.i, 1); np.floor(f.x); f.s.map({'ash': 'tree'}); f.i.map({3: 0.5})
f.i.map(pd.Series(['u', 'v'], [3, 7])); f.i.isin(pd.Series([3, 0])); f.s.isin(pd.Index(['ash']))
f.n.isin(pd.array([7, None])); f.i.isin(range(5)); f.i.isin(set(range(4, 4000)))
f.n.isin(np.arange(5, 5000)); f.whole.dt.year; f.whole.dt.days_in_month; f.day.dt.year
f.t.dt.is_month_end; f.t.dt.year == 2024; f.t.dt.year.astype('float64'); f.t.dt.month / 2
f.span.dt.total_seconds(); f.s.str.len() > 2; to_datetime(f.day); to_datetime(f.t)
to_datetime(f.whole).dt.year; to_datetime(f.z, utc=True); f.s.str.replace('a', 'b'); f.s.str[0]
f.x.rename('y') + 1; f.eval('i * x + 1')
"""
FAILING = """
f.digits.astype('int64'); f.i.astype('int8'); f.x.astype('float32'); f.a.astype('float64')
f.m.astype('float64'); f.i.astype(object); f.c.astype(str); f.iso.astype('datetime64[s]')
f.day.astype('datetime64[ms]'); f.s.astype(pd.CategoricalDtype(['ash', 'Elm ', '', 'é7']))
to_datetime(f.iso, format='%Y-%m-%d'); to_datetime(f.digits, format='%d', errors='coerce')
to_datetime(f.i, unit='D'); f.t + f.span; f.whole - f.t; f.t + pd.Timedelta('1h'); f.a * 2
f.m.round(1); f.i ** f.small.clip(0, 3); f.t.dt.floor('D'); f.t.dt.strftime('%Y/%m')
f.z.dt.tz_convert('UTC'); f.t.dt.day_name(); f.t.dt.normalize(); f.whole.dt.date
f.t.dt.year.fillna(0).astype('int64'); f.t.dt.year.astype('Int32'); f.i.where(f.b) * f.x
f.s.map({'ash': 1, 'é7': 2}).fillna(0).astype('int8'); f.i.mask(f.b) > 3
"""
# Their dtype, or one row's value, depends on the other rows.
LEFT_TO_DASK = """
f.t.dt.year; f.t.dt.year.astype(str); f.t.dt.year * 100; f.i.where(f.b); f.b.where(f.b)
f.i // f.small; f.i.where(f.b, f.x); f.i.clip(0.5); f.narrow // f.small
f.s.map({'ash': 1}); f.s.map({'ash': True}); f.s.astype('category'); f.t.astype(str)
f.span.astype(str); to_datetime(f.iso); f.x.fillna('none'); to_datetime(f.iso, format='ISO8601')
to_datetime(f.x, unit='s'); f.x // f.x.max(); f.s.map(str.upper)
f.t.dt.tz_localize('CET', ambiguous='infer'); np.floor_divide(f.i, f.small)
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def translated(text, frame=FRAME, **options):
    lazy = run(text, lazily(frame))
    return translator_of(frame, **options).expression(expression_of(lazy))


def require_as_pandas(found, expected, frame=FRAME):
    pd.testing.assert_series_equal(
        in_batches(found, frame), expected, check_names=False, check_exact=True
    )


@pytest.mark.parametrize("text", cases(SAFE) + cases(FAILING))
def test_a_step_gives_what_pandas_does(text):
    found = translated(text)
    assert found is not None
    assert can_fail(found) == (text in cases(FAILING))
    require_as_pandas(found, run(text, FRAME))


@pytest.mark.parametrize("text", cases(LEFT_TO_DASK))
def test_a_step_that_isnt_row_wise_is_left_to_dask(text):
    assert translated(text.replace("str.upper)", "str.upper, 'ignore', ('s', 'str'))")) is None


def test_a_step_that_may_fail_is_given_only_on_request():
    assert translated("f.digits.astype('int64') > 1", takes_failing=False) is None


LITERALS = ["0", "2", "-1", "0.5", "0.1", "300", "'ash'", "None", "np.nan", "True", "D('1.5')"]
DTYPES = [
    "int8",
    "int64",
    "uint8",
    "float32",
    "float64",
    "bool",
    "Int64",
    "Float64",
    "boolean",
    "str",
    "string",
    "object",
]
DTYPES += ["int32[pyarrow]", "double[pyarrow]", "datetime64[s]", "timedelta64[s]"]
FORMS = """
({a} + {b}); ({a} - {b}); ({a} * {b}); ({a} / {b}); ({a} // {b}); ({a} % {b}); ({a} ** {b})
({a} & {b}); ({a} | {b}); (~{a}); (-{a}); {a}.radd({b}); {a}.div({b}); {a}.mod({b})
{a}.floordiv({b}); {a}.abs(); {a}.mul({b}, fill_value=1); {a}.round(1); {a}.astype({dtype})
{a}.astype({dtype}); {a}.where({test}); {a}.mask({test}, {b}); {a}.where({test}, {b})
{a}.fillna({b}); {a}.clip({b}); {a}.clip(upper={b}); {a}.map({{3: {literal}, 'ash': {literal}}})
np.sign({a}); np.minimum({a}, {b}); np.exp({a}); {a}.dt.day; {a}.dt.days; {a}.dt.date
{a}.dt.round('h'); {a}.str.len(); {a}.str.zfill(4); {a}.str[1]; {a}.str.isdigit()
{a}.str.find('s'); to_datetime({a}); {a}.isna(); {a}.isin([{literal}])
"""


def random_step(rng, depth):
    if depth == 0:
        return f"f[{rng.choice(list(FRAME))!r}]"
    below = partial(random_step, rng)
    return rng.choice(cases(FORMS)).format(
        a=below(depth - 1),
        b=rng.choice([rng.choice(LITERALS), below(0)]),
        literal=rng.choice(LITERALS),
        dtype=repr(rng.choice(DTYPES)),
        test=rng.choice(["f.b", "f.maybe"]),
    )


@pytest.mark.parametrize(
    "seeds", [range(600), pytest.param(range(600, 8000), marks=pytest.mark.exhaustive)]
)
def test_random_steps_give_pandas_values_dtypes_and_errors(seeds):
    frames, checked, wrong = [(x, lazily(x)) for x in map(drawn, range(3))], 0, []
    for seed in seeds:
        rng = random.Random(seed)
        text, (frame, lazy) = random_step(rng, rng.choice([1, 1, 2])), rng.choice(frames)
        try:
            series = expression_of(run(text, lazy))
        except Exception:  # Its types don't fit.
            continue
        if (found := translator_of(frame).expression(series)) is None:
            continue
        checked += 1
        try:
            expected = run(text, frame)
        except Exception as error:
            expected = error
        try:
            if isinstance(expected, pa.ArrowInvalid) and "isin" in text:
                continue  # djoin compares decimals exactly, where Arrow finds no common type.
            if isinstance(expected, Exception):
                assert can_fail(found)
                # Which of several bad values is met first depends on the batches.
                with pytest.raises((type(expected), ValueError, TypeError)):
                    in_batches(found, frame)
            else:
                require_as_pandas(found, expected, frame)
        except (Exception, pytest.fail.Exception) as error:
            wrong.append((text, repr(error)[:150]))
    assert not wrong, "\n".join(map(str, wrong))
    assert checked > len(seeds) // 5


def test_a_call_is_tried_once_for_its_dtypes_and_literals(monkeypatch):
    translated("(f.small + 1).between(2, 3)")
    monkeypatch.setattr(trials, "_run", None)
    assert translated("(f.small + 1).between(2, 3)") is not None
    with pytest.raises(TypeError):
        translated("(f.small + 1.0).between(2, 3)")
