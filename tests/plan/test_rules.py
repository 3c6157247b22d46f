"""Each rule of the optimiser on a small tree."""

from dataclasses import dataclass, replace

import pytest

from djoin.plan import logical
from djoin.plan.rules import RULES, optimized
from djoin.plan.rules.join_order import reorder_joins
from djoin.plan.rules.partition_pruning import prune_partitions
from djoin.plan.rules.predicate_pushdown import push_down_predicates
from djoin.plan.rules.predicate_transfer import transfer_predicates
from djoin.plan.rules.promises import release_promises
from djoin.plan.scalar.expressions import all_of, any_of
from djoin.plan.spec import AsOf, PerSide
from tests.plan.trees import above, join, new_column, ref, scan, shuffled, sink, text

A, B = scan("a", "k x", 10**6), scan("b", "k y")
AS_OF = AsOf("backward", None, True)


def pushed(node, reorder=True):
    return text(push_down_predicates(sink(node), reorder))


@pytest.mark.parametrize(
    ("how", "options", "tested", "expected"),
    [
        ("inner", {}, "a.x", "inner(a[a.x > 5], b)"),
        ("inner", {}, "a.k", "inner(a[a.k > 5], b[b.k > 5])"),
        ("inner", {"nulls_equal": True}, "a.k", "inner(a[a.k > 5], b[b.k > 5])"),
        ("left", {}, "a.k", "left(a[a.k > 5], b[b.k > 5])"),
        ("left", {}, "b.y", "inner(a, b[b.y > 5])"),
        ("outer", {}, "a.x", "filter[a.x > 5](outer(a, b))"),
        ("anti", {}, "a.x", "anti(a[a.x > 5], b)"),
        ("inner", {"unique": PerSide(False, True)}, "b.y", "filter[b.y > 5](inner(a, b))"),
        ("inner", {"unique": PerSide(False, True)}, "a.k", "inner(a[a.k > 5], b)"),
        ("inner", {"max_unmatched": 3}, "b.y", "filter[b.y > 5](inner(a, b))"),
        ("left", {"match": AS_OF}, "a.k", "left(a[a.k > 5], b)"),
        ("left", {"match": AS_OF}, "b.y", "filter[b.y > 5](left(a, b))"),
    ],
)
def test_a_predicate_goes_as_far_down_as_the_join_allows(how, options, tested, expected):
    assert pushed(above(join(A, B, "a.k b.k", how, **options), tested, 5)) == expected


def test_a_predicate_on_both_sides_stays_above_the_join():
    both = above(above(join(A, B, "a.k b.k"), "a.x", "b.y"), "b.y", 1)
    assert pushed(both) == "filter[a.x > b.y](inner(a, b[b.y > 1]))"


def either(node, *branches):
    """An OR of ANDs. Each branch maps columns to the numbers that they must be above."""
    tests = [[above(node, *x).predicates[0].expression for x in own.items()] for own in branches]
    return logical.Filter((node,), (logical.Predicate(any_of(map(all_of, tests))),))


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("inner", "inner(a[(a.x > 1) | (a.x > 3)], b[(b.y > 2) | (b.y > 4)])"),
        ("left", "inner(a[(a.x > 1) | (a.x > 3)], b[(b.y > 2) | (b.y > 4)])"),
        ("outer", "outer(a, b)"),
    ],
)
def test_an_or_filters_each_side_by_what_it_implies(how, expected):
    plan = either(join(A, B, "a.k b.k", how), {"a.x": 1, "b.y": 2}, {"a.x": 3, "b.y": 4})
    assert pushed(plan) == f"filter[{plan.predicates[0]}]({expected})"


def test_a_common_factor_leaves_its_or():
    plan = either(join(A, B, "a.k b.k"), {"b.y": 2, "a.x": 1}, {"a.k": 3, "b.y": 2})
    assert pushed(plan) == "inner(a[(a.x > 1) | (a.k > 3)], b[b.y > 2])"


def test_what_an_or_implies_passes_a_node_that_the_or_cannot():
    made = logical.Project((A,), new_column("z"), ref(A, "a.x"))
    plan = either(made, {"z": 1, "a.x": 2}, {"a.k": 3})
    assert pushed(plan).endswith("(Project(a[(a.x > 2) | (a.k > 3)]))")


def test_without_reorder_each_join_keeps_its_kind_and_its_other_side():
    left = join(A, B, "a.k b.k", "left")
    assert pushed(above(left, "b.y", 5), reorder=False) == "filter[b.y > 5](left(a, b))"
    assert pushed(above(left, "a.k", 5), reorder=False) == "left(a[a.k > 5], b)"


def test_a_predicate_passes_only_the_nodes_that_commute_with_it():
    made = logical.Project((A,), new_column("z"), ref(A, "a.x"))
    assert pushed(above(above(made, "z", 1), "a.x", 2)) == "filter[z > 1](Project(a[a.x > 2]))"
    numbered = logical.RowNumbers((A,), new_column("index"))
    assert pushed(above(numbered, "a.x", 2)) == "filter[a.x > 2](RowNumbers(a))"


def test_pruning_lowers_the_bound_and_keeps_the_partitions():
    (table,) = prune_partitions(push_down_predicates(sink(above(A, "a.x", 5)), True), True).inputs
    assert (table.stored.max_rows, table.npartitions) == (250_000, 8)
    assert prune_partitions(sink(A), True).inputs == (A,)


@pytest.mark.parametrize(
    ("how", "options", "expected"),
    [
        ("inner", {}, "inner(a[a.k by b.k], b)"),
        ("semi", {}, "semi(a[a.k by b.k], b)"),
        ("left", {}, "left(a, b)"),
        ("anti", {}, "anti(a, b)"),
        ("inner", {"nulls_equal": True}, "inner(a[a.k by b.k], b)"),
        ("inner", {"unique": PerSide(True, False)}, "inner(a, b)"),
        ("inner", {"max_unmatched": 0.5}, "inner(a, b)"),
    ],
)
def test_keys_transfer_only_to_a_side_whose_unmatched_rows_count_for_nothing(
    how, options, expected
):
    plan = sink(join(A, B, "a.k b.k", how, **options))
    assert text(transfer_predicates(plan, True)) == expected
    assert transfer_predicates(plan, False) is plan


def test_keys_transfer_through_a_join_from_small_to_large():
    three = join(join(A, scan("m", "k j", 50_000), "a.k m.k"), B, "m.j b.k")
    expected = "inner(inner(a[a.k by m.k], m[m.j by b.k]), b)"
    assert text(transfer_predicates(sink(three), True)) == expected


def test_keys_transfer_through_no_node_that_refuses_a_filter():
    numbered = logical.RowNumbers((A,), new_column("index"))
    plan = sink(join(numbered, B, "a.k b.k"))
    assert text(transfer_predicates(plan, True)) == "inner(RowNumbers(a), b)"


def test_a_shuffle_promises_only_its_count():
    written = shuffled(join(A, B, "a.k b.k"))
    (kept,) = release_promises(sink(written, exposed=True), True).inputs
    assert (text(kept), kept.count) == ("Coalesce(inner(a, b))", written.npartitions)
    assert not kept.input.keeps_promise


@pytest.mark.parametrize(
    ("exposed", "options", "counts"),
    [(True, {}, [8, 2]), (False, {}, [2, 2]), (False, {"match": AS_OF}, [2, 8])],
)
def test_empty_partitions_are_dropped_where_nothing_can_see_them(exposed, options, counts):
    written = join(above(A, "a.x", 1), above(B, "b.y", 1), "a.k b.k", "left", **options)
    plan = optimized(sink(written, exposed), reorder=False)
    assert [table.npartitions for table in logical.tables_of(plan)] == counts


def star(**options):
    facts, items = scan("facts", "b i", 10**6), above(scan("items", "k v"), "items.v", 1)
    return join(join(facts, B, "facts.b b.k", **options), items, "facts.i items.k")


def reordered(node, exposed=False, reorder=True):
    plan = release_promises(push_down_predicates(sink(node, exposed), True), True)
    return text(reorder_joins(plan, reorder))


@pytest.mark.parametrize("nulls_equal", [False, True])
def test_the_join_with_the_smallest_result_comes_first(nulls_equal):
    assert reordered(star(nulls_equal=nulls_equal)) == "inner(inner(facts, items[items.v > 1]), b)"


@pytest.mark.parametrize("pin", [{"npartitions": 3}, {"has_condition": True}, {"how": "left"}])
def test_only_plain_inner_joins_move(pin):
    assert reordered(star(**pin)).endswith("(facts, b), items[items.v > 1])")


@pytest.mark.parametrize("options", [{"exposed": True}, {"reorder": False}])
def test_joins_that_can_be_seen_stay_as_written(options):
    assert reordered(star(), **options) == "inner(inner(facts, b), items[items.v > 1])"


@dataclass(frozen=True, eq=False)
class Novel(logical.LogicalNode):
    columns, npartitions, estimate = A.columns, 1, A.estimate

    def reads(self, wanted):
        return ()

    def exposes(self, exposure):
        return [exposure]


@pytest.mark.parametrize("rule", [push_down_predicates, transfer_predicates])
def test_a_rule_that_would_pass_through_a_node_must_know_it(rule):
    assert rule in RULES
    with pytest.raises(NotImplementedError, match="doesn't know a Novel"):
        rule(sink(replace(join(A, B, "a.k b.k"), inputs=(Novel((A,)), B))), True)


def test_a_node_with_one_input_must_say_what_may_pass_it():
    with pytest.raises(TypeError, match="commutes_with_filter.*exposes"):
        type("Silent", (logical.UnaryNode,), {"reads": None})((A,))
