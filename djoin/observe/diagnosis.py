"""The result of ``djoin.diagnose``, and how it is displayed as text and in a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import fill
from typing import Any, NamedTuple

from djoin.observe.display import render


@dataclass(frozen=True)
class KeySummary:
    """The counts of one input's rows and keys, with samples of the keys that need attention.

    A row with a null key counts in ``rows``, ``null_keys`` and ``unmatched_rows``, and in no other
    field. Each sample maps a key to its number of rows, for the keys that have the most.
    """

    rows: int
    null_keys: int
    distinct_keys: int
    repeated_keys: int
    unmatched_keys: int
    unmatched_rows: int
    repeated_sample: dict[Any, int]
    unmatched_sample: dict[Any, int]


class HeavyKey(NamedTuple):
    """A key that makes many output rows: one for each pair of its left and right rows."""

    key: Any
    left_rows: int
    right_rows: int


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A report on what a join of two inputs would give, and why.

    Print it, or read its attributes. It holds only counts and a few keys.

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
    _on: str  # The key columns, as the title shows them.

    def __repr__(self) -> str:
        width = len(f"{max(self.left.rows, self.right.rows):,}") + 7
        lines = [f"Keys {render.printable(self._on)}: {self.cardinality}", ""]
        lines.append(f"  {'':<15}{'left':>{width}}{'right':>{width}}")
        lines += [f"  {label:<15}{a:>{width},}{b:>{width},}" for label, a, b in self._counts()]
        lines.append("")
        details = [*self._details(), *(("hint", hint) for hint in self.hints)]
        lines += [
            fill(
                render.printable(text),
                100,
                initial_indent=f"  {label:<17}",
                subsequent_indent=" " * 19,
            )
            for label, text in details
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
            diagnosis=self,
            overlap=overlap,
            counts=list(self._counts()),
            details=list(self._details()),
        )

    def _counts(self) -> Iterator[tuple[str, int, int]]:
        """Yield the rows of the table of counts: a label, the left count and the right count."""
        for name, left in vars(self.left).items():
            if isinstance(left, int):
                yield name.replace("_", " "), left, getattr(self.right, name)

    def _details(self) -> Iterator[tuple[str, str]]:
        """Yield a label and a text for the size of the output, and for each sample of keys."""
        yield "output rows", ", ".join(f"{how} {rows:,}" for how, rows in self.output_rows.items())
        for name, side in (("left", self.left), ("right", self.right)):
            for what, sample in (
                ("unmatched", side.unmatched_sample),
                ("repeated", side.repeated_sample),
            ):
                if sample:
                    keys = (f"{key!r:.60} ({rows:,})" for key, rows in sample.items())
                    yield f"{name} {what}", ", ".join(keys)
        if heavy := [key for key in self.heaviest if key.left_rows * key.right_rows > 1]:
            yield "heaviest", ", ".join(f"{key!r:.60} ({a:,} x {b:,})" for key, a, b in heavy)
