"""What a running task writes down. Outside ``track`` it goes nowhere."""

import itertools
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import SupportsInt

from djoin.plan.explain import Plan
from djoin.plan.spec import SIDE_NAMES

_creations = itertools.count()


@dataclass(frozen=True)
class JoinTag:
    """Says whose work a task is."""

    id: str
    created: int
    name: str | None
    plan: Plan
    variant: str = ""  # One join has a graph for each set of columns and filters asked of it.

    @staticmethod
    def new(name: str | None, plan: Plan) -> "JoinTag":
        return JoinTag(uuid.uuid4().hex, next(_creations), name, plan)


@dataclass
class Note:
    """One stage's numbers. Those that cost work are gathered only if ``tracked``."""

    tracked: bool
    rows_in: int = 0
    rows_out: int = 0
    bytes_out: int = 0
    counters: Counter[str] = field(default_factory=Counter)

    def count_rows(self, side: int, rows: int, null_keys: int) -> None:
        self.rows_in += rows
        self.counters[f"{SIDE_NAMES[side]}_rows"] += rows
        self.counters[f"{SIDE_NAMES[side]}_null_keys"] += null_keys

    def count_matched(self, side: int, rows: int, matched: SupportsInt) -> None:
        self.counters[f"{SIDE_NAMES[side]}_matched"] += int(matched)
        self.counters[f"{SIDE_NAMES[side]}_unmatched"] += rows - int(matched)

    def count_output(self, rows: int, nbytes: int) -> None:
        self.rows_out, self.bytes_out = rows, nbytes
        self.counters["output_rows"] += rows

    def count_shuffled(self, rows: int, nbytes: int) -> None:
        self.rows_in = self.rows_out = self.counters["shuffled_rows"] = rows
        self.bytes_out = self.counters["shuffled_bytes"] = nbytes


@contextmanager
def stage(tag: JoinTag, name: str, partition: int) -> Iterator[Note]:
    yield Note(tracked=False)
