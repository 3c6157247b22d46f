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
from djoin.compat.expr import expr_of, frame_of, input_of, meta_of
from djoin.errors import InputError, MissingColumnError
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sizes import estimate_bytes
from djoin.settings import size_setting
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.paths.files import BINARY_FORMATS, format_named
from djoin.storage.reader import format_of, open_source
from djoin.storage.source import require_columns
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import require_any_case

_BY_COLUMN = ("dtype", "date_format")  # The flags that give a column a value.


@dataclass(frozen=True)
class _Input:
    """One path and the flags for it. Those that name columns may name another input's."""

    path: str
    format: str
    options: TextOptions
    columns: list[str] | None
    by_column: Mapping[str, Mapping[str, str]]  # Those of ``_BY_COLUMN`` that were given.
    own_names: Sequence[str]  # The columns that flags for this side alone name.

    def open(self, columns: Sequence[str] | None = None, **changes: Any) -> Any:
        options = replace(self.options, **changes)
        with options.advising():
            frame = frame_of(ScanExpr(open_source(self.path, self.format, columns, options)))
        # To a command, an index that pandas stored is one more column.
        return frame.reset_index() if any(meta_of(frame).index.names) else frame

    def peek(self, keys: Sequence[str]) -> Any:
        """Open the input to learn its columns: all of them, or else those that are asked for."""
        as_text = (
            {"dtype": "str"} if "dtype" in self.by_column and self.format in ("csv", "tsv") else {}
        )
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
    None, the columns that all inputs share are kept. A column that a flag names must be in at
    least one input.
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
    typed = [label for flag in _BY_COLUMN for label in given.get(flag, ())]
    late = [x for x in typed if open_ended and not _among(x, present)]
    for x, found in zip(inputs, labels, strict=True):
        if x.format == "jsonl":
            named = [name for values in x.by_column.values() for name in values]
            found += [name for name in named if name in (*late, *x.own_names)]
            present += found
        require_any_case(x.own_names, found, x.path)
    require_any_case([*given.get("columns", ()), *typed], present, "The input")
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
        fitting = ("columns", *_BY_COLUMN, *(("encoding", "nulls") if format == "jsonl" else ()))
        shared = {x: value for x, value in shared.items() if x in fitting}
    flags = shared | own
    text = {x: value for x, value in flags.items() if x not in ("format", "columns", *_BY_COLUMN)}
    options = TextOptions(**text, side=side, shared=shared.keys() - own.keys() if side else ())
    by_column = {x: shared.get(x, {}) | own.get(x, {}) for x in _BY_COLUMN if x in flags}
    own_names = [name for x in ("columns", *_BY_COLUMN) for name in own.get(x, ())]
    return _Input(path, format, options, flags.get("columns"), by_column, own_names)


def _read(found: _Input, peeked: Any, labels: Sequence[str], keys: Sequence[str]) -> Any:
    """Open an input whose labels are known, with the types and the columns that it has."""
    changes: dict[str, Any] = {}
    typable = labels
    if found.format in BINARY_FORMATS:  # A flag for both sides passes over the files' own columns.
        typable = [*_folder_labels(peeked), *found.own_names]
    for flag, values in found.by_column.items():
        own = {label: value for label, value in values.items() if _among(label, typable)}
        if own or found.format not in BINARY_FORMATS:
            changes[flag] = own or None
    kept = {match_case(x, labels) for x in (*(found.columns or labels), *keys)}
    columns = [label for label in labels if label in kept] if found.columns else None
    if found.format in BINARY_FORMATS and not changes:
        return peeked if columns is None else peeked[[x for x in peeked.columns if str(x) in kept]]
    # A file with no header has numbers for labels, but flags can only name text.
    if numbered := [str(x) for x in peeked.columns if not isinstance(x, str)]:
        changes["names"] = numbered
    return found.open(columns, **changes) if changes or found.columns else peeked


def _folder_labels(frame: Any) -> Sequence[str]:
    """Return the columns that ``key=value`` folders give to a frame of typed files."""
    expr = expr_of(frame)
    source = (expr if isinstance(expr, ScanExpr) else input_of(expr)).source
    return source.folder_labels if isinstance(source, FilesInFolders) else ()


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
