"""What ``diagnose`` gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import fill
from typing import Any, NamedTuple

from djoin.observe import render


@dataclass(frozen=True)
class KeySummary:
    """One input's keys. A null key counts in ``null_keys`` and ``unmatched_rows`` alone."""

    rows: int
    null_keys: int
    distinct_keys: int
    repeated_keys: int
    unmatched_keys: int
    unmatched_rows: int
    repeated_sample: dict[Any, int]  # Rows by key, for the keys with the most.
    unmatched_sample: dict[Any, int]


class HeavyKey(NamedTuple):
    key: Any
    left_rows: int
    right_rows: int


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What a join of two inputs would give, and why. Print it, or read its attributes.

    It holds counts and a few keys.

    Attributes
    ----------
    output_rows
        The exact number of rows for each ``how``.
    cardinality
        ``"1:1"``, ``"1:m"``, ``"m:1"`` or ``"m:m"``: the strictest ``validate`` that would pass.
    left, right
        Each has ``rows``, ``null_keys``, ``distinct_keys``, ``repeated_keys``, ``unmatched_keys``,
        ``unmatched_rows``, and rows by key in ``repeated_sample`` and ``unmatched_sample``.
    heaviest
        The keys that make the most pairs, as ``(key, left_rows, right_rows)``.
    hints
        Sentences on what keeps rows from matching.

    Examples
    --------
    >>> import djoin, pandas as pd
    >>> found = djoin.diagnose(pd.DataFrame({"k": [1, 2, 2]}), pd.DataFrame({"k": [1]}))
    >>> found.left.repeated_sample
    {2: 2}
    """

    output_rows: dict[str, int]
    cardinality: str
    left: KeySummary
    right: KeySummary
    heaviest: list[HeavyKey]
    hints: list[str]
    _on: str

    def __repr__(self) -> str:
        width = len(f"{max(self.left.rows, self.right.rows):,}") + 7
        lines = [f"Keys {render.printable(self._on)}: {self.cardinality}", ""]
        lines.append(f"  {'':<15}{'left':>{width}}{'right':>{width}}")
        lines += [f"  {label:<15}{a:>{width},}{b:>{width},}" for label, a, b in self._counts()]
        lines.append("")
        notes = [*self._notes(), *(("hint", hint) for hint in self.hints)]
        lines += [
            fill(
                render.printable(text),
                100,
                initial_indent=f"  {label:<17}",
                subsequent_indent=" " * 19,
            )
            for label, text in notes
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        overlap = {
            "left only": self.left.unmatched_keys,
            "on both sides": self.left.distinct_keys - self.left.unmatched_keys,
            "right only": self.right.unmatched_keys,
        }
        return render.html(
            "diagnosis.html",
            title=self._on,
            found=self,
            overlap=overlap,
            counts=list(self._counts()),
            notes=list(self._notes()),
        )

    def _counts(self) -> Iterator[tuple[str, int, int]]:
        for name, ours in vars(self.left).items():
            if isinstance(ours, int):
                yield name.replace("_", " "), ours, getattr(self.right, name)

    def _notes(self) -> Iterator[tuple[str, str]]:
        yield "output rows", ", ".join(f"{how} {rows:,}" for how, rows in self.output_rows.items())
        for name, side in (("left", self.left), ("right", self.right)):
            for what, sample in (
                ("unmatched", side.unmatched_sample),
                ("repeated", side.repeated_sample),
            ):
                if sample:
                    keys = (f"{key!r:.60} ({rows:,})" for key, rows in sample.items())
                    yield f"{name} {what}", ", ".join(keys)
        if heavy := [found for found in self.heaviest if found.left_rows * found.right_rows > 1]:
            yield "heaviest", ", ".join(f"{key!r:.60} ({a:,} x {b:,})" for key, a, b in heavy)
