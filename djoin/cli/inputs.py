"""Read a command's two inputs under one set of options."""

from collections.abc import Sequence
from typing import Any

import djoin
from djoin.frame.sizes import estimate_bytes
from djoin.settings import size_setting
from djoin.storage.files import find_files
from djoin.storage.source import require_columns


def read_sides(
    paths: Sequence[str],
    on: list[str] | None,
    left_on: list[str] | None,
    right_on: list[str] | None,
    columns: list[str] | None,
    dtype: dict[str, str] | None,
    **options: Any,
) -> tuple[list[Any], dict[str, Any]]:
    """The frames, and the key arguments for them. An option applies wherever it can."""
    frames = [_read(path, dtype or {}, options) for path in paths]
    present = [str(label) for frame in frames for label in frame.columns]
    require_columns([*(columns or ()), *(dtype or ())], present, "Taken together, the input")
    keys = {"on": on, "left_on": left_on, "right_on": right_on}
    if columns:
        shared = set(frames[0].columns) & set(frames[1].columns)
        frames = [
            frame[[x for x in frame.columns if x in {*columns, *(on or own or shared)}]]
            for frame, own in zip(frames, (left_on, right_on), strict=True)
        ]
    return frames, keys


def _read(path: str, dtype: dict[str, str], options: dict[str, Any]) -> Any:
    if find_files(path, options["format"], None)[1] == "parquet":
        frame = djoin.read(path, format=options["format"])
        # To a command, an index that pandas stored is one more column.
        return frame.reset_index() if any(frame._meta.index.names) else frame
    frame = djoin.read(path, **options)
    if options["header"] is None and not options["names"]:
        options = {**options, "names": list(map(str, frame.columns))}
    own = {label: kind for label, kind in dtype.items() if label in map(str, frame.columns)}
    return djoin.read(path, dtype=own, **options) if own or options["names"] else frame


def are_large(frames: Sequence[Any]) -> bool:
    """Whether the join needs workers that can spill. Threads are faster until then."""
    total = sum(estimate_bytes(frame.expr) or 0 for frame in frames)
    return total > size_setting("local-cluster-above")
