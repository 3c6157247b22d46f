"""Read a command's inputs under one set of options, each applied wherever it can be."""

from collections.abc import Sequence
from typing import Any

import djoin
from djoin.compat.expr import meta_of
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
    format = format_of(path, options["format"])
    if format == "parquet":
        frame = djoin.read(path, format="parquet")
        # To a command, an index that pandas stored is one more column.
        return frame.reset_index() if any(meta_of(frame).index.names) else frame
    if format == "jsonl":
        options = {"format": format, "encoding": options["encoding"]}
    frame = djoin.read(path, **options)
    labels = list(map(str, frame.columns))
    own = {label: kind for label, kind in dtype.items() if match_case(label, labels) in labels}
    numbered: dict[str, Any] = {"names": labels} if labels != list(frame.columns) else {}
    return djoin.read(path, dtype=own, **options | numbered) if own or numbered else frame


def are_large(frames: Sequence[Any]) -> bool:
    """Whether the work needs workers that can spill. Threads are faster until then."""
    total = sum(estimate_bytes(frame.expr) or 0 for frame in frames)
    return total > size_setting("local-cluster-above")
