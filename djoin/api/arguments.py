"""The argument checks that several public functions share.

A type checker may never have seen the call, so each check takes a value of any type.
"""

import inspect
from collections import ChainMap
from typing import Any, TypeVar, get_args

from djoin.choices import BroadcastSide, How, HowAlias, Ignore, Strategy, Validate
from djoin.errors import InputError, PlanError
from djoin.frame.condition.binding import Condition
from djoin.kernels.columns.values import plain
from djoin.messages import Message, Option, Phrase
from djoin.plan.partitioners import Partitioner, check_count
from djoin.plan.spec import LEFT, NEITHER, RIGHT, Equi, JoinSpec, NestedLoop, PerSide, Side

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


def check_indicator(indicator: Any, how: str) -> str | None:
    """Return the label of the indicator column, if there is to be one."""
    if not isinstance(indicator, bool | str):
        raise InputError(f"indicator must be True, False or a column name, not {indicator!r}.")
    if indicator and how in ("semi", "anti"):
        cause = Phrase("{} gives only left rows, so it has no indicator.", Option("how", how))
        raise InputError(Message(cause, _drop("indicator")))
    return "_merge" if indicator is True else indicator or None


def check_condition(condition: Any) -> Condition | None:
    """Return the condition with its caller's variables. A public function must call this itself."""
    if condition is None or callable(condition):
        return None if condition is None else Condition(condition)
    if not isinstance(condition, str):
        raise InputError(f"condition must be text or a function, not a {type(condition).__name__}.")
    caller: Any = inspect.currentframe()
    caller = caller.f_back.f_back
    is_command = caller is None or caller.f_globals.get("__name__", "").startswith("djoin.cli")
    return Condition(condition, {} if is_command else ChainMap(caller.f_locals, caller.f_globals))


def check_ignore(ignore: Any) -> tuple[Ignore, ...]:
    words = ignore if isinstance(ignore, list | tuple | set | frozenset) else [ignore]
    given = {one_of("ignore", word, Ignore) for word in words if ignore is not None}
    return tuple(word for word in get_args(Ignore) if word in given)


def _check_max_unmatched(given: Any) -> int | float | None:
    most = None if given is None else plain(given)
    if (
        most is None
        or (type(most) is int and most >= 0)
        or (type(most) is float and 0 <= most <= 1)
    ):
        return most
    cause = "{} must be a number of rows, or their share from 0.0 to 1.0, not {}."
    raise InputError(Message(Phrase(cause, Option("max_unmatched"), repr(given))))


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
    *,
    max_unmatched: Any = None,
    ignore: Any = (),
    has_condition: bool = False,
    has_key: bool = True,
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
    if how == "cross" and has_key:
        remedies = "drop the key", Phrase("choose another {}", Option("how"))
        raise InputError(Message("A cross join takes no key.", *remedies))
    spec = JoinSpec(
        how="inner" if how == "cross" and has_condition else _HOW_ALIASES.get(how, how),
        unique=NEITHER if validate is None else _unique_sides(validate),
        nulls_equal=bool(nulls_equal),
        strategy=strategy,
        partitioner=None if partitioner is None else check_partitioner(partitioner),
        broadcast=broadcast,
        npartitions=None if npartitions is None else check_count(npartitions, "npartitions"),
        name=name,
        has_condition=has_condition,
        match=NestedLoop() if how == "cross" or (has_condition and not has_key) else Equi(),
        ignore=check_ignore(ignore),
        max_unmatched=_check_max_unmatched(max_unmatched),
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
    if isinstance(spec.match, NestedLoop):
        _require_no_use_of_key(spec)
    if spec.ignore and (spec.partitioner or spec.strategy in ("aligned", "merge")):
        raise _no_layout_holds(spec)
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


def _no_layout_holds(spec: JoinSpec) -> PlanError:
    given = Option("partitioner") if spec.partitioner else Option("strategy", spec.strategy)
    cause = "{} goes by keys as they are, but under {} keys that differ can match."
    remedy = "drop it and use {}" if spec.partitioner else "use {}"
    return PlanError(
        Message(
            Phrase(cause, given, Option("ignore")), Phrase(remedy, Option("strategy", "shuffle"))
        )
    )


def _require_no_use_of_key(spec: JoinSpec) -> None:
    """Raise if a join with no key is asked to do something that needs one."""
    join = "A join by its condition alone" if spec.has_condition else "A cross join"
    cause = f"{join} has no key to partition or sort by."
    if spec.strategy not in ("auto", "broadcast"):
        remedy = Phrase("use {} or {}", Option("strategy", "auto"), Option("strategy", "broadcast"))
        raise PlanError(Message(cause, remedy))
    if spec.partitioner:
        raise PlanError(Message(cause, _drop("partitioner")))
    if any(spec.unique):
        raise InputError(Message(f"{join} has no key to validate.", _drop("validate")))
    if spec.ignore:
        raise InputError(Message(f"{join} has no key to compare.", _drop("ignore")))


def _drop(option: str) -> Phrase:
    return Phrase("drop {}", Option(option))
