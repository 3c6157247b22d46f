"""Dask's own tests pass under ``accelerate``, but for those that assert on how Dask works."""

import pytest

from tests.accelerate.dask_suite import FILES, outcomes

pytestmark = [pytest.mark.exhaustive, pytest.mark.processes]

GRAPH = "It asserts on the classes or names of Dask's own expressions."
CANNOT_PASS = {
    "test_aggregate_rg_stats_to_file": GRAPH,
    "test_parquet_len": GRAPH,
    "test_predicate_pushdown": GRAPH,
    "test_predicate_pushdown_compound": GRAPH,
    "test_pyarrow_filesystem_filters": GRAPH,
    "test_filter_merge": GRAPH,
    "test_filter_merge_suffixes": GRAPH,
    "test_merge_avoid_overeager_filter_pushdown": GRAPH,
    "test_merge_combine_similar_intermediate_projections": GRAPH,
    "test_merge_filter_column_used_multiple_times": GRAPH,
    "test_merge_filter_pushdown_broadcast": GRAPH,
    "test_merge_filter_renaming_columns": GRAPH,
    "test_merge_filter_stuck_between_merges": GRAPH,
    "test_merge_len": GRAPH,
    "test_merge_optimize_subset_strings": GRAPH,
    "test_merge_or_two_branches": GRAPH,
    "test_merge_or_two_branches_no_pushdown": GRAPH,
    "test_merged_partitions_filtered": GRAPH,
    "test_partition_pruning": "It asserts that a filter leaves fewer partitions, not empty ones.",
    "test_merge_asof_with_various_npartitions": "It asserts an index that one partition gives.",
    "test_merge_asof_unsorted_raises": "It asserts that Dask needs the rows in order.",
}


@pytest.mark.parametrize("file", FILES)
def test_only_the_listed_tests_fail(file):
    found = outcomes([file])
    assert any(outcome.passed for outcome in found.values())
    names = {test: test.rpartition("::")[2].partition("[")[0] for test in found}
    failed = {test: x.error for test, x in found.items() if not x.passed}
    assert {test: error for test, error in failed.items() if names[test] not in CANNOT_PASS} == {}
