"""The steps that are left to Dask, with the reason for each."""

from collections.abc import Iterable

from djoin.compat import operations, optimizer, takeover
from djoin.compat.expr import Expr, identity_of
from djoin.compat.fixes.scope import is_ours
from djoin.compat.row_operations import is_row_wise
from djoin.frame.bridge.finder import Finder
from djoin.frame.bridge.recognition import open_inputs

Fallback = tuple[str, str]  # A step's name, and why it is left to Dask.

_NO_SUCH_STEP = "djoin plans no such step"
_USERS_FUNCTION = "it runs a function that djoin can't see into"
_SHARED = "another step of Dask's reads the same rows"
_REASONS = {
    "merge": "it is Dask's own, and not djoin.join",
    **dict.fromkeys(("map_partitions", "map_overlap", "apply"), _USERS_FUNCTION),
}


def fallbacks_above(tops: Iterable[Expr], finder: Finder) -> list[Fallback]:
    """Return Dask's steps from some expressions down to the pipelines that they read."""
    recognized = finder.recognized

    def inputs(expr: Expr) -> list[Expr]:
        return [] if finder.pipeline_ending_in(expr) else open_inputs(expr)

    found = []
    steps = {identity_of(x): x for top in tops for x in optimizer.inputs_first(top, inputs)}
    for name, expr in steps.items():
        if noted := takeover.noted_fallback(expr):
            found.append(noted)
            continue
        is_planned = is_ours(expr) or finder.pipeline_ending_in(expr)
        if is_planned or not recognized.is_ours(expr) or _moves_no_rows(expr):
            continue
        step = operations.method_name(expr)
        if name in recognized.relations and operations.index_made_columns(expr) is not None:
            continue  # It only names rows, which it does as well in Dask.
        if name in recognized.relations:
            reason = _SHARED
        elif operations.aligns_by_index(expr):
            reason = "it aligns other rows by their index"
        else:
            reason = recognized.reasons.get(name, _REASONS.get(step, _NO_SUCH_STEP))
        is_part_of_another = expr.ndim == 1 and is_row_wise(expr) and name not in recognized.reasons
        if not (is_part_of_another or (name in recognized.views and reason != _SHARED)):
            found.append((step, reason))
    return found[::-1]


def _moves_no_rows(expr: Expr) -> bool:
    """Whether a step only names or picks columns or partitions, or works on finished totals."""
    if not optimizer.is_step_on_frames(expr) or not any(x.ndim for x in open_inputs(expr)):
        return True
    only_labels = operations.only_picks_columns(expr) or operations.relabels_by_position(expr)
    return only_labels or optimizer.is_index(expr) or optimizer.picks_partitions(expr)
