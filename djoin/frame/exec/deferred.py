"""What a join's tasks can't settle alone, and leave to the task that ends its last partition.

Only that partition waits for the others, so they still stream, and ``head`` stays quick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from djoin.errors import ValidationError
from djoin.frame.exec.matched import MatchedBitmap
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.kernels.compiled import Array
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.spec import ByTime, JoinSpec, Side

_SHOWN_KEYS, _SEARCHED_ROWS = 5, 50


@dataclass(frozen=True)
class Deferred:
    """The part of one task, or the sum of several.

    ``rows`` have met only some of their possible partners. The ``witnesses`` are rows that matched
    a copy of one in another task. Both are batches that each follow their side. ``matched`` has the
    build rows that each broadcast join met, by its id. The other fields count left rows for
    ``max_unmatched``, and ``sample`` has some unmatched keys as text.
    """

    rows: Sequence[tuple[Side, Batch]] = ()
    witnesses: Sequence[tuple[Side, Batch]] = ()
    left_rows: int = 0
    unmatched: int = 0
    sample: Sequence[str] = ()
    matched: Mapping[str, MatchedBitmap] = field(default_factory=dict)

    @staticmethod
    def counting(keys: Batch, matched: Array) -> "Deferred":
        """Return the counts for some left rows' keys, given a mask of those that matched."""
        rows, width = np.flatnonzero(~matched), len(keys.columns)
        first = keys.take(rows[: _SEARCHED_ROWS if width else 0])
        sample = [f"{format_key(first.key(row, width)):.80}" for row in range(len(first))]
        return Deferred(left_rows=len(keys), unmatched=len(rows), sample=sample)

    @staticmethod
    def merge(parts: Sequence["Deferred"]) -> "Deferred":
        return Deferred(
            rows=[found for part in parts for found in part.rows],
            witnesses=[found for part in parts for found in part.witnesses],
            left_rows=sum(part.left_rows for part in parts),
            unmatched=sum(part.unmatched for part in parts),
            sample=list(dict.fromkeys(key for part in parts for key in part.sample))[:_SHOWN_KEYS],
            matched={
                join: MatchedBitmap.union([x.matched[join] for x in parts if join in x.matched])
                for join in {join for part in parts for join in part.matched}
            },
        )

    def __sizeof__(self) -> int:
        batches = sum(batch.nbytes for _, batch in (*self.rows, *self.witnesses))
        return batches + sum(bitmap.bits.nbytes for bitmap in self.matched.values())

    def require_enough_matched(self, spec: JoinSpec) -> None:
        """Raise if more left rows are unmatched than the join allows."""
        if (most := spec.max_unmatched) is None:
            return
        # As it was written, so that 29 of 100 rows don't exceed 0.29.
        allowed = Fraction(repr(most)) * (self.left_rows if isinstance(most, float) else 1)
        if self.unmatched <= allowed:
            return
        cause = Phrase(
            "{} of {} left rows ({}) have no match, which is more than {} allows.{}",
            f"{self.unmatched:,}",
            f"{self.left_rows:,}",
            f"{100 * self.unmatched / self.left_rows:.3g}%",
            Option("max_unmatched", most),
            f" Their keys include {', '.join(self.sample)}." if self.sample else "",
        )
        ways = (
            ()
            if isinstance(spec.match, ByTime)
            else (Python("djoin.diagnose"), Shell("djoin diagnose"))
        )
        remedies = (Phrase("find out why with {}", way) for way in ways)
        raise ValidationError(
            Message(cause, *remedies, Phrase("raise {}", Option("max_unmatched")))
        )
