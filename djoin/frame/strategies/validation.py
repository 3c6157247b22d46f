"""The check that two object keys can be compared at all, which needs all of both inputs."""

from collections.abc import Sequence
from typing import Any

from djoin.compat.tasks import TaskRef
from djoin.frame.exec.input import BatchInput
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.keys.domains import Domain, kind_mismatch_error
from djoin.kernels.keys.encoding import kinds_in
from djoin.plan.spec import SIDES


def comparable_objects(
    graph: Graph, domains: Sequence[Domain], inputs: Sequence[BatchInput]
) -> TaskRef:
    """Add a task that fails if two keys of unknown types have no kind of value in common.

    No join task could make this check: numbers and text rarely meet in one task, and a column of
    mixed values may lack one kind in one task.
    """
    unknown = [i for i, domain in enumerate(domains) if domain.kind is None]
    seen = []
    for side in SIDES:
        parts = [
            graph.add(graph.task(f"kinds-{side}", i, _kinds, unknown, batch))
            for i, batch in enumerate(inputs[side].keys_only().batches())
        ]
        seen.append(graph.fold(f"all-kinds-{side}", _union, parts))
    return graph.add(graph.task("comparable", 0, _require_comparable, domains, *seen))


def _kinds(positions: Sequence[int], keys: Batch) -> frozenset[tuple[int, str]]:
    return frozenset((i, kind) for i in positions for kind in kinds_in(keys.columns[i]))


def _union(parts: Sequence[frozenset[Any]]) -> frozenset[Any]:
    return frozenset().union(*parts)


def _require_comparable(domains: Sequence[Domain], *seen: frozenset[tuple[int, str]]) -> None:
    for i, domain in enumerate(domains):
        left, right = ({kind for at, kind in side if at == i} for side in seen)
        if left and right and not left & right:
            raise kind_mismatch_error(domain.names, min(left), min(right))
