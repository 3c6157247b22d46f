"""``latest`` goes by the time or the number that text spells, and by a categorical's order."""

import datetime as dt
import random
from collections import Counter

import dask.dataframe as dd
import pandas as pd
import pytest

import djoin
from tests.storage.test_text_rules import advice
from tests.support import cut, rows

STEPS = {
    "path": lambda path: path,
    "assign": lambda path: (frame := djoin.read(path)).assign(v=frame.v),
    "persist": lambda path: djoin.read(path).dropna().persist(),
    "read_csv": lambda path: dd.read_csv(path, dtype="str").astype({"k": int}),
    "objects": lambda path: pd.read_csv(path, dtype={"seen": object}),
    "categories": lambda path: pd.read_csv(path, dtype={"seen": "category"}),
}
EARLIER_AND_LATER = [
    ("2026-12-01T07:00:00Z", "2026-12-01T07:00:00.500Z"),
    ("2026-12-01T09:00:00+05:00", "2026-12-01T07:00:00+01:00"),
    ("2026-12-01T07:00:00", "2026-12-01 07:00:00.000000000001"),
    ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59-05:00"),
    ("9:00", "10:00"),
    ("9" * 30, "1" + "0" * 30),
    ("-007.5", "-001"),
    ("0099", "009A"),
    ("apple", "pear"),
]


@pytest.fixture
def csv(tmp_path):
    def csv(name, *changes):
        pd.DataFrame(changes, columns=["k", "seen", "v"]).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return csv


@pytest.mark.parametrize("step", STEPS)
def test_the_later_wins(csv, tmp_path, step):
    stored, changes = [], []
    for i, (earlier, later) in enumerate(EARLIER_AND_LATER):
        stored += [(3 * i, earlier, "loses"), (3 * i + 1, later, "wins")]
        changes += [(3 * i, later, "wins"), (3 * i + 1, earlier, "loses")]
        changes += [(3 * i + 2, later, "wins"), (3 * i + 2, earlier, "loses")]
    djoin.write(csv("a.csv", *stored), tmp_path / "t", on="k")
    djoin.upsert(tmp_path / "t", STEPS[step](csv("b.csv", *changes)), latest="seen")
    expected = [(later, "wins") for _, later in EARLIER_AND_LATER] * 3
    assert rows(djoin.read(tmp_path / "t"), "seen", "v") == Counter(expected)


def test_random_times_on_workers(tmp_path, client):
    rng, start = random.Random(0), dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    times = [start + dt.timedelta(seconds=x / 4) for x in rng.sample(range(100_000), 600)]
    zones = (dt.timezone(dt.timedelta(minutes=30 * rng.randint(-20, 20))) for _ in times)
    seen = [
        x.astimezone(zone).isoformat(rng.choice("T ")) for x, zone in zip(times, zones, strict=True)
    ]
    frame = pd.DataFrame({"k": [i % 100 for i in range(600)], "seen": seen})
    djoin.write(frame[:100], tmp_path / "t")
    djoin.upsert(tmp_path / "t", cut(frame[100:], 4), "k", latest="seen")
    expected = frame.loc[pd.Series(times).groupby(frame.k).idxmax()]
    assert rows(djoin.read(tmp_path / "t")) == rows(expected)


@pytest.mark.parametrize(("earlier", "later"), [("9/12/2026", "1/10/2027"), ("9,000", "10,000")])
@pytest.mark.parametrize("stored_as_text", [True, False])
def test_another_spelling(csv, tmp_path, earlier, later, stored_as_text):
    table, first = tmp_path / "t", csv("a.csv", (1, earlier, "loses"), (2, later, "wins"))
    changes = csv("b.csv", (1, later, "wins"), (2, earlier, "loses"))
    given = {"thousands": ","} if "," in later else {"date_format": {"seen": "%d/%m/%Y"}}
    djoin.write(first if stored_as_text else djoin.read(first, **given), table, on="k")
    options, _ = advice(lambda: djoin.upsert(table, changes, latest="seen"))
    assert options[0] == given
    djoin.upsert(table, djoin.read(changes, **given), latest="seen")
    assert rows(djoin.read(table), "v") == Counter([("wins",)] * 2)


@pytest.mark.parametrize(
    "versions", [("2026-12-01T07:00Z", "2026-12-01T08:00"), ("2026-12-01", "-"), ("1234", "NULL")]
)
def test_versions_with_no_order(tmp_path, versions):
    old, new = (pd.DataFrame({"k": [1], "seen": [version]}) for version in versions)
    djoin.write(old, tmp_path / "t", on="k")
    with pytest.raises(djoin.InputError, match="have no order"):
        djoin.upsert(tmp_path / "t", new, latest="seen")
    assert rows(djoin.read(tmp_path / "t")) == rows(old)


def test_the_advice_for_times_with_and_without_a_zone(csv, tmp_path):
    djoin.write(csv("a.csv", (1, "2026-12-01T09:00+02:00", "loses")), tmp_path / "t", on="k")
    changes = csv("b.csv", (1, "2026-12-01T08:00", "wins"))
    options, _ = advice(lambda: djoin.upsert(tmp_path / "t", changes, latest="seen"))
    djoin.upsert(tmp_path / "t", djoin.read(changes, **options[0]), latest="seen")
    assert rows(djoin.read(tmp_path / "t")) == Counter([(1, "2026-12-01T08:00", "wins")])


def test_one_time_in_two_spellings_is_a_tie(tmp_path):
    frame = pd.DataFrame(
        {"k": 1, "seen": ["2026-12-01T07:00Z", "2026-12-01T08:00:00.0+01"], "v": [1, 2]}
    )
    djoin.write(frame[:1], tmp_path / "t", on="k")
    with pytest.raises(djoin.ValidationError, match="tie"):
        djoin.upsert(tmp_path / "t", frame, latest="seen")
    assert djoin.upsert(tmp_path / "t", frame[1:], latest="seen")["updated"] == 1


def test_an_ordered_categorical(tmp_path):
    stages = pd.CategoricalDtype(["new", "paid", "delivered"], ordered=True)
    stored = pd.DataFrame({"k": [1, 2], "seen": ["paid", "delivered"]})
    changes = pd.DataFrame({"k": [1, 1, 2], "seen": ["delivered", "new", "paid"]})
    djoin.write(stored.astype({"seen": stages}), tmp_path / "t", on="k")
    with pytest.raises(djoin.InputError, match="ordered=True"):
        djoin.upsert(tmp_path / "t", changes, latest="seen")
    djoin.upsert(tmp_path / "t", cut(changes.astype({"seen": stages}), 3), latest="seen")
    assert rows(djoin.read(tmp_path / "t")) == Counter([(1, "delivered"), (2, "delivered")])
