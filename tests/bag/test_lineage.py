"""A bag's layouts and plan live as long as the bag does, and no longer."""

import gc
import pickle
import weakref

import dask
import dask.bag as db
import pytest
from dask.graph_manipulation import wait_on

import djoin

RECORDS = [(key, "x") for key in range(9)]


def partitioned(on=0, partitioner=None):
    bag = db.from_sequence(RECORDS, npartitions=2)
    return djoin.partition(bag, on, partitioner or djoin.HashPartitioner(3))


def joined(**options):
    return djoin.join(partitioned(), partitioned(), 0, **options)


def has_layout(bag, on=0, partitioner=None):
    """``partition`` returns its input if that is known to have the layout already."""
    return djoin.partition(bag, on, partitioner or djoin.HashPartitioner(3)) is bag


def rebuilt(bag):
    """The bag after each of Dask's ways to replace its graph."""
    beside_another, _ = dask.persist(bag, db.range(2, npartitions=1))
    return [bag.persist(), beside_another, *dask.optimize(bag), bag.persist().persist()]


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    scheduler = request.getfixturevalue("client") if request.param == "cluster" else "threads"
    with dask.config.set(scheduler=scheduler):
        yield scheduler


def test_lineage_outlives_many_other_joins(scheduler):
    bags = [partitioned(), *rebuilt(partitioned())]
    results = [joined(), *rebuilt(joined())]
    if scheduler != "threads":
        bags.append(scheduler.persist(partitioned()))
        results.append(scheduler.persist(joined()))
    other = db.from_sequence([1], npartitions=1)
    with dask.config.set(scheduler="threads"):
        for _ in range(1001):
            djoin.join(other, other, abs, broadcast="right")
    gc.collect()
    for bag in bags:
        result = djoin.join(bag, partitioned().filter(any), 0, strategy="aligned")
        assert sorted(result.compute()) == [(record, record) for record in RECORDS]
    for result in results:
        assert djoin.explain(result).strategy == "aligned"
        assert djoin.explain(result.map(len)).strategy == "aligned"


def test_filters_keep_a_layout_before_and_after_persist(scheduler):
    filtered = partitioned().filter(any).remove(all)
    assert all(map(has_layout, [filtered, *rebuilt(filtered)]))
    assert has_layout(partitioned().persist().filter(any))


@pytest.mark.parametrize(
    "step",
    [
        lambda bag: bag.map(lambda record: (record[0] + 1, "x")),
        lambda bag: bag.map(tuple).filter(any),
        lambda bag: bag.map_partitions(list),
        lambda bag: bag.repartition(npartitions=2),
        lambda bag: db.concat([bag, bag]),
    ],
    ids=["map", "map-filter", "map_partitions", "repartition", "concat"],
)
def test_other_steps_drop_the_layout_but_not_the_plan(step):
    semi = joined(how="semi")
    assert has_layout(semi)
    for bag in (step(semi), step(semi.persist())):
        assert not any(map(has_layout, [bag, *rebuilt(bag)]))
        assert djoin.explain(bag).strategy == "aligned"


def test_persist_keeps_the_plan_of_a_mapped_or_resized_join():
    for result in (joined().map(len), joined(npartitions=2), djoin.sort(joined(), 0)):
        assert djoin.explain(result.persist()).strategy == "aligned"


def test_explain_finds_the_last_join():
    second = djoin.join(joined().pluck(0), RECORDS, 0, broadcast="right")
    assert djoin.explain(second).strategy == djoin.explain(second.persist()).strategy == "broadcast"
    with pytest.raises(djoin.InputError):
        djoin.explain(partitioned().persist())


@pytest.mark.parametrize("persist", [False, True])
@pytest.mark.slow
def test_lineage_is_freed_with_the_last_bag_that_has_it(persist):
    def key(record):
        return record[0]

    result = djoin.join(partitioned(key), partitioned(key), key, how="semi")
    derived = (result.persist() if persist else result).filter(any)
    references = [weakref.ref(key), weakref.ref(djoin.explain(result))]
    del key, result
    gc.collect()
    assert has_layout(derived, references[0]())
    assert djoin.explain(derived) is references[1]()
    del derived
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_persisted_bag_lets_go_of_its_inputs():
    def step(record):
        return record

    source = db.from_sequence(RECORDS, npartitions=2).map(step)
    persisted, reference = djoin.join(source, RECORDS, 0).persist(), weakref.ref(step)
    del source, step
    gc.collect()
    assert reference() is None
    assert persisted.count().compute() == len(RECORDS)


def test_a_pickle_keeps_the_plan_and_a_layout_by_item():
    for bag in (joined(how="semi"), joined(how="semi").persist()):
        copy = pickle.loads(pickle.dumps(bag))
        assert sorted(copy.compute()) == RECORDS
        assert has_layout(copy.persist())
        assert djoin.explain(copy) == djoin.explain(bag)


@pytest.mark.parametrize(
    "layout",
    [(lambda record: record[0], None), (0, djoin.CustomPartitioner(lambda key: key % 2, 2))],
    ids=["key", "partitioner"],
)
def test_a_persisted_bag_pickles_though_its_layout_has_a_lambda(layout):
    bag = partitioned(*layout).persist()
    copy = pickle.loads(pickle.dumps(bag))
    assert sorted(copy.compute()) == RECORDS
    assert (has_layout(bag, *layout), has_layout(copy, *layout)) == (True, False)


def test_a_result_prints_and_combines_as_a_plain_bag():
    bag, plain = partitioned(), db.from_sequence(range(9), npartitions=3)
    assert isinstance(bag, db.Bag)
    assert type(bag).__name__ == "Bag"
    assert repr(bag) == repr(bag.persist()) == "dask.bag<djoin-partition, npartitions=3>"
    assert db.concat([plain, bag]).count().compute() == 18
    assert plain.product(bag).count().compute() == bag.product(plain).count().compute() == 81
    assert sorted(wait_on(bag).compute()) == RECORDS
