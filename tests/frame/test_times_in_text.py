"""The joins by time go by the times that text spells, however it reached them."""

import datetime as dt
import random
from collections import Counter

import dask.dataframe as dd
import pandas as pd
import pytest

import djoin
from tests.storage.test_delimited import save as save
from tests.storage.test_text_rules import advice
from tests.support import cut, rows

STEPS = {
    "read": djoin.read,
    "assign": lambda path: djoin.read(path).assign(one=1).dropna(),
    "persist": lambda path: djoin.read(path).persist(),
    "read_csv": dd.read_csv,
}


def between(points, spans, **options):
    return djoin.join_between(points, spans, "k", start="a", end="b", **options)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("zoned", [True, False])
def test_iso_times_in_any_form(save, step, zoned):
    rng = random.Random(1)

    def spelled(quarters):
        time = dt.datetime(2026, 1, 1) + dt.timedelta(seconds=quarters / 4)
        if zoned:
            zone = dt.timezone(dt.timedelta(hours=rng.randint(-2, 2)))
            time = time.replace(tzinfo=dt.UTC).astimezone(zone)
        return time.isoformat(rng.choice("T "), rng.choice(["auto", "milliseconds"]))

    spans = [sorted(rng.sample(range(40), 2)) for _ in range(20)]
    left = save("a.csv", "k,i\n" + "".join(f"{spelled(i)},{i}\n" for i in range(40)))
    lines = (f"{spelled(a)},{spelled(b)},{j}\n" for j, (a, b) in enumerate(spans))
    right = save("b.csv", "a,b,j\n" + "".join(lines))
    expected = Counter((i, j) for j, span in enumerate(spans) for i in range(*span))
    for strategy in ("broadcast", "shuffle"):
        found = between(STEPS[step](left), STEPS[step](right), strategy=strategy)
        assert rows(found, "i", "j") == expected


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
def test_text_on_workers(client, strategy):
    points = pd.DataFrame({"k": ["2026-01-01T07:00:00.5Z", "2026-01-01T07:30+01:00"]})
    spans = pd.DataFrame({"a": ["2026-01-01T07:00:00Z"], "b": ["2026-01-01T08:00Z"]})
    found = between(cut(points, 2), spans, strategy=strategy)
    assert rows(found, "k") == rows(points[:1])
    mixed = pd.DataFrame({"k": [points.k[0], "2026-01-01T07:30"]})
    with pytest.raises(djoin.KeyTypeError, match="one type"):
        between(cut(mixed, 2), spans, strategy=strategy).compute()


def test_an_as_of_join_after_other_steps(save):
    left = djoin.read(save("a.csv", "t,i\n2026-01-01T07:00:00.5Z,1\n")).rename(columns={"t": "k"})
    right = save("b.csv", "k,j\n2026-01-01T08:00+01:00,2\n2026-01-01T07:00:01Z,3\n")
    found = djoin.join_asof(left.assign(year=left.k.str[:4]), STEPS["assign"](right), "k")
    assert rows(found, "year", "j") == Counter([("2026", 2)])


@pytest.mark.parametrize("step", STEPS)
def test_quarters(save, step):
    def join(point, start, end):
        files = save("a.csv", f"k,i\n{point},1\n"), save("b.csv", f"a,b\n{start},{end}\n")
        return between(*map(STEPS[step], files)).compute()

    with pytest.raises(djoin.InputError, match=r"like 'Q\d 201\d'.*2024-Q1"):
        join("Q3 2018", "Q4 2017", "Q1 2019")
    assert len(join("2018-Q3", "2017-Q4", "2019-Q1")) == 1


def test_the_advice_for_dates_in_another_spelling(save):
    left = save("a.csv", "k,i\n15.07.2024,1\n")
    right = save("b.csv", "k,j\n2024-07-14,2\n2024-07-16,3\n")
    for other in (left, right):
        with pytest.raises(djoin.DJoinError, match=r"date_format=\{'k': '%d.%m.%Y'\}"):
            djoin.join_asof(left, other, "k").compute()
    spans = save("c.csv", "a,b\n2024-07-01,2024-08-01\n")
    options, _ = advice(lambda: between(left, spans).compute())
    read = djoin.read(left, **options[0])
    assert len(between(read, spans)) == 1
    assert rows(djoin.join_asof(read, right, "k"), "j") == Counter([(2,)])
    days = pd.DataFrame({"k": [dt.date(2024, 7, 1)]}, dtype="date32[pyarrow]").assign(j=4)
    assert rows(djoin.join_asof(read, days, "k"), "j") == Counter([(4,)])
