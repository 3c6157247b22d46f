"""The findings on some of a join's keys, which add up to its diagnosis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from djoin.kernels.keys.domains import kind_mismatch_error
from djoin.messages import Message
from djoin.observe.diagnosis import Diagnosis, HeavyKey, KeySummary
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side

SHOWN = 5


@dataclass
class Findings:
    """What one or more partitions of the keys show.

    Each count and sample is filed under a side and a name. A sample has the keys with the most
    rows, each after that number.
    """

    counts: Counter[tuple[int, str]] = field(default_factory=Counter)
    samples: dict[tuple[int, str], list[tuple[int, Any]]] = field(default_factory=dict)
    kinds: set[tuple[int, int, str]] = field(
        default_factory=set
    )  # Side, key column, kind of value.

    @staticmethod
    def merge(parts: Sequence["Findings"]) -> "Findings":
        whole = Findings()
        for part in parts:
            whole.counts.update(part.counts)
            whole.kinds |= part.kinds
            for name, weighted in part.samples.items():
                both = [*whole.samples.get(name, ()), *weighted]
                whole.samples[name] = sorted(both, key=lambda x: (-x[0], repr(x[1])))[:SHOWN]
        return whole

    def diagnosis(
        self, on: str, names: Sequence[tuple[str, str]], relaxed: Sequence[str]
    ) -> Diagnosis:
        """Return the diagnosis. ``names`` describe the key pairs, ``relaxed`` the near misses."""
        left, right = map(self._side, SIDES)
        inner = self.counts[LEFT, "pairs"]
        output_rows = {
            "inner": inner,
            "left": inner + left.unmatched_rows,
            "right": inner + right.unmatched_rows,
            "outer": inner + left.unmatched_rows + right.unmatched_rows,
            "semi": left.rows - left.unmatched_rows,
            "anti": left.unmatched_rows,
            "cross": left.rows * right.rows,
        }
        cardinality = ":".join("m" if side.repeated_keys else "1" for side in (left, right))
        heaviest = [HeavyKey(*found) for _, found in self.samples.get((LEFT, "pairs"), ())]
        hints = [*self._clashes(names), *self._near_misses(relaxed)]
        return Diagnosis(output_rows, cardinality, left, right, heaviest, hints, on)

    def _side(self, side: Side) -> KeySummary:
        nulls = self.counts[side, "nulls"]
        repeated, unmatched = (
            {key: rows for rows, key in self.samples.get((side, name), ())}
            for name in ("repeated", "unmatched")
        )
        return KeySummary(
            self.counts[side, "rows"] + nulls,
            nulls,
            distinct_keys=self.counts[side, "distinct keys"],
            repeated_keys=self.counts[side, "repeated keys"],
            unmatched_keys=self.counts[side, "unmatched keys"],
            unmatched_rows=self.counts[side, "unmatched"] + nulls,
            repeated_sample=repeated,
            unmatched_sample=unmatched,
        )

    def _clashes(self, names: Sequence[tuple[str, str]]) -> Iterator[str]:
        for column, pair in enumerate(names):
            left, right = (
                {k for s, c, k in self.kinds if (s, c) == (side, column)} for side in SIDES
            )
            if left and right and left != right:
                yield Message.of(
                    kind_mismatch_error(pair, min(left - right or left), min(right - left or right))
                )

    def _near_misses(self, relaxed: Sequence[str]) -> Iterator[str]:
        for condition in sorted(relaxed, key=lambda name: -self.counts[LEFT, name]):
            for side in (LEFT, RIGHT):
                if rows := self.counts[side, condition]:
                    ours, theirs = self.samples[side, condition][0][1]
                    yield (
                        f"{rows:,} more {side} row{'s' * (rows > 1)} would match if "
                        f"{condition}, such as {ours!r:.60} with {theirs!r:.60}."
                    )
                    break
