"""Open a command's inputs. They share one set of flags, each applied wherever it fits."""

from collections.abc import Sequence
from typing import Any

import djoin
from djoin.compat.expr import expr_of, meta_of
from djoin.frame.expr.sizes import estimate_bytes
from djoin.settings import size_setting
from djoin.storage.reader import format_of
from djoin.storage.text.options import match_case
from djoin.storage.text.source import require_any_case


def read_all(
    paths: Sequence[str],
    keys: Sequence[list[str] | None],
    columns: list[str] | None,
    dtype: dict[str, str] | None,
    **options: Any,
) -> list[Any]:
    """Open each path as a lazy frame.

    ``keys`` holds each input's key columns, which are kept even if ``columns`` leaves them out. For
    None, the columns that all inputs share are kept. A name in ``columns`` or ``dtype`` must be in
    at least one input.
    """
    frames = [_read(path, dtype or {}, options) for path in paths]
    present = list(dict.fromkeys(label for frame in frames for label in frame.columns))
    require_any_case([*(columns or ()), *(dtype or ())], present, "The input")
    if not columns:
        return frames
    shared = [x for x in present if len(frames) > 1 and all(x in frame.columns for frame in frames)]
    kept = [
        {match_case(x, list(f.columns)) for x in (*columns, *(key or shared))}
        for f, key in zip(frames, keys, strict=True)
    ]
    return [
        f[[x for x in f.columns if x in labels]] for f, labels in zip(frames, kept, strict=True)
    ]


def _read(path: str, dtype: dict[str, str], options: dict[str, Any]) -> Any:
    """Open one path with those of the options that its format and its columns take."""
    format = format_of(path, options["format"])
    if format == "parquet":
        frame = djoin.read(path, format="parquet")
        # To a command, an index that pandas stored is one more column.
        return frame.reset_index() if any(meta_of(frame).index.names) else frame
    if format == "jsonl":
        options = {"format": format, "encoding": options["encoding"]}
    frame = djoin.read(path, **options)
    labels = list(map(str, frame.columns))
    declared = {label: kind for label, kind in dtype.items() if match_case(label, labels) in labels}
    # A file with no header has numbers for labels, but flags can only name text.
    numbered: dict[str, Any] = {"names": labels} if labels != list(frame.columns) else {}
    return djoin.read(path, dtype=declared, **options | numbered) if declared or numbered else frame


def are_large(frames: Sequence[Any]) -> bool:
    """Return whether the inputs need workers that can spill. For less, threads are faster."""
    total = sum(estimate_bytes(expr_of(frame)) or 0 for frame in frames)
    return total > size_setting("local-cluster-above")
