"""The insides of Dask's bags: their graph layers, the shapes of their tasks, and their optimiser.

Partition ``i`` of a bag is the task ``(bag.name, i)``, in the graph layer that has the bag's name.
A bag's graph shares the layers of every bag that it was derived from, so a name picks out the bag
itself or one of its ancestors.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from typing import Any

import dask
from dask.bag import Bag

from djoin.compat import private_imports, require_attributes, unsupported
from djoin.compat.tasks import Alias, DataNode, GraphNode, Task, TaskRef

with private_imports():
    from dask._task_spec import _execute_subgraph
    from dask.bag.core import optimize, reify, remove
    from dask.highlevelgraph import HighLevelGraph

_FILTERS = (filter, remove)  # What the tasks of Bag.filter and Bag.remove call.
_ATTACHMENT = "djoin_attachment"  # The attribute that djoin adds to a layer.


def bag_from_records(name: str, records: list[Any]) -> Bag:
    """Return a bag of one partition that holds the records exactly as they are."""
    # In a plain list, Dask would take a tuple for a task or a key.
    return Bag({(name, 0): DataNode((name, 0), records)}, name, 1)


def bag_from_tasks(
    name: str, outputs: Sequence[GraphNode], tasks: Mapping[Any, Task], inputs: Sequence[Bag]
) -> Bag:
    """Return a bag with a partition for each output, which is a nested task that gives an iterator.

    The outputs may depend on ``tasks`` and on the partitions of ``inputs``. Dask's ``reify`` makes
    a list of each iterator, and the optimiser removes it where the next step can stream.
    """
    layer = dict(tasks)
    for i, output in enumerate(outputs):
        layer[name, i] = Task((name, i), reify, output)
    return Bag(HighLevelGraph.from_collections(name, layer, inputs), name, len(outputs))


def copy_as(bag_class: type[Bag], bag: Bag) -> Bag:
    """Return the same bag as an instance of a subclass, which ``map`` and ``filter`` then keep."""
    return bag_class(bag.dask, bag.name, bag.npartitions)


@cache
def annotate_samples(annotation: str, is_wanted: Callable[[], bool]) -> None:
    """Where it is wanted, annotate the compute from which ``Bag.to_dataframe`` infers its meta."""
    by_dask = Bag.to_dataframe

    class Sampled(Bag):  # type: ignore[misc]
        def take(self, *args: Any, **kwargs: Any) -> Any:
            with dask.annotate(**{annotation: True}):
                return super().take(*args, **kwargs)

    @wraps(by_dask)
    def to_dataframe(bag: Bag, *args: Any, **kwargs: Any) -> Any:
        return by_dask(copy_as(Sampled, bag) if is_wanted() else bag, *args, **kwargs)

    Bag.to_dataframe = to_dataframe


def is_annotated(annotation: str) -> bool:
    """Return whether this thread is inside a ``dask.annotate`` block with that name."""
    return annotation in dask.get_annotations()


def name_of(bag: Bag) -> str:
    """Return the name of the bag's layer. ``persist`` and ``dask.optimize`` don't change it."""
    return str(bag.name)


def partition_ref(bag: Bag, index: int) -> TaskRef:
    """Return a reference to one partition, to pass to a task."""
    return TaskRef((bag.name, index))


def attach(bag: Bag, value: object) -> None:
    """Store a value on the bag's own layer, where it lives and is pickled with that layer."""
    if bag.name in bag.dask.layers:  # Culling a graph renames its layers.
        setattr(bag.dask.layers[bag.name], _ATTACHMENT, value)


def attachment(bag: Bag, name: str) -> Any:
    """Return what ``attach`` stored for the bag or ancestor of this name, or None."""
    return getattr(bag.dask.layers.get(name), _ATTACHMENT, None)


def names_upstream(bag: Bag) -> Iterator[str]:
    """Yield the bag's name and then those of all its ancestors, nearest first."""
    level = {bag.name}
    while level:
        yield from sorted(level)
        level = {parent for name in level for parent in bag.dask.dependencies.get(name, ())}


def names_through_filters(bag: Bag) -> list[str]:
    """Return the bag's name, then its parent's for as long as the step was a filter.

    ``Bag.filter`` and ``Bag.remove`` are filters. They are recognised by the shape of their tasks.
    """
    names = [bag.name]
    while True:
        match _partition_task(bag, names[-1], 0):
            case (outer, (inner, _, (str(parent), 0))) if outer is reify and inner in _FILTERS:
                names.append(parent)
            case _:
                return names


def partitions_in_memory(bag: Bag, name: str) -> list[list[Any]] | None:
    """Return the partitions of a bag that ``names_through_filters`` lists, without computing.

    The result is None unless the graph holds them all as data, as it does after ``from_sequence``
    or a local ``persist``.
    """
    tasks = (_partition_task(bag, name, i) for i in range(bag.npartitions))
    partitions = [task.value if isinstance(task, DataNode) else task for task in tasks]
    return partitions if all(isinstance(found, list) for found in partitions) else None


def _partition_task(bag: Bag, name: str, index: int) -> Any:
    return bag.dask.layers.get(name, {}).get((name, index))


def fuse_upstream(
    bags: Sequence[Bag], readers: Mapping[Any, Task], wanted: Iterable[Any]
) -> list[Task]:
    """Return the readers with the wanted keys, each fused with the steps that make its input.

    A reader is a task that reads one partition of one of the bags. Dask's optimiser fuses a step
    only if nothing else depends on it, so pass every reader, also those that aren't wanted.
    """
    upstream = HighLevelGraph.merge(*(bag.dask for bag in bags))
    optimized = optimize({**upstream, **readers}, list(readers))
    # The optimiser gives a fused task a new key, and leaves an alias under the old one.
    tasks = (optimized[key] for key in wanted)
    return [_without_lists(optimized[t.target]) if isinstance(t, Alias) else t for t in tasks]


def _without_lists(fused: Task) -> Task:
    """Remove the lists that ``read_text`` and ``from_delayed`` make, which the optimiser keeps."""
    if fused.func is not _execute_subgraph:
        raise unsupported("fused tasks that hold their steps as a subgraph")
    steps = dict(fused.args[0])

    def input_of(key: Any, func: Any) -> Any:
        """Return the key that a step reads, if all it does is to call ``func`` on it."""
        step = steps.get(key)
        if isinstance(step, Task) and step.func is func and len(step.args) == 1:
            return step.args[0].key if isinstance(step.args[0], TaskRef) else None
        return None

    for key in list(steps):
        if (source := input_of(key, reify)) is not None:
            steps[key] = Alias(key, source)
            if (lines := input_of(source, list)) is not None:
                steps[source] = Alias(source, lines)
    return Task(fused.key, fused.func, steps, *fused.args[1:])


def _check_dask() -> None:
    """Try a tiny bag, since these attributes and shapes exist only on instances."""
    bag = bag_from_records("djoin-check", [])
    require_attributes(bag, "dask", "name", "npartitions")
    require_attributes(bag.dask, "layers", "dependencies", "from_collections", "merge")
    if names_through_filters(bag.filter(bool).remove(bool))[-1] != bag.name:
        raise unsupported("the tasks of Bag.filter and Bag.remove as tuples")


_check_dask()
