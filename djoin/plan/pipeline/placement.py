"""The partitions of a pipeline's shuffles, chosen so that rows move once for each key.

After a shuffle, all rows but those of hot keys lie in the partition of their key's hash. If the
next shuffle is on the same key and has as many partitions, those rows *stay*: they skip its
exchange. It still routes every row, so it can spread hot keys of its own.
"""

from dataclasses import replace

from djoin.plan.partitioners import HashPartitioner
from djoin.plan.pipeline.nodes import Coalesce, ColumnId, Join, Node, Table, with_inputs
from djoin.plan.spec import SIDES
from djoin.plan.strategies import Shuffle


def place_shuffles(node: Node, count: int | None = None) -> Node:
    """Return the tree with its shuffles lined up.

    ``count`` is the number of partitions wanted of the shuffle that gives the node its partitions.
    """
    if isinstance(node, Table):
        return node
    if not isinstance(node, Join):
        wanted = node.count if isinstance(node, Coalesce) else count
        return with_inputs(node, [place_shuffles(node.input, wanted)])
    strategy = node.strategy
    if not (isinstance(strategy, Shuffle) and _is_plain_shuffle(node)):
        counts = [count if side == node.probe_side and node.is_fused else None for side in SIDES]
        return with_inputs(node, list(map(place_shuffles, node.inputs, counts)))
    count = node.spec.npartitions or count or strategy.partitioner.n
    placed = [_lies_by(node.inputs[side], node.keys[side]) for side in SIDES]
    left, right = (place_shuffles(node.inputs[s], count if placed[s] else None) for s in SIDES)
    return replace(
        node,
        inputs=(left, right),
        strategy=replace(strategy, partitioner=HashPartitioner(count)),
        stays=tuple(s for s in SIDES if placed[s] and (left, right)[s].npartitions == count),
    )


def _is_plain_shuffle(join: Join) -> bool:
    return join.spreads and not join.spec.is_temporal


def _lies_by(node: Node, keys: tuple[ColumnId, ...]) -> bool:
    """Whether the node's partitions are those of a shuffle on these columns."""
    while not isinstance(node, Table):
        if not isinstance(node, Join):
            node = node.input
        elif node.is_fused and node.probe_side is not None:
            node = node.inputs[node.probe_side]
        else:
            if not _is_plain_shuffle(node) or len(keys) != len(node.domains):
                return False
            # An outer join's shared key is made from both sides' keys.
            origins = [{key, *node.made.get(key, {}).values()} for key in keys]
            pairs = zip(*node.keys, strict=True)
            return all(found.intersection(p) for found, p in zip(origins, pairs, strict=True))
    return False
