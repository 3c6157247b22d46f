"""Bad input gets the contract's errors, at the call where that is knowable."""

import pandas as pd
import pytest

import djoin
from djoin import HashPartitioner, InputError, PlanError, RangePartitioner, errors
from tests.support import HOWS, STRATEGIES, join_by, keyed

FRAME = pd.DataFrame({"k": [1, 2], "v": [3, 4]})


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"on": "id"}, KeyError, "left side has no column 'id'. It has: 'k', 'v'"),
        ({"on": len}, InputError, "assign it as a column"),
        ({"on": "k", "left_on": "k"}, InputError, "not both"),
        ({"left_on": "k"}, InputError, "right_on="),
        ({"left_on": "k", "right_on": ["k", "v"]}, InputError, "1 column"),
        ({"how": "sideways"}, ValueError, "how must be one of"),
        ({"validate": "1:2"}, InputError, "validate must be"),
        ({"on": "k", "suffixes": ("", "")}, InputError, "two columns called 'v'"),
        ({"suffixes": "_x"}, InputError, "pair"),
        ({"indicator": "v"}, InputError, "two columns called 'v'"),
        ({"how": "cross", "on": "k"}, InputError, "no key"),
        ({"how": "cross", "strategy": "shuffle"}, PlanError, "cross join"),
        ({"strategy": "aligned"}, PlanError, "djoin.partition"),
        ({"strategy": "broadcast", "partitioner": HashPartitioner(2)}, PlanError, "broadcast"),
        ({"strategy": "merge", "broadcast": "left"}, PlanError, "Drop one"),
        ({"partitioner": HashPartitioner(2), "npartitions": 3}, PlanError, "npartitions"),
        ({"partitioner": 4}, InputError, "HashPartitioner"),
        ({"on": "k", "partitioner": RangePartitioner(["a"])}, djoin.KeyTypeError, "boundaries"),
        ({"npartitions": 0}, InputError, "positive"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words) as caught:
        djoin.join(FRAME, FRAME, **options)
    assert isinstance(caught.value, djoin.DJoinError)


def test_bad_inputs(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere.csv"):
        djoin.join(FRAME, tmp_path / "nowhere.csv")
    with pytest.raises(InputError, match="right side is a int"):
        djoin.join(FRAME, 3)
    with pytest.raises(InputError, match="share no column"):
        djoin.join(FRAME[["k"]], FRAME[["v"]])
    with pytest.raises(InputError, match="more than one column 'k'"):
        djoin.join(FRAME[["k", "k"]], FRAME)
    with pytest.raises(InputError, match="no join"):
        djoin.explain(FRAME)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("how", HOWS)
def test_validate_sees_repeats_across_partitions_and_without_partners(strategy, how):
    unique, repeats = keyed([1, 2, None, None], 2), keyed([1, 98, 2, 3, 98, 4], 3)
    join_by(strategy, repeats, unique, how=how, validate="many_to_one").compute()
    with pytest.raises(pd.errors.MergeError, match=r"left side.*repeat: 98\."):
        join_by(strategy, repeats, unique, how=how, validate="1:m").compute()
    with pytest.raises(djoin.ValidationError, match=r"right side.*repeat: 98\."):
        join_by(strategy, unique, repeats, how=how, validate="1:1").compute()
    with pytest.raises(djoin.ValidationError, match="repeat: null"):
        join_by(strategy, repeats, unique, how=how, validate="m:1", nulls_equal=True).compute()


def test_validate_names_at_most_five_keys():
    with pytest.raises(djoin.ValidationError, match=r"repeat: 0, 1, 2, 3, 4\."):
        djoin.join(FRAME, keyed([*range(9)] * 2), validate="m:1", broadcast="right").compute()


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast-left"])
def test_errors_arrive_as_themselves_from_a_worker(client, strategy):
    with pytest.raises(djoin.ValidationError, match="repeat: 1"):
        join_by(strategy, keyed([1]), keyed([1, 1], 2), validate="m:1").compute()


def throw(error):
    raise error("what and where")


@pytest.mark.parametrize("error", [e for e in vars(errors).values() if isinstance(e, type)])
def test_every_error_survives_the_trip(client, error):
    with pytest.raises(error, match=r"^what and where$"):
        client.submit(throw, error).result()
