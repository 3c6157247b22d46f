"""The plan of a join as the user reads it, in text or in a notebook."""

from dataclasses import dataclass, field
from html import escape
from textwrap import fill

# The classes that keep MathJax, in a notebook, from typesetting what stands between dollar signs.
AS_TYPED = "mathjax_ignore tex2jax_ignore"


@dataclass(frozen=True, repr=False)
class Plan:
    """The strategy of a join and the reasons for it, as ``djoin.explain`` returns them.

    Print it, or read the strategy's name from ``strategy``. For a pipeline it is the plan of the
    join that was written last, followed by the whole tree, and ``joins`` has every join's plan.
    ``fallbacks`` has the steps that are left to Dask. With no join, ``strategy`` is ``"none"``.

    Examples
    --------
    >>> import djoin, pandas as pd
    >>> print(djoin.explain(djoin.join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]}))))
    inner join on k: broadcast
    ...
    """

    strategy: str
    _title: str  # Such as "inner join on k".
    _lines: tuple[tuple[str, str], ...]
    _created: int = field(default=0, compare=False)  # Orders the joins that one process has made.
    _tree: tuple[str, ...] = field(default=(), compare=False)
    _joins: tuple["Plan", ...] = field(default=(), compare=False)
    _fallbacks: tuple[tuple[str, str], ...] = field(default=(), compare=False)

    @property
    def joins(self) -> list["Plan"]:
        """The plan of each join that leads to the result, in the order of their creation."""
        return list(self._joins) or ([self] if self._lines else [])

    @property
    def fallbacks(self) -> list[tuple[str, str]]:
        """Each step between or above the joins that is left to Dask: its name, and why."""
        return list(self._fallbacks)

    @property
    def _heading(self) -> str:
        return f"{self._title}: {self.strategy}" if self._lines else self._title

    def __repr__(self) -> str:
        width = max((len(label) for label, _ in self._lines), default=0) + 2
        lines = [
            fill(
                text, 100, initial_indent=f"  {label:<{width}}", subsequent_indent=" " * (width + 2)
            )
            for label, text in self._lines
        ]
        tree = ["", "pipeline", *(f"  {line}" for line in self._tree)] if self._tree else []
        return "\n".join([self._heading, *lines, *tree])

    def _repr_html_(self) -> str:
        # No colours, so that it follows the notebook's theme.
        cell = "text-align:left;vertical-align:top;padding:2px 12px 2px 0"
        rows = "".join(
            f'<tr><th style="{cell};white-space:nowrap">{escape(label)}</th>'
            f'<td style="{cell};white-space:pre-wrap">{escape(text)}</td></tr>'
            for label, text in self._lines
        )
        tree = escape("\n".join(self._tree))
        pipeline = f"<p><b>pipeline</b></p><pre>{tree}</pre>" if tree else ""
        heading = f'<p style="white-space:pre-wrap"><b>{escape(self._heading)}</b></p>'
        return f'<div class="{AS_TYPED}">{heading}<table>{rows}</table>{pipeline}</div>'


NO_JOIN = Plan("none", "a query with no join", ())


def fallback_text(step: str, reason: str) -> str:
    """Return the line of a printed plan for a step that is left to Dask."""
    return f"{step}: left to Dask, since {reason}"
