"""What the sketches of a shuffle's sample keep, as they are merged in a tree."""

from functools import partial

import numpy as np
import pytest

import djoin
from djoin.graph import _FOLD_FAN_IN as FAN_IN
from djoin.plan.resources import Resources
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import LEFT, JoinSpec
from djoin.plan.strategies import Shuffle
from djoin.shuffle.sampling import SkewSampler

ALLOWANCE, BOTH = 64_000, (True, True)


def levels(partition_rows, row_bytes):
    """Return the sketches of each level of a tree that merges FAN_IN at a time."""
    shuffle = Shuffle(djoin.HashPartitioner(8), BOTH, True, samples_all=BOTH, may_broadcast=BOTH)
    sample = SamplePlan(JoinSpec("inner"), shuffle, [len(partition_rows), 1])
    sampler = SkewSampler(sample, Resources(True, 2, 2, 2**30, ALLOWANCE, 0.15, "auto", 32))
    sketch, merge = partial(sampler.sketch, LEFT), partial(sampler.merge, LEFT)
    found = [
        [
            sketch(0, np.arange(n, dtype=np.uint32), None, n * row_bytes, "rows")
            for n in partition_rows
        ]
    ]
    while len(last := found[-1]) > 1:
        found.append([merge(last[i : i + FAN_IN]) for i in range(0, len(last), FAN_IN)])
    return found


@pytest.mark.parametrize("count", [16, 60, 240, 1000])
@pytest.mark.parametrize("rows", [60, 250, 1000, 15_000])
def test_no_merge_receives_many_times_the_allowance(count, rows):
    for level in levels([rows] * count, row_bytes=16):
        for i in range(0, len(level), FAN_IN):
            received = level[i : i + FAN_IN]
            assert sum(h.nbytes for s in received for h in s.hashes or ()) <= 4 * ALLOWANCE
            assert sum(s.nbytes for s in received if s.parts) <= ALLOWANCE


@pytest.mark.parametrize("partition_rows", [[66] * 240, [2000] + [0] * 239, [8000, 8000, 0, 0]])
def test_a_side_that_fits_keeps_its_hashes_and_rows(partition_rows):
    [whole] = levels(partition_rows, row_bytes=1)[-1]
    assert sum(map(len, whole.hashes)) == sum(partition_rows)
    assert len(whole.parts) == len(partition_rows)
