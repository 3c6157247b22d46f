"""The files that a frame's column comes from, which say whether it may be times or numbers."""

from typing import Literal, TypeAlias

from djoin.compat import operations
from djoin.compat.expr import Expr, input_of
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.plan.spec import Field
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.text.source import TextSource

Untyped: TypeAlias = TextSource | FilesInFolders  # The sources whose columns may have no type.

# A text file that left the type open, one whose ``dtype=`` gives it, or anything else.
TextOrigin: TypeAlias = Literal["inferred", "declared", "other"]


def origin_of(frame: Expr, field: Field) -> tuple[Untyped, Field] | None:
    """Return the files that a column's values come from unchanged, and its label there."""
    while not isinstance(frame, ScanExpr):
        if (found := _one_step_down(frame, field)) is None:
            return None
        frame, field = found
    return (frame.source, field) if isinstance(frame.source, Untyped) else None


def text_origin(frame: Expr, field: Field) -> tuple[Field, TextOrigin]:
    """Return a column's name in the text file that it comes from unchanged, and its origin."""
    source, name = origin_of(frame, field) or (None, field)
    if not isinstance(source, TextSource):
        return field, "other"
    return name, "inferred" if source.is_inferred(name) else "declared"


def _one_step_down(frame: Expr, field: Field) -> tuple[Expr, Field] | None:
    if isinstance(frame, JoinExpr):
        outputs = (x for x in frame.call.schema.columns if x.label == field)
        return next(((frame.frames[s], x) for out in outputs for s, x in out.sources.items()), None)
    if operations.adds_nothing(frame):
        return input_of(frame), field
    before = {new: old for old, new in (operations.untouched_columns(frame) or {}).items()}
    return (input_of(frame), before[field]) if field in before else None
