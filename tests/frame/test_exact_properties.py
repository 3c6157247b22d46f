"""Random conditions and filters over every numeric and time type, against plain Python."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.frame.exact_values import Inexact, random_condition, random_filter, random_table, stored
from tests.support import in_turns

pytestmark = pytest.mark.slow

FORMS = ["frame", "parquet", "csv"]


def inputs(seed, form, tmp_path):
    rng = np.random.default_rng([seed, FORMS.index(form)])
    left, right = random_table(rng, 14, "_l"), random_table(rng, 10, "_r")
    pairs = [a | b for a in left.to_pylist() for b in right.to_pylist() if a["k"] == b["k"]]
    return rng, stored(left, form, tmp_path / "l"), stored(right, form, tmp_path / "r"), pairs


def numbers(frame):
    found = frame[["row_l", "row_r"]].compute()
    return sorted(zip(found.row_l, found.row_r, strict=True))


def passing(pairs, truth):
    return sorted((row["row_l"], row["row_r"]) for row in pairs if truth(row))


def check_conditions(seed, form, tmp_path, count):
    rng, left, right, pairs = inputs(seed, form, tmp_path)
    refusals = 0
    for _ in range(count):
        text, truth = random_condition(rng, zones_are_known=form != "csv")
        try:
            found = numbers(djoin.join(left, right, "k", condition=text))
        except djoin.InputError as error:
            found, refusals = str(error), refusals + 1
        try:
            expected = passing(pairs, truth)
        except Inexact:
            assert "no float holds it" in found, text
        else:
            # A large integer also raises beside a float that is null.
            assert found == expected or "no float holds it" in found, text
    assert refusals < count / 3


@pytest.mark.parametrize(("seed", "form"), in_turns(15, range(30), FORMS))
def test_conditions(seed, form, tmp_path):
    check_conditions(seed, form, tmp_path, 50)


@pytest.mark.parametrize("form", FORMS)
def test_conditions_on_worker_processes(client, form, tmp_path):
    check_conditions(100, form, tmp_path, 12)


@pytest.mark.parametrize(("seed", "form"), in_turns(15, range(30), FORMS))
def test_filters(seed, form, tmp_path):
    rng, left, right, pairs = inputs(seed, form, tmp_path)
    joined, refusals = djoin.join(left, right, "k"), 0
    for i in range(40):
        text, mask, truth = random_filter(rng)
        if form == "csv" and text.startswith("oslo"):
            continue  # Outside a condition, a text file's times are text.
        # The planner takes the filter over, or else Dask runs it.
        frame = joined if i % 3 else joined.map_partitions(lambda part: part, meta=joined._meta)
        try:
            test = mask(frame)
        except pa.ArrowInvalid:  # pandas refuses decimals that no one type holds, as it is written.
            refusals += 1
            continue
        assert numbers(frame[test]) == passing(pairs, truth), text
    assert refusals < 5


@pytest.mark.parametrize("integers", ["int32", "int32[pyarrow]", "uint32[pyarrow]"])
@pytest.mark.parametrize("floats", ["float32", "float32[pyarrow]"])
def test_an_int32_beside_a_float32_is_compared_exactly(integers, floats):
    left = pd.DataFrame({"k": range(3), "i": pd.array([2**24 + 1, 2**24, 1], integers)})
    right = pd.DataFrame({"k": range(3), "f": pd.array([2.0**24, 2.0**24, 1.5], floats)})
    joined = djoin.join(left, right, "k")
    for frame in (joined, joined.map_partitions(lambda part: part)):
        assert frame[frame.i > frame.f].compute().k.tolist() == [0]
        assert frame[frame.i == frame.f].compute().k.tolist() == [1]
