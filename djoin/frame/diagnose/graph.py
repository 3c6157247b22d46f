"""From ``diagnose``'s arguments to its graph, which runs at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from djoin.compat.expr import Expr
from djoin.compat.tasks import Task
from djoin.errors import InputError
from djoin.frame.diagnose.counting import SEVERAL, KeyCounter
from djoin.frame.diagnose.findings import Findings
from djoin.frame.equi_join import keys_text
from djoin.frame.exec.input import JoinInput, computed
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import read_as, type_text_keys, with_key_case_matched
from djoin.frame.expr.scan import Operand, OptimizerBarrier, narrowed
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.keys import KeyPairs, names_of, resolve_keys
from djoin.graph import Graph, after, task_name
from djoin.kernels.keys.near_miss import RELAXATIONS
from djoin.observe.diagnosis import Diagnosis
from djoin.plan.planner import choose_transport, partition_count
from djoin.plan.spec import SIDES
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import Transport
from djoin.runtime.resources import current_resources
from djoin.shuffle.exchange import all_to_all
from djoin.storage.text.types import TEXT


@dataclass(eq=False, repr=False)
class _Job(Operand):
    tally: KeyCounter
    transport: Transport


class _Diagnose(Expr):  # type: ignore[misc]
    _parameters = ["left", "right", "job"]
    job: _Job

    @cached_property
    def _meta(self) -> pd.Series:
        return pd.Series(dtype=object)

    @cached_property
    def _name(self) -> str:
        return task_name("diagnose", self.deterministic_token)

    def _divisions(self) -> tuple[None, None]:
        return None, None

    def _layer(self) -> dict[Any, Task]:
        graph, tally = Graph(self.deterministic_token), self.job.tally
        feeds = (
            JoinInput(self.left.frame, tally.input_schemas[0]),
            JoinInput(self.right.frame, tally.input_schemas[1]),
        )
        sources = [
            graph.task(f"count-{side}", i, tally.split, side, i, feeds[side].batch(i))
            for side in SIDES
            for i in range(len(feeds[side]))
        ]
        deliveries = all_to_all(graph, sources, tally.count, self.job.transport)
        parts = [
            graph.add(graph.task("compare", i, tally.compare, d)) for i, d in enumerate(deliveries)
        ]
        graph.add(Task((self._name, 0), after, graph.fold("findings", Findings.merge, parts)))
        return graph.tasks


def diagnose(inputs: Sequence[Any], on: Any, names: Sequence[Any]) -> Diagnosis:
    frames = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    frames = [with_key_case_matched(frames[s], names[s] if on is None else on) for s in SIDES]
    keys = resolve_keys([frame._meta for frame in frames], on, names, (False, False))
    try:
        return _diagnosis(type_text_keys(frames, keys), keys)
    except InputError as error:
        # A text file's key may not fit the type that a join gives it. As text, any key fits.
        as_text = list(frames)
        for side in SIDES:
            for field in keys[side]:
                as_text[side] = read_as(as_text[side], field, TEXT)
        if all(a is b for a, b in zip(as_text, frames, strict=True)):
            raise
        found = _diagnosis(as_text, keys)
        hint = f"A join would fail, so a text file's keys count as text here. {error}"
        return replace(found, hints=[hint, *found.hints])


def _diagnosis(frames: Sequence[Expr], keys: KeyPairs) -> Diagnosis:
    input_schemas = [BatchSchema.of(f"the {s} side", frames[s]._meta, keys[s], ()) for s in SIDES]
    facts = [InputStats(frames[s].npartitions, estimate_bytes(frames[s], keys[s])) for s in SIDES]
    # Counting takes several times the keys' own memory.
    facts = [replace(found, nbytes=found.nbytes and 4 * found.nbytes) for found in facts]
    resources = current_resources()
    count = partition_count(facts, resources)
    names = [names_of(frames, pair) for pair in zip(*keys, strict=True)]
    job = _Job(KeyCounter(input_schemas, names, count), choose_transport(facts, count, resources))
    (findings,) = computed(
        _Diagnose(*(OptimizerBarrier(narrowed(frames[s], keys[s])) for s in SIDES), job)
    )
    found: Diagnosis = findings.diagnosis(keys_text(keys), names, [*RELAXATIONS, SEVERAL])
    return found
