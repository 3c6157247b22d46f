"""What a text condition makes of numbers, times and text, and its limits."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin


def passing(condition, a, b):
    """The numbers of the rows that pass, where row i of ``a`` meets row i of ``b``."""
    left, right = (
        pd.DataFrame({name: x}).rename_axis("i").reset_index() for name, x in (("a", a), ("b", b))
    )
    return sorted(djoin.join(left, right, "i", condition=condition).i.compute())


def from_csv(tmp_path, condition, a, b, step=lambda frame: frame, **options):
    sides = []
    for name, values in (("a", a), ("b", b)):
        path = tmp_path / f"{name}.csv"
        path.write_text(f"i,{name}\n" + "".join(f'{i},"{x}"\n' for i, x in enumerate(values)))
        own = {k: {name: v} if k in ("dtype", "date_format") else v for k, v in options.items()}
        sides.append(step(djoin.read(path, **own)))
    return sorted(djoin.join(*sides, "i", condition=condition).i.compute())


def arrow(values, type_):
    return pd.array(values, pd.ArrowDtype(type_))


DAY = dt.date(2026, 12, 1)
DAYS = arrow([DAY + dt.timedelta(n) for n in (0, 3, 4)], pa.date32())
MOST = Decimal("9" * 36 + ".99")


@pytest.mark.parametrize(
    ("condition", "a", "b", "expected"),
    [
        ("abs(a - b) <= 2", np.uint64([3, 3]), np.uint64([5, 6]), [0]),
        ("a * b > 0", [4 * 10**9], [3 * 10**9], [0]),
        ("a * b == 12 * 10**18", [4 * 10**9], [3 * 10**9], [0]),
        ("-a > 0 and abs(a) > b", [-(2**63)], [2**63 - 1], [0]),
        ("a == b", [2**53 + 1, 2**53], [2.0**53] * 2, [1]),
        ("a > b", np.uint64([2**64 - 1]), [-1], [0]),
        ("a / 1 > b", [2**53 + 1], [2.0**53], [0]),
        ("a / b * b == a", [1], [49], [0]),
        ("a * 0.1 == 0.3", [3], [0], [0]),
        ("a + b == 0.30000000000000004", [0.1], [0.2], [0]),
        ("a == 4.35", np.float32([4.35]), [0], [0]),
        ("a == 1e23 and a in [1e23]", [1e23], [0], [0]),
        ("a ** b == 2 ** 70 or a ** b == 0.25", [2, 2, 0], [70, -2, -1], [0, 1]),
        ("a ** 0.5 == b", [9], [3], [0]),
        ("a.round(1) == b", [Decimal("0.25"), Decimal("-0.35")], [0.2, -0.4], [0, 1]),
        ("floor(a / 2) + ceil(a / 2) == a", [2**63 - 1, -3], [0, 0], [0, 1]),
        ("a.fillna(0.5) < b", pd.array([None, 1], "Int8"), [1, 1], [0]),
        ("a < b", [Decimal("0.1"), Decimal("Infinity")], [np.inf, np.inf], [0]),
        ("a - b > a", *(arrow([x], pa.decimal128(38, 2)) for x in (MOST, MOST.copy_negate())), [0]),
        ("a * a < b", arrow([Decimal("0.999")], pa.decimal128(3, 3)), [1], [0]),
        ("a <= b + '3D'", DAYS, DAYS[[0, 0, 0]], [0, 1]),
        ("(a - b).dt.days == 4", DAYS, DAYS[[0, 0, 0]], [2]),
        ("a < b", DAYS, pd.to_datetime(["2026-12-04 00:01"] * 3), [0, 1]),
        ("a == b", DAYS, pd.to_datetime(["2026-12-04"] * 3).tz_localize("Asia/Tokyo"), [1]),
        ("a in ['2026-12-04'] and a.dt.dayofweek == 4", DAYS, DAYS, [1]),
        ("a + '1D' > b", pd.to_datetime(["2262-04-11"]).as_unit("ns"), DAYS[:1], [0]),
        ("(a - b) / '1h' == 72", DAYS, DAYS[[0, 0, 0]], [1]),
        ("a == 4.35 or a in ['x', 1]", [Decimal("4.35"), "x", "y"], [0] * 3, [0, 1]),
        (
            "a + 1 == b and a.dt.month == 1",
            *(pd.PeriodIndex([x], freq="M") for x in ("2026-01", "2026-02")),
            [0],
        ),
        ("a + ' ' + b == 'Ada L'", ["Ada", "Bo"], ["L", "L"], [0]),
    ],
)
def test_arithmetic_is_exact(condition, a, b, expected):
    assert passing(condition, a, b) == expected


@pytest.mark.parametrize("divisor", ["0", "0.0"])
@pytest.mark.parametrize("symbol", ["/", "//", "%"])
def test_dividing_by_zero_gives_null(tmp_path, symbol, divisor):
    for condition, expected in (("{} >= 0", [1]), ("not ({} >= 0)", []), ("({}).isna()", [0])):
        text = condition.format(f"a {symbol} b")
        assert from_csv(tmp_path, text, [4, 4], [divisor, 2]) == expected


def test_a_literal_date_whose_day_may_be_its_month():
    with pytest.raises(djoin.InputError, match="'1/10/2027' isn't a time like"):
        passing("a < '1/10/2027'", pd.to_datetime(["2027-05-01"]), [0])


def test_an_integer_that_no_float_holds_raises_beside_one():
    with pytest.raises(djoin.InputError, match=f"'a - b' can't be worked out: {2**53 + 1} meets"):
        passing("a - b > 0", [2**53 + 1], [2.0**53])


STEPS = [lambda f: f, lambda f: f.assign(x=1).dropna(), lambda f: f.persist()]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("condition", "a", "b", "expected"),
    [
        ("a < b + '5min'", ["2026-12-01 08:04", "2026-12-01 08:05"], ["2026-12-01 08:00"] * 2, [0]),
        ("a > b", ["2026-12-01T07:00:00.500Z"], ["2026-12-01T07:00:00Z"], [0]),
        ("a > b", ["2026-12-01T07:30:00Z"], ["2026-12-01T08:00:00+01:00"], [0]),
        ("a == b", ["2026-12-01T07:00:00Z"], ["2026-12-01T08:00:00+01:00"], [0]),
        ("a <= b", ["2026-12-01 00:00", "2026-12-01T00:01"], ["2026-12-01"] * 2, [0]),
        ("a <= '2026-12-01' and b >= '2026-12'", ["2026-12-01T00:00Z"], ["2026-12-02"], [0]),
        ("a in ['2026-12-01T07:00Z']", ["2026-12-01T08:00+01:00"], ["x"], [0]),
        ("b - a >= '1h' and a.dt.hour == 8", ["08:00", "08:30"], ["09:00", "09:00"], [0]),
        ("a < b", ["2026-01-01", "2026-01-01"], ["9999-12-31", ""], [0]),
        (
            "b == 'open' or a.str.startswith('2025')",
            ["2026-01-01", "2025-01-01"],
            ["open", ""],
            [0, 1],
        ),
        ("a != '0000-00-00' and b not in ['0000-00-00']", *[["0000-00-00", "2026-01-01"]] * 2, [1]),
        ("a < b", ["Ada", "Bo"], ["B", "B"], [0]),
    ],
)
def test_a_text_files_times_are_times(tmp_path, step, condition, a, b, expected):
    if step is STEPS[1] and "" in b:
        expected = [i for i in expected if b[i]]
    assert from_csv(tmp_path, condition, a, b, step) == expected


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("condition", ["a > b", "a > b + '1D'"])
def test_other_spellings_name_the_option(tmp_path, step, condition):
    values = tmp_path, condition, ["1/10/2027"], ["9/12/2026"], step
    with pytest.raises(djoin.InputError, match="/202.'.*date_format="):
        from_csv(*values)
    assert from_csv(*values, date_format="%d/%m/%Y") == [0]


def test_text_that_is_said_to_be_text_is_ordered_so(tmp_path):
    values = tmp_path, "a < b", ["1/10/2027"], ["9/12/2026"]
    with pytest.raises(djoin.InputError, match="dtype={'a': 'str'} to order it as text"):
        from_csv(*values)
    assert from_csv(*values, dtype="str") == [0]
    with pytest.raises(djoin.InputError, match="a function as the condition"):
        passing(*values[1:])
    assert passing(lambda pairs: pairs.a < pairs.b, *values[2:]) == [0]


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        (["2026-01-01", "2026-01-01"], ["2026-02-01", "-"], {"nulls": ["-"]}),
        (["9", "-"], ["10", "-"], {"nulls": ["-"]}),
        (["900", "2,000"], ["1,000", "1,500"], {"thousands": ","}),
    ],
)
def test_a_stray_mark_never_makes_text_order(tmp_path, a, b, options):
    with pytest.raises(djoin.InputError, match=f"{next(iter(options))}="):
        from_csv(tmp_path, "a < b", a, b)
    assert from_csv(tmp_path, "a < b", a, b, **options) == [0]


@pytest.mark.parametrize("condition", ["a + '1 month' > a", "a + b > a"])
def test_text_is_never_appended_to_a_time(tmp_path, condition):
    with pytest.raises(djoin.InputError, match="adds text to a time"):
        from_csv(tmp_path, condition, ["2026-12-01"], ["5min"])


def test_a_column_of_durations(tmp_path):
    (tmp_path / "a.csv").write_text("i,a,b\n0,2026-12-01,5min\n1,2026-12-01,1h\n")
    left = djoin.read(tmp_path / "a.csv")
    left["b"] = left.b.astype("timedelta64[us]")
    found = djoin.join(
        left, pd.DataFrame({"i": [0, 1]}), "i", condition="a + b < '2026-12-01 00:30'"
    )
    assert found.i.compute().tolist() == [0]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("a < 9**9**9**9", "over 1,000 digits"),
        ("a < " + "9" * 5000, "over 1,000 digits"),
        ("a < 10**999 * 10", "over 1,000 digits"),
        ("a.round(10**9) > 0", "over 1,000 digits"),
        ("2**(a * 10**9) > 0", "over 1,000 digits"),
        ("b == 'x'*3*10**8", "text isn't a number"),
        ("b*10**9 == 'x'", "text isn't a number"),
        ("a in [1]*10**9", "can't be worked out"),
        ("not " * 60 + "a > 0", "over 50 levels"),
        ("(" * 500 + "a > 0" + ")" * 500, "over 50 levels"),
        ("-" * 100_000 + "a > 0", "over 50 levels"),
        ("a" + ".abs()" * 100 + " > 0", "over 50 levels"),
        ("a" + " + a" * 1001 + " > 0", "over 1,000 operators"),
        ("a" + " + a" * 100_000 + " > 0", "over 1,000 .*operators"),
        ("sqrt(a, a) > 0", "takes 1 number"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(condition, message):
    with pytest.raises(djoin.InputError, match=message) as caught:
        passing(condition, [1], ["x"])
    assert len(str(caught.value)) < 500


def test_long_flat_conditions(client):
    numbers = list(range(0, 6000, 1000))
    assert passing(" or ".join(f"a == {n}" for n in range(2500)), numbers, numbers) == [0, 1, 2]
    assert passing(" + ".join(["a"] * 1000) + " == b * 1000", numbers, numbers) == list(range(6))
    assert passing("(" * 20 + "a" + " + 1) * 1" * 20 + " == b + 20", [1], [1]) == [0]
