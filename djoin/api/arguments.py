"""Check a join's arguments once, into a spec."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from djoin.choices import How, Strategy
from djoin.errors import InputError, PlanError
from djoin.plan.partitioners import Partitioner, check_count
from djoin.plan.spec import LEFT, RIGHT, JoinSpec

T = TypeVar("T")

_HOWS: dict[str, How] = {how: how for how in get_args(How)} | {"full": "outer", "leftsemi": "semi"}
_STRATEGIES: dict[str, Strategy] = {strategy: strategy for strategy in get_args(Strategy)}
_UNIQUE = {
    "1:1": (True, True),
    "1:m": (True, False),
    "m:1": (False, True),
    "m:m": (False, False),
    "one_to_one": (True, True),
    "one_to_many": (True, False),
    "many_to_one": (False, True),
    "many_to_many": (False, False),
}


def one_of(
    argument: str, value: Any, choices: Mapping[str, T], error: type[Exception] = InputError
) -> T:
    if not isinstance(value, str) or value not in choices:
        raise error(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choices[value]


def check_partitioner(partitioner: Any) -> Partitioner:
    if not isinstance(partitioner, Partitioner):
        raise InputError(
            "partitioner must be a HashPartitioner, RangePartitioner or CustomPartitioner, "
            f"not {partitioner!r}."
        )
    return partitioner


def check_suffixes(suffixes: Any) -> tuple[str | None, ...]:
    is_pair = isinstance(suffixes, list | tuple) and len(suffixes) == 2
    if not is_pair or not all(isinstance(suffix, str | None) for suffix in suffixes):
        raise InputError(f"suffixes must be a pair such as ('_x', '_y'), not {suffixes!r}.")
    return tuple(suffixes)


def per_side(argument: str, shared: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """An argument that is given once for both sides, once for each, or not at all."""
    if left is None and right is None:
        return shared, shared
    if shared is not None or left is None or right is None:
        raise InputError(f"Pass {argument}=, or both left_{argument}= and right_{argument}=.")
    return left, right


def join_spec(
    how: Any,
    validate: Any,
    nulls_equal: bool,
    strategy: Any,
    partitioner: Any,
    broadcast: Any,
    npartitions: Any,
    name: Any,
) -> JoinSpec:
    strategy = one_of("strategy", strategy, _STRATEGIES)
    if broadcast is not None:
        broadcast = one_of("broadcast", broadcast, {"left": LEFT, "right": RIGHT})
        if strategy not in ("auto", "broadcast"):
            raise PlanError(
                f"broadcast= forces a broadcast, but strategy is {strategy!r}. Drop one."
            )
        strategy = "broadcast"
    if name is not None and not (isinstance(name, str) and name):
        raise InputError(f"name must be some text, not {name!r}.")
    spec = JoinSpec(
        how=one_of("how", how, _HOWS),
        unique=(False, False) if validate is None else one_of("validate", validate, _UNIQUE),
        nulls_equal=bool(nulls_equal),
        strategy=strategy,
        partitioner=None if partitioner is None else check_partitioner(partitioner),
        broadcast=broadcast,
        npartitions=None if npartitions is None else check_count(npartitions, "npartitions"),
        name=name,
    )
    _require_consistent(spec)
    return spec


def _require_consistent(spec: JoinSpec) -> None:
    if spec.how == "cross":
        if spec.strategy not in ("auto", "broadcast") or spec.partitioner:
            raise PlanError(
                "A cross join has no key to partition or sort by. "
                "Use strategy='auto' or 'broadcast', with no partitioner=."
            )
        if any(spec.unique):
            raise InputError("A cross join has no key to validate. Drop validate=.")
    if spec.partitioner and spec.strategy == "broadcast":
        raise PlanError(
            "A broadcast leaves rows where they are, so it can't follow partitioner=. "
            "Drop it, or use strategy='shuffle'."
        )
    if spec.partitioner and spec.npartitions not in (None, spec.partitioner.n):
        raise PlanError(
            f"npartitions is {spec.npartitions}, but the partitioner has {spec.partitioner.n}. "
            "Drop npartitions=."
        )
