"""``diagnose``: from its arguments to a plan, which runs at once.

Each input partition's distinct keys are counted and shuffled, so that one task sees all of a key's
counts. The tasks' findings are then added up in a tree.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from djoin.compat.expr import (
    Expr,
    meta_of,
)
from djoin.errors import InputError
from djoin.frame.diagnose.counting import KeyCounter
from djoin.frame.diagnose.findings import Findings
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import names_of, read_as, type_text_keys, with_key_case_matched
from djoin.frame.expr.sink import SinkCall, run_sink
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.operators.base import Operator
from djoin.frame.operators.exchange import Gathered, Scattered
from djoin.frame.operators.functions import MapExec
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.keys import KeyPairs, keys_text, resolve_keys
from djoin.messages import Message, Phrase
from djoin.observe.diagnosis import Diagnosis
from djoin.plan.selection import choose_transport, partition_count
from djoin.plan.spec import NEITHER, SIDES
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import Transport
from djoin.runtime.resources import current_resources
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
    consumer = partial(_operator, KeyCounter(schemas, names, count, ignore), transport)
    findings: Findings = run_sink(SinkCall(keys, consumer), *frames)[0]
    return findings.diagnosis(keys_text(keys), names, ignore)


def _operator(counter: KeyCounter, transport: Transport, *keys: Operator) -> Operator:
    splits = [(f"count-{side}", partial(counter.split, side)) for side in SIDES]
    parts = MapExec(keys, "compare", counter.compare, Scattered(splits, counter.count, transport))
    return MapExec((parts,), "diagnose", _the_value, Gathered("findings", Findings.merge))


def _the_value(index: int, findings: Findings) -> Findings:
    return findings
