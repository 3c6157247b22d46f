"""``diagnose``: from its arguments to a graph, which runs at once.

Each input partition's distinct keys are counted and shuffled, so that one task sees all of a key's
counts. The tasks' findings are then added up in a tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import (
    Expr,
    Node,
    Operand,
    OptimizerBarrier,
    compute_partitions,
    input_of,
    meta_of,
)
from djoin.compat.tasks import Task
from djoin.errors import InputError
from djoin.frame.diagnose.counting import KeyCounter
from djoin.frame.diagnose.findings import Findings
from djoin.frame.expr.inputs import as_expr, join_input, narrowed
from djoin.frame.expr.key_types import names_of, read_as, type_text_keys, with_key_case_matched
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.keys import KeyPairs, keys_text, resolve_keys
from djoin.graph import Graph, after, task_name
from djoin.messages import Message, Phrase
from djoin.observe.diagnosis import Diagnosis
from djoin.plan.planner import choose_transport, partition_count
from djoin.plan.spec import NEITHER, SIDES
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import Transport
from djoin.runtime.resources import current_resources
from djoin.shuffle.exchange import all_to_all
from djoin.storage.text.types import TEXT

_MEMORY_PER_KEY_BYTE = 4  # Counting takes several times the keys' own memory.


def diagnose(
    inputs: Sequence[Any], on: Any, own_keys: Sequence[Any], ignore: Sequence[str]
) -> Diagnosis:
    """Diagnose a join of two frames. ``own_keys`` is ``left_on`` and ``right_on``."""
    frames = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    frames = [with_key_case_matched(frames[s], own_keys[s] if on is None else on) for s in SIDES]
    keys = resolve_keys(list(map(meta_of, frames)), on, own_keys, NEITHER)
    try:
        return _diagnosis(type_text_keys(frames, keys), keys, ignore)
    except InputError as error:
        # A text file's key may not fit the type that a join gives it. As text, any key fits.
        as_text = list(frames)
        for side in SIDES:
            for field in keys[side]:
                as_text[side] = read_as(as_text[side], field, TEXT)
        if all(a is b for a, b in zip(as_text, frames, strict=True)):
            raise
        found = _diagnosis(as_text, keys, ignore)
        hint = Phrase(
            "A join would fail, so a text file's keys count as text here. {}", Message.of(error)
        )
        return replace(found, hints=[Message(hint), *found.hints])


def _diagnosis(frames: Sequence[Expr], keys: KeyPairs, ignore: Sequence[str]) -> Diagnosis:
    schemas = [BatchSchema.of(f"the {s} side", meta_of(frames[s]), keys[s], ()) for s in SIDES]
    sizes = [estimate_bytes(frames[side], keys[side]) for side in SIDES]
    stats = [
        InputStats(frame.npartitions, size and _MEMORY_PER_KEY_BYTE * size)
        for frame, size in zip(frames, sizes, strict=True)
    ]
    resources = current_resources()
    count = partition_count(stats, resources)
    names = [names_of(frames, pair) for pair in zip(*keys, strict=True)]
    transport = choose_transport(stats, count, resources, [t for x in schemas for t in x.dtypes])
    plan = _Plan(KeyCounter(schemas, names, count, ignore), transport)
    barriers = [OptimizerBarrier(narrowed(frames[side], keys[side])) for side in SIDES]
    require_blocking_allowed()
    findings: Findings = compute_partitions(_Diagnose(*barriers, plan))[0]
    return findings.diagnosis(keys_text(keys), names, ignore)


@dataclass(eq=False, repr=False)
class _Plan(Operand):
    counter: KeyCounter
    transport: Transport


class _Diagnose(Node, operands=["left", "right", "plan"]):
    """An expression whose one partition is the ``Findings`` on both inputs."""

    plan: _Plan

    def output_meta(self) -> pd.Series:
        return pd.Series(dtype=object)

    def output_name(self, token: str) -> str:
        return task_name("diagnose", token)

    def output_count(self) -> int:
        return 1

    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, counter = Graph(token), self.plan.counter
        frames = input_of(self.left), input_of(self.right)
        sources = [
            graph.task(f"count-{side}", i, counter.split, side, i, batch)
            for side in SIDES
            for i, batch in enumerate(join_input(frames[side], counter.schemas[side]).batches())
        ]
        parts = [
            graph.add(graph.task("compare", i, counter.compare, shards))
            for i, shards in enumerate(
                all_to_all(graph, sources, counter.count, self.plan.transport)
            )
        ]
        graph.add(graph.task("diagnose", 0, after, graph.fold("findings", Findings.merge, parts)))
        return graph.tasks
