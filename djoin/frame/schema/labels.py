"""Column labels as pandas treats them, also where the header has several levels.

``groupby.agg`` makes such a header. Each label is then a tuple, and a plain column such as the
key is padded with empty text: ``("k", "")``.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd


def padded(name: Any, depth: int) -> Any:
    """Return the label that a name stands for in a header of ``depth`` levels."""
    parts = name if isinstance(name, tuple) else (name,)
    return name if depth == 1 else parts + ("",) * (depth - len(parts))


def unpadded(label: Any, depth: int) -> Any:
    """Return the plain name of a padded label, and any other label as it is."""
    return label[0] if depth > 1 and all(part == "" for part in label[1:]) else label


def suffixed(label: Any, overlap: Collection[Any], suffix: str | None, depth: int) -> Any:
    """Return a label as the result has it. ``overlap`` is the labels that both sides have."""
    if suffix is None:
        return label
    if depth == 1:
        return f"{label}{suffix}" if label in overlap else label
    # pandas renames a top-level name wherever it stands, so a group of columns stays together.
    groups = {shared[0] for shared in overlap}
    return tuple(f"{part}{suffix}" if part in groups else part for part in label)


def header_names(metas: Sequence[pd.DataFrame]) -> tuple[Any, ...]:
    """Return a name, or None, for each level of the header that these frames' columns go under."""
    names = [meta.columns.names for meta in metas]
    if len(set(map(len, names))) > 1:
        return (None,)
    return tuple(level[0] if len(set(level)) == 1 else None for level in zip(*names, strict=True))


def header(labels: Sequence[Any], names: Sequence[Any]) -> pd.Index:
    """Return the labels as a frame's ``columns``, with a level for each name."""
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, None if labels else "str", name=names[0], tupleize_cols=False)
