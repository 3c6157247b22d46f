"""The arguments of Dask's merges, after Dask has checked them and filled in their defaults."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr._merge import Merge

require_attributes(Merge, "_is_single_partition_broadcast", "is_broadcast_join", "broadcast_side")


class MergeArguments(NamedTuple):
    """What ``merge`` and ``merge_asof`` share. The first three have the left and the right."""

    frames: Sequence[Expr]
    own_keys: Sequence[Any]  # None where a side's key is its index.
    by_index: Sequence[bool]
    suffixes: Any


class Hints(NamedTuple):
    """How Dask would run a merge, as far as the caller's hints or a lone partition decide that.

    ``lone`` is the position of a side that has one partition and is joined to each of the other's.
    ``broadcast`` is that of a side which the caller asked to have broadcast.
    """

    lone: int | None
    broadcast: int | None
    shuffles: bool
    npartitions: int | None
    shuffle_method: Any


def merge_arguments(merge: Expr) -> MergeArguments:
    return MergeArguments(
        (merge.left, merge.right),
        (merge.left_on, merge.right_on),
        (bool(merge.left_index), bool(merge.right_index)),
        merge.suffixes,
    )


def options_of(merge: Expr, *names: str) -> list[Any]:
    """Return the values of some other arguments of a merge, such as ``how``."""
    return [merge.operand(name) for name in names]


def hints_of(merge: Expr) -> Hints:
    method = merge.shuffle_method
    if merge._is_single_partition_broadcast:
        is_right = merge.right.npartitions == 1 and merge.how != "right"
        return Hints(int(is_right), None, False, None, method)
    if merge.merge_indexed_left and merge.merge_indexed_right:
        return Hints(None, None, False, None, method)
    is_asked = merge.broadcast not in (None, False) and merge.is_broadcast_join
    side = int(merge.broadcast_side == "right") if is_asked else None
    return Hints(None, side, merge.broadcast is False, merge.operand("_npartitions"), method)


def divisions_by_dask(merge: Expr) -> tuple[Any, ...] | None:
    """Return the divisions that Dask would give a merge's result, if it knows them."""
    may_know = merge.left.known_divisions or merge.right.known_divisions
    return tuple(merge.divisions) if may_know and merge.known_divisions else None


def joined_list(join: Expr) -> tuple[Sequence[Expr], str]:
    """Return all frames of a ``DataFrame.join`` with a list, and its ``how``."""
    return join.operand("frames"), join.operand("how")
