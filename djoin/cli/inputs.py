"""Open a command's inputs.

A reading flag applies to each input that it fits. Its form for one side, such as ``--left-sep``,
applies to that side alone, and takes precedence there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click
from click.core import ParameterSource

from djoin.cli import pipes
from djoin.cli.options import READING
from djoin.compat.expr import expr_of, frame_of, meta_of
from djoin.errors import InputError, MissingColumnError
from djoin.frame.expr.scan import Scan
from djoin.frame.expr.sizes import estimate_bytes
from djoin.settings import size_setting
from djoin.storage.files import BINARY_FORMATS, format_named
from djoin.storage.reader import format_of, open_source
from djoin.storage.source import require_columns
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import require_any_case


@dataclass(frozen=True)
class _Input:
    """One path and the flags for it. ``columns`` and ``dtype`` may name another input's columns."""

    path: str
    format: str
    options: TextOptions
    columns: list[str] | None
    dtype: Mapping[str, str]
    own_names: Sequence[str]  # The columns that flags for this side alone name.

    def open(self, columns: Sequence[str] | None = None, **changes: Any) -> Any:
        options = replace(self.options, **changes)
        with options.advising():
            frame = frame_of(Scan(open_source(self.path, self.format, columns, options)))
        # To a command, an index that pandas stored is one more column.
        return frame.reset_index() if any(meta_of(frame).index.names) else frame

    def peek(self, keys: Sequence[str]) -> Any:
        """Open the input to learn its columns: all of them, or else those that are asked for."""
        as_text = {"dtype": "str"} if self.dtype and self.format in ("csv", "tsv") else {}
        try:
            return self.open(**as_text)
        except InputError:
            if not self.columns:
                raise
        # The fault may be in a column that isn't wanted.
        asked = dict.fromkeys([*keys, *self.columns])
        return self.open([x for x in asked if self._has(x, as_text)] or None, **as_text)

    def _has(self, label: str, changes: Mapping[str, Any]) -> bool:
        try:
            self.open([label], **changes)
        except MissingColumnError:
            return False
        return True


def read_all(paths: Sequence[str], keys: Sequence[list[str] | None], **flags: Any) -> list[Any]:
    """Open each path as a lazy frame, by the reading flags that the running command was given.

    ``keys`` holds each input's key columns, which are kept even if ``columns`` leaves them out. For
    None, the columns that all inputs share are kept. A name in ``columns`` or ``dtype`` must be in
    at least one input.
    """
    source_of = click.get_current_context().get_parameter_source
    given = {x: value for x, value in flags.items() if source_of(x) != ParameterSource.DEFAULT}
    sides = ["left", "right"] if len(paths) == 2 else [None]
    inputs = [_input(path, side, given) for path, side in zip(paths, sides, strict=True)]
    peeked = [x.peek(key or ()) for x, key in zip(inputs, keys, strict=True)]
    labels = [list(map(str, frame.columns)) for frame in peeked]
    present = list(dict.fromkeys(label for found in labels for label in found))
    shared = [x for x in present if len(paths) > 1 and all(x in found for found in labels)]
    # A field of JSON Lines may first appear after the block that was sampled.
    open_ended = any(x.format == "jsonl" for x in inputs)
    late = [x for x in given.get("dtype", ()) if open_ended and not _among(x, present)]
    for x, found in zip(inputs, labels, strict=True):
        if x.format == "jsonl":
            found += [name for name in x.dtype if name in (*late, *x.own_names)]
            present += found
        require_any_case(x.own_names, found, x.path)
    require_any_case([*given.get("columns", ()), *given.get("dtype", ())], present, "The input")
    return [
        _read(x, frame, list(dict.fromkeys(found)), key or shared)
        for x, frame, found, key in zip(inputs, peeked, labels, keys, strict=True)
    ]


def _input(path: str, side: str | None, given: Mapping[str, Any]) -> _Input:
    """Return an input with its own flags, and those of the shared ones that its format takes."""
    own = {x: given[f"{side}_{x}"] for x in READING if f"{side}_{x}" in given}
    shared = {x: given[x] for x in READING if x in given}
    format = (shared | own).get("format")
    if pipes.is_pipe(path):
        path, format = pipes.saved(path), format or format_named(path) or "csv"
    with TextOptions(side=side).advising():
        format = format_of(path, format)
    if format in (*BINARY_FORMATS, "jsonl"):
        fitting = ("columns", "encoding", "dtype", "nulls") if format == "jsonl" else ("columns",)
        shared = {x: value for x, value in shared.items() if x in fitting}
    flags = shared | own
    text = {x: value for x, value in flags.items() if x not in ("format", "columns", "dtype")}
    options = TextOptions(**text, side=side, shared=shared.keys() - own.keys() if side else ())
    dtype = shared.get("dtype", {}) | own.get("dtype", {})
    own_names = [*own.get("columns", ()), *own.get("dtype", ())]
    return _Input(path, format, options, flags.get("columns"), dtype, own_names)


def _read(found: _Input, peeked: Any, labels: Sequence[str], keys: Sequence[str]) -> Any:
    """Open an input whose labels are known, with the types and the columns that it has."""
    changes: dict[str, Any] = {}
    if found.dtype:
        changes["dtype"] = {x: kind for x, kind in found.dtype.items() if _among(x, labels)} or None
    kept = {match_case(x, labels) for x in (*(found.columns or labels), *keys)}
    columns = [label for label in labels if label in kept] if found.columns else None
    if found.format in BINARY_FORMATS and not changes:
        return peeked if columns is None else peeked[[x for x in peeked.columns if str(x) in kept]]
    # A file with no header has numbers for labels, but flags can only name text.
    if numbered := [str(x) for x in peeked.columns if not isinstance(x, str)]:
        changes["names"] = numbered
    return found.open(columns, **changes) if changes or found.columns else peeked


def _among(label: str, labels: Sequence[str]) -> bool:
    return match_case(label, labels) in labels


def selected(result: Any, names: Sequence[str] | None) -> Any:
    """Return the columns of a result that ``--select`` names, or all for None."""
    if names is None:
        return result
    labels = {str(label): label for label in result.columns}
    names = [match_case(name, list(labels)) for name in names]
    require_columns(names, list(labels), "The result")
    return result[[labels[name] for name in dict.fromkeys(names)]]


def are_large(frames: Sequence[Any]) -> bool:
    """Return whether the inputs need workers that can spill. For less, threads are faster."""
    total = sum(estimate_bytes(expr_of(frame)) or 0 for frame in frames)
    return total > size_setting("local-cluster-above")
