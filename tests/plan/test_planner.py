import dask
import pandas as pd
import pytest

import djoin
from djoin.plan.resources import Resources
from djoin.plan.selection import choose_join, choose_transport
from djoin.plan.spec import LEFT, RIGHT, JoinSpec
from djoin.plan.statistics import InputStats, OutputStats
from djoin.plan.strategies import Aligned, AlignedMerge, Broadcast, Shuffle
from tests.support import keyed

MB, GB = 2**20, 2**30
HASH = djoin.HashPartitioner(64)


def cluster(workers=4, memory=8 * GB):
    return Resources(True, workers, 2 * workers, memory, 128 * MB, 0.15, "auto", 32)


def choose(left, right, resources=None, **options):
    spec = JoinSpec("inner", **options)
    return choose_join(spec, (left, right), resources or cluster(), OutputStats(), None).strategy


def test_bytes_decide_and_partition_counts_dont():
    assert choose(InputStats(1, 50 * GB), InputStats(500, 10 * MB)) == Broadcast(RIGHT)
    assert choose(InputStats(500, 10 * MB), InputStats(1, 50 * GB)) == Broadcast(LEFT)
    assert isinstance(choose(InputStats(500, 50 * GB), InputStats(1, 5 * GB)), Shuffle)


def test_a_broadcast_must_fit_and_pay():
    sides = InputStats(100, 10 * GB), InputStats(5, 500 * MB)
    assert choose(*sides) == Broadcast(RIGHT)
    assert isinstance(choose(*sides, cluster(memory=2 * GB)), Shuffle)
    assert isinstance(choose(*sides, cluster(workers=100)), Shuffle)


def test_unknown_sizes():
    assert isinstance(choose(InputStats(100), InputStats(1)), Shuffle)
    assert choose(InputStats(1, MB), InputStats(100)) == Broadcast(LEFT)
    assert choose(InputStats(1), InputStats(100), strategy="broadcast") == Broadcast(RIGHT)


def test_layouts_decide():
    placed, ordered = (
        InputStats(64, 10 * GB, HASH),
        InputStats(64, 10 * GB, HASH, sorted_within=True),
    )
    assert choose(placed, ordered) == Aligned(HASH)
    assert choose(ordered, ordered) == AlignedMerge(HASH)
    assert choose(InputStats(9, 5 * GB), placed) == Shuffle(HASH, (True, False), spreads=False)
    assert choose(InputStats(9000, 900 * GB), placed).moves == (True, True)


def test_a_shuffles_pieces_follow_size_and_memory():
    sides = InputStats(3, 50 * GB), InputStats(3, 50 * GB)
    assert choose(*sides).partitioner.n == 800
    assert choose(*sides, cluster(memory=GB)).partitioner.n == 3200


def test_peer_to_peer_is_for_large_jobs_on_a_cluster():
    assert not choose_transport([InputStats(20, GB // 100)], 8, cluster()).peer_to_peer
    assert not choose_transport([InputStats(20)], 8, cluster()).peer_to_peer
    assert choose_transport([InputStats(20, GB)], 8, cluster()).peer_to_peer
    assert choose_transport([InputStats(500)], 500, cluster()).peer_to_peer


def test_the_plan_gives_its_reasons():
    left, right = pd.DataFrame({"<b>": range(1000)}), pd.DataFrame({"<b>": range(10)})
    with dask.config.set({"djoin.broadcast-fraction": 0}):
        plan = djoin.explain(djoin.join(left, right))
    text = " ".join(str(plan).split())
    assert plan.strategy == "shuffle"
    for words in (
        "moves the left side",
        "not broadcast the right side takes",
        "not aligned",
        "not merge",
        "djoin.partition",
    ):
        assert words in text
    assert "&lt;b&gt;" in plan._repr_html_()


def test_explain_blames_no_shuffle_for_rows_that_would_stay(tmp_path):
    djoin.write(keyed(range(400_000), 2), tmp_path, on="k", partitioner=djoin.HashPartitioner(2))
    text = " ".join(str(djoin.explain(djoin.join(tmp_path, tmp_path, "k"))).split())
    assert "and no row needs to move" in text
    assert "not shuffle the inputs' layout already brings equal keys together" in text


def test_sizes_are_found_below_filters_and_in_persisted_frames():
    small = keyed(range(10), 2).persist()
    assert (
        djoin.explain(djoin.join(keyed(range(10), 2), small[small.k > 1])).strategy == "broadcast"
    )


@pytest.mark.parametrize("boundaries", [[2, 1], [1, 1], [None], "abc", [1, "a"]])
def test_bad_boundaries(boundaries):
    with pytest.raises(djoin.DJoinError):
        djoin.RangePartitioner(boundaries)
