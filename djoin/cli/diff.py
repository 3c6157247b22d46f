"""The ``djoin diff`` command, which sums up ``djoin.diff`` and exits as the shell's diff does."""

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import click

import djoin
from djoin.cli import options
from djoin.cli.wording import Command, escape_control_characters

_EQUAL, _DIFFERENT, _TROUBLE = 0, 1, 2
_ROWS, _COLUMNS = "rows", "changes by column"  # Groups of counters.


class _DiffCommand(Command):
    """A command whose every failure has the status for trouble, since 1 means a difference."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            error.show()
        except (BrokenPipeError, click.Abort):
            raise
        except Exception:
            traceback.print_exc()
        return _TROUBLE


@click.command(cls=_DiffCommand, epilog=options.ONE_SIDE)
@click.argument("old")
@click.argument("new")
@click.option("--on", **options.names, required=True, help="The key, or several between commas.")
@click.option("--tolerance", type=float, default=0, help="How far apart equal numbers may be.")
@options.output
@options.reading_two
@options.running
def diff(
    old: str,
    new: str,
    on: list[str],
    tolerance: float,
    output: str | None,
    overwrite: bool,
    **given: Any,
) -> int:
    """Compare two tables by key. Exit with 0 if they are equal, 1 if not, and 2 on trouble."""
    from djoin.cli import inputs, session
    from djoin.cli.output import writer_for
    from djoin.compat.expr import meta_of

    write = output and writer_for(output, overwrite=overwrite)
    frames = inputs.read_all((old, new), [on, on], **given)
    with session.connected(inputs.are_large(frames)) as client:
        changes = djoin.diff(
            frames[0], frames[1], on, columns=_shared(frames, on), tolerance=tolerance
        )
        names = [label.removesuffix("_old") for label in changes.columns[len(on) + 1 :: 2]]
        with session.observed(client, shown=False) as run:
            changes = changes.map_partitions(_counted, names, tolerance, meta=meta_of(changes))
            if write:
                write(changes, client)
            else:
                changes.map_partitions(len, meta=(None, int)).compute()
    found = run.counters
    lines = _summary(found[_ROWS], found.get(_COLUMNS, {}), names)
    for age, frame in zip(("old", "new"), frames, strict=True):
        known = {name.casefold() for name in on}
        others = [
            x for x in map(str, frame.columns) if x not in names and x.casefold() not in known
        ]
        if others:
            lines.append(f"Not compared, as only the {age} side has: {', '.join(others)}")
    click.echo("\n".join(map(escape_control_characters, lines)), err=output == "-")
    return _DIFFERENT if any(found[_ROWS].values()) else _EQUAL


def _shared(frames: Sequence[Any], on: Sequence[str]) -> list[Any] | None:
    """Return the columns that both sides have, since the summary names the others.

    Return None if two differ in letter case alone, which ``diff`` then refuses.
    """
    keys = {name.casefold() for name in on}
    old, new = ([x for x in frame.columns if str(x).casefold() not in keys] for frame in frames)
    theirs = {str(label).casefold() for label in new if label not in old}
    if any(str(label).casefold() in theirs for label in old if label not in new):
        return None
    return [label for label in old if label in new]


def _counted(part: Any, names: Sequence[str], tolerance: float) -> Any:
    """Count a partition's changes, and pass it on. So writing and summing up take one pass."""
    from djoin.frame.exec.differences import differ
    from djoin.kernels.columns.arrays import from_pandas

    for change, rows in part["change"].value_counts().items():
        djoin.increment(_ROWS, change, rows)
    changed = part[part["change"] == "changed"]
    for name in names:
        old, new = (from_pandas(changed[f"{name}_{age}"]) for age in ("old", "new"))
        djoin.increment(_COLUMNS, name, int(differ(old, new, tolerance).sum()))
    return part


def _summary(
    rows: Mapping[str, int], columns: Mapping[str, int], names: Sequence[str]
) -> list[str]:
    if not any(rows.values()):
        return ["No row differs."]
    counts = [(change, rows[change]) for change in ("added", "removed", "changed")]
    by_column = [(f"  {name}", columns[name]) for name in names if columns[name]]
    counts += sorted(by_column, key=lambda count: -count[1])
    width, digits = max(len(label) for label, _ in counts), len(f"{max(rows.values()):,}")
    return [f"{label:<{width}}  {count:>{digits},}" for label, count in counts]
