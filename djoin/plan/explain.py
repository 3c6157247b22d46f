"""The plan of a join as the user reads it, in text or in a notebook."""

from dataclasses import dataclass
from html import escape
from textwrap import fill


@dataclass(frozen=True, repr=False)
class Plan:
    """The strategy of a join and the reasons for it, as ``djoin.explain`` returns them.

    Print it, or read the strategy's name from ``strategy``. It holds only text.

    Examples
    --------
    >>> import djoin, pandas as pd
    >>> print(djoin.explain(djoin.join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]}))))
    inner join on k: broadcast
    ...
    """

    strategy: str
    _title: str
    _lines: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        width = max(len(label) for label, _ in self._lines) + 2
        lines = [
            fill(
                text, 100, initial_indent=f"  {label:<{width}}", subsequent_indent=" " * (width + 2)
            )
            for label, text in self._lines
        ]
        return "\n".join([self._title, *lines])

    def _repr_html_(self) -> str:
        # No colours, so that it follows the notebook's theme.
        cell = "text-align:left;vertical-align:top;padding:2px 12px 2px 0"
        rows = "".join(
            f'<tr><th style="{cell};white-space:nowrap">{escape(label)}</th>'
            f'<td style="{cell}">{escape(text)}</td></tr>'
            for label, text in self._lines
        )
        return f"<div><p><b>{escape(self._title)}</b></p><table>{rows}</table></div>"
