"""A condition that limits one side's values by the other's is searched, and not tried in pairs."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from djoin.frame.condition import binding
from djoin.frame.exec import pair_test
from tests.support import cut, join_by, rows

START = pd.Timestamp("2026-03-28")
AS_NUMBERS = {
    "integers": lambda x: x.astype("Int64"),
    "huge integers": lambda x: x.astype("Int64") + 2**62,
    "floats": lambda x: (x / 10).replace({0.0: -np.inf, 3.9: np.inf}),
    "narrow floats": lambda x: (x / 10).astype("float32"),
    "decimals": lambda x: x.map(lambda n: Decimal(int(n)) / 10, "ignore").astype(
        pd.ArrowDtype(pa.decimal128(9, 1))
    ),
}
AS_TIMES = {
    "times": lambda x: (START + pd.to_timedelta(x * 12, "h")).astype("datetime64[ns]"),
    "zoned times": lambda x: AS_TIMES["times"](x).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "dates": lambda x: AS_TIMES["times"](x).dt.date.astype(pd.ArrowDtype(pa.date32())),
    "text": lambda x: AS_TIMES["times"](x).dt.strftime("%Y-%m-%d %H:%M"),
}
BANDS = [
    "abs(a - b) <= {0}",
    "{0} > (b - a).abs() and i != j",
    "a.between(b - {0}, b + {0})",
    "b <= a + {0} and a - {0} < b",
    "a - b >= {0}",
    "b <= a + {0} < c + {0} + {0}",
    "a - {0} <= c and b <= d + {0} and not (a == b)",
]
HOWS = ["inner", "left", "outer", "semi", "anti", "right"]


def table(rng, size, number, **converters):
    def values():
        return pd.Series(rng.integers(0, 40, size)).mask(rng.random(size) < 0.1)

    columns = {label: convert(values()) for label, convert in converters.items()}
    keys = pd.Series(rng.integers(0, 3, size), dtype="Int64").mask(rng.random(size) < 0.1)
    return pd.DataFrame({"k": keys, number: np.arange(size), **columns})


@pytest.mark.parametrize(
    "seeds", [range(28), pytest.param(range(28, 500), marks=pytest.mark.exhaustive)]
)
def test_a_band_keeps_the_rows_that_testing_every_pair_does(seeds, monkeypatch):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        kinds = AS_TIMES if seed % 2 else AS_NUMBERS
        first = rng.choice(list(kinds))
        second = first if first in ("zoned times", "huge integers") else rng.choice(list(kinds))
        second = first if second in ("zoned times", "huge integers") else second
        if "decimals" in (first, second) and "floats" in (first, second):
            first = second = "floats"  # Infinity is no decimal.
        left = table(rng, 90, "i", a=kinds[first], d=kinds[first])
        right = table(rng, 80, "j", b=kinds[second], c=kinds[second])
        width = "'36h'" if kinds is AS_TIMES else rng.choice(["0.3", "2"])
        options = {"condition": BANDS[seed % 7].format(width), "how": rng.choice(HOWS).item()}
        options["nulls_equal"] = bool(seed % 5 == 0)
        strategy, found = rng.choice(["broadcast", "shuffle", "merge"]).item(), []
        for least in 0, np.inf:
            monkeypatch.setattr(pair_test, "_PAIRS_FOR_A_BAND", least)
            found.append(join_by(strategy, cut(left, 2), cut(right, 2), **options).compute())
        assert rows(found[0]) == rows(found[1]), seed
        if strategy == "broadcast":
            pd.testing.assert_frame_equal(*found)


@pytest.mark.parametrize(("on", "strategy"), [("k", "broadcast"), ("k", "shuffle"), (None, "auto")])
def test_a_band_tests_about_as_many_pairs_as_it_keeps(on, strategy, monkeypatch):
    days = START + pd.to_timedelta(np.arange(3000), "D")
    booked = pd.DataFrame({"k": np.arange(3000) % 2, "booked": days})
    paid = booked.set_axis(["k" if on else "other", "paid"], axis=1)
    tested, passes = [], binding._Text.passes
    monkeypatch.setattr(
        binding._Text,
        "passes",
        lambda self, pairs: tested.append(len(pairs)) or passes(self, pairs),
    )
    condition = "abs(paid - booked) <= '3D'"
    joined = djoin.join(cut(booked, 3), paid, on=on, condition=condition, strategy=strategy)
    assert "searches a band of paid and booked" in str(djoin.explain(joined))
    assert (kept := len(joined)) == (3 * 3000 - 4 if on else 7 * 3000 - 12)
    assert kept <= sum(tested) <= 2 * kept  # Of over four million pairs.


def test_text_that_is_no_time_fails_only_in_a_row_that_has_a_pair():
    left = pd.DataFrame({"k": 1, "a": ["2026-01-01"] * 30})
    right = pd.DataFrame({"k": [1] * 30 + [2], "b": ["2026-01-02"] * 30 + ["soon"]})
    near = {"on": "k", "condition": "abs(a - b) <= '1D'"}
    assert len(djoin.join(left, right, **near)) == 900
    with pytest.raises(djoin.InputError, match="soon"):
        djoin.join(left, right.assign(k=1), **near).compute()
