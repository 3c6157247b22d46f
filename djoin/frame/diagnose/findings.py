"""The findings on some of a join's keys, which add up to its diagnosis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from djoin.choices import Ignore
from djoin.kernels.keys.domains import kind_mismatch_error
from djoin.messages import Message, Option, Phrase
from djoin.observe.diagnosis import Diagnosis, HeavyKey, KeySummary
from djoin.plan.spec import LEFT, SIDES, Side

SHOWN = 5

# Near misses are counted under the words of ``ignore``, and under these. ``ALL`` counts the rows
# that match with all of those words, and has no hint of its own.
NUMBERS, SEVERAL, ALL = "numbers", "several", "all"
_WOULD_MATCH_IF = {
    "case": "case were ignored",
    "spaces": "surrounding spaces were ignored",
    "zeros": "leading zeros were ignored",
    "unicode": "both sides had one Unicode form",
    NUMBERS: "numbers and text were compared alike",
    SEVERAL: "differences of several kinds were ignored at once",
}


@dataclass
class Findings:
    """The counts and sample keys of a diagnosis, from one or more partitions of the keys.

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
        self, on: str, names: Sequence[tuple[str, str]], ignore: Sequence[str]
    ) -> Diagnosis:
        """Return the diagnosis. ``names`` describe the key pairs."""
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
        hints = [*self._clashes(names), *self._near_misses(ignore)]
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

    def _near_misses(self, ignore: Sequence[str]) -> Iterator[str]:
        for word in sorted(_WOULD_MATCH_IF, key=lambda name: -self.counts[LEFT, name]):
            for side in (side for side in SIDES if self.counts[side, word]):
                ours, theirs = self.samples[side, word][0][1]
                cause = (
                    f"{_more(self.counts[side, word], side)} would match if "
                    f"{_WOULD_MATCH_IF[word]}, such as {ours!r:.60} with {theirs!r:.60}."
                )
                yield Message(cause, *self._advice(side, word, ignore))
                break

    def _advice(self, side: Side, word: str, ignore: Sequence[str]) -> Iterator[Phrase]:
        if word in get_args(Ignore):
            yield Phrase("pass {}", Option("ignore", [*ignore, word] if ignore else word))
        elif word == SEVERAL and (rows := self.counts[side, ALL]):
            every = Option("ignore", list(get_args(Ignore)))
            yield Phrase("pass {} to match {} in all", every, _more(rows, side))


def _more(rows: int, side: Side) -> str:
    return f"{rows:,} more {side} {'rows' if rows > 1 else 'row'}"
