"""A reduce-side join as MapReduce writes it: tag, group, and sort the user record first."""

from collections.abc import Iterable, Iterator
from typing import Any

import dask
import dask.bag as db
from logs import records

import djoin

dask.config.set(scheduler="threads")
USER, OTHER = 0, 1


def reduce(group: tuple[str, Iterable[Any]]) -> Iterator[tuple[Any, Any]]:
    """Holds one record, however many follow it."""
    values = iter(group[1])
    tag, user = next(values)
    if tag == USER:
        yield from ((user, other) for _, other in values)


def join_to_users(others: Any) -> Any:
    tagged = [records("users.txt").map(lambda r: (USER, r)), others.map(lambda r: (OTHER, r))]
    groups = djoin.group(
        db.concat(tagged),
        on=lambda pair: pair[1]["id"],
        sort_by=lambda pair: (pair[0], pair[1].get("time", "")),
    )
    return groups.map(reduce).flatten()


plans = db.from_sequence([{"id": "101", "plan": "free"}, {"id": "124", "plan": "paid"}])
one_to_one = sorted((user["email"], plan["plan"]) for user, plan in join_to_users(plans))
one_to_many = [(user["id"], event["action"]) for user, event in join_to_users(records("*.log"))]
print(one_to_one, one_to_many, sep="\n")
