"""The argument checks that several public functions share.

A type checker may never have seen the call, so each check takes a value of any type.
"""

from typing import Any, TypeVar, get_args

from djoin.choices import BroadcastSide, How, HowAlias, Strategy, Validate
from djoin.errors import InputError, PlanError
from djoin.messages import Message, Option, Phrase
from djoin.plan.partitioners import Partitioner, check_count
from djoin.plan.spec import LEFT, NEITHER, RIGHT, JoinSpec, PerSide, Side

Word = TypeVar("Word", bound=str)

_HOW_ALIASES: dict[HowAlias, How] = {"full": "outer", "leftsemi": "semi"}


def one_of(argument: str, value: Word, *choices: object) -> Word:
    """Return ``value`` if it is a word of these ``Literal`` types, or raise ``InputError``."""
    words: list[Word] = [word for literal in choices for word in get_args(literal)]
    if not isinstance(value, str) or value not in words:
        raise InputError(f"{argument} must be one of {', '.join(map(repr, words))}, not {value!r}.")
    return words[words.index(value)]  # A plain str, also for a member of a StrEnum.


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


def for_each_side(argument: str, shared: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Return the left and right values of an argument such as ``on``, ``left_on``, ``right_on``.

    It is given once for both sides, once for each, or not at all, which gives two Nones.
    """
    if left is None and right is None:
        return shared, shared
    if shared is not None or left is None or right is None:
        options = (Option(prefix + argument) for prefix in ("", "left_", "right_"))
        raise InputError(Message(Phrase("Pass {}, or both {} and {}.", *options)))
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
    """Check the arguments that every kind of join has, each alone and then together."""
    strategy = one_of("strategy", strategy, Strategy)
    if by_broadcast := broadcast is not None:
        broadcast = _broadcast_side(broadcast)
        if strategy not in ("auto", "broadcast"):
            cause = Phrase(
                "{} forces a broadcast, which contradicts {}.",
                Option("broadcast"),
                Option("strategy", strategy),
            )
            raise PlanError(Message(cause, "drop one"))
        strategy = "broadcast"
    if name is not None and not (isinstance(name, str) and name):
        raise InputError(f"name must be some text, not {name!r}.")
    how = one_of("how", how, How, HowAlias)
    spec = JoinSpec(
        how=_HOW_ALIASES.get(how, how),
        unique=NEITHER if validate is None else _unique_sides(validate),
        nulls_equal=bool(nulls_equal),
        strategy=strategy,
        partitioner=None if partitioner is None else check_partitioner(partitioner),
        broadcast=broadcast,
        npartitions=None if npartitions is None else check_count(npartitions, "npartitions"),
        name=name,
    )
    _require_consistent(spec, by_broadcast)
    return spec


def _broadcast_side(broadcast: Any) -> Side | None:
    """Return the side that ``broadcast`` names, or None if it leaves that to the planner."""
    if broadcast is True:
        return None
    if not isinstance(broadcast, str) or broadcast not in get_args(BroadcastSide):
        raise InputError(f"broadcast must be one of 'left', 'right', True, not {broadcast!r}.")
    return LEFT if broadcast == "left" else RIGHT


def _unique_sides(validate: Validate) -> PerSide[bool]:
    """Return whether ``validate`` says that the left keys are unique, and the right keys."""
    word = one_of("validate", validate, Validate)
    return PerSide(left=word.startswith(("1", "one")), right=word.endswith(("1", "one")))


def _require_consistent(spec: JoinSpec, by_broadcast: bool) -> None:
    """Raise if arguments that are each valid contradict one another.

    ``by_broadcast`` says that the strategy comes from ``broadcast``, not from ``strategy``.
    """
    if spec.how == "cross":
        _require_no_use_of_key(spec)
    if spec.partitioner and spec.strategy == "broadcast":
        raise PlanError(
            Message(
                Phrase(
                    "A broadcast leaves rows where they are, so it can't follow {}.",
                    Option("partitioner"),
                ),
                "drop it",
                _drop("broadcast")
                if by_broadcast
                else Phrase("use {}", Option("strategy", "shuffle")),
            )
        )
    if spec.partitioner and spec.npartitions not in (None, spec.partitioner.n):
        cause = f"npartitions is {spec.npartitions}, but the partitioner has {spec.partitioner.n}."
        raise PlanError(Message(cause, _drop("npartitions")))


def _require_no_use_of_key(spec: JoinSpec) -> None:
    """Raise if a cross join, which has no key, is asked to do something that needs one."""
    cause = "A cross join has no key to partition or sort by."
    if spec.strategy not in ("auto", "broadcast"):
        remedy = Phrase("use {} or {}", Option("strategy", "auto"), Option("strategy", "broadcast"))
        raise PlanError(Message(cause, remedy))
    if spec.partitioner:
        raise PlanError(Message(cause, _drop("partitioner")))
    if any(spec.unique):
        raise InputError(Message("A cross join has no key to validate.", _drop("validate")))


def _drop(option: str) -> Phrase:
    return Phrase("drop {}", Option(option))
