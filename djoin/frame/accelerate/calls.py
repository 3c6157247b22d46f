"""The step from a call of Dask's to a lazy frame: djoin's if it can match it, and else Dask's."""

from typing import Any
from weakref import WeakValueDictionary

import pandas as pd

from djoin.compat.expr import Expr, expr_of, frame_of, identity_of, inputs_of, meta_of
from djoin.compat.operations.merges import joined_list
from djoin.compat.takeover import left_to_dask
from djoin.errors import DamagedFileError, DJoinError, PlanError
from djoin.frame.accelerate import merges, reads
from djoin.frame.bridge.relations import LeftToDask
from djoin.messages import Message, Phrase, Python
from djoin.runtime.resources import current_resources

_MERGES = {"merge": merges.merge, "join": merges.join_all, "merge_asof": merges.merge_asof}
# Dask pairs the rows of two equal merges by position, so those must be one expression here too.
_made: WeakValueDictionary[tuple[str, str], Expr] = WeakValueDictionary()


def accelerated(name: str, call: Expr, strict: bool) -> Any:
    """Return the lazy frame for the expression that Dask's function of this name has built."""
    inputs = joined_list(call)[0] if name == "join" else inputs_of(call)
    if any(type(meta_of(frame)) not in (pd.DataFrame, pd.Series) for frame in inputs):
        return frame_of(call)  # Another library's, such as cuDF or GeoPandas.
    try:
        return _merged(name, call) if name in _MERGES else reads.read_parquet(call)
    except (DamagedFileError, PlanError):
        raise  # Dask's reader might lose rows, and a list's merges have refused already.
    except LeftToDask as found:
        reason = str(found)
    except DJoinError as error:
        reason = f"djoin would refuse it: {str(error).partition('. ')[0].removesuffix('.')}"
    frame = left_to_dask(call, name, reason)
    if strict:
        remedy = Phrase("leave out {}, and Dask will run it", Python("strict=True"))
        raise PlanError(Message(f"djoin can't take over this {name}, since {reason}.", remedy))
    return frame


def _merged(name: str, call: Expr) -> Any:
    key = identity_of(call), repr(current_resources())
    if (expr := _made.get(key)) is None:
        expr = _made[key] = expr_of(_MERGES[name](call))
    return frame_of(expr)
