"""The errors that djoin raises. Each is also the built-in or pandas error a user would catch."""

from pandas.errors import MergeError


class DJoinError(Exception):
    """The base of every djoin error. An error holds only its message.

    >>> import djoin
    >>> try:
    ...     djoin.HashPartitioner(0)
    ... except djoin.DJoinError as error:
    ...     print(error)
    HashPartitioner's n must be a positive integer, not 0.
    """


class PlanError(DJoinError, ValueError):
    """The requested strategy can't run on these inputs.

    >>> import djoin, pandas as pd
    >>> twice = pd.DataFrame({"k": [2, 2, 1]})
    >>> djoin.join(twice, twice, strategy="aligned")
    Traceback (most recent call last):
    djoin.errors.PlanError: strategy='aligned' can't run: ...
    """


class KeyTypeError(DJoinError, TypeError, ValueError):
    """Keys can't be compared, ordered or placed. pandas raises ValueError for the same clash.

    >>> import djoin, pandas as pd
    >>> djoin.join(pd.DataFrame({"k": [1]}), pd.DataFrame({"k": ["1"]}))
    Traceback (most recent call last):
    djoin.errors.KeyTypeError: Can't compare ...
    """


class LayoutError(DJoinError, ValueError):
    """A row is in the wrong partition or out of order.

    >>> import djoin, pandas as pd
    >>> twice = pd.DataFrame({"k": [2, 2, 1]})
    >>> djoin.join(twice, twice, strategy="merge")
    Traceback (most recent call last):
    djoin.errors.LayoutError: The ... side isn't sorted by the key: ...
    """


class ValidationError(DJoinError, MergeError):  # type: ignore[misc]
    """A key repeats on a side that ``validate`` says is unique.

    >>> import djoin, pandas as pd
    >>> twice = pd.DataFrame({"k": [2, 2, 1]})
    >>> djoin.join(twice, twice, validate="m:1").compute()
    Traceback (most recent call last):
    djoin.errors.ValidationError: ... these repeat: 2. ...
    """


class InputError(DJoinError, ValueError):
    """An argument, a file or a value is unusable.

    >>> import djoin, pandas as pd
    >>> twice = pd.DataFrame({"k": [2, 2, 1]})
    >>> djoin.join(twice, twice, how="sideways")
    Traceback (most recent call last):
    djoin.errors.InputError: how must be one of ...
    """


# The built-in comes first where it allocates the instance, or it can't be unpickled from a worker.
class LimitError(MemoryError, DJoinError):
    """The work would not fit within a configured limit.

    >>> import djoin, pandas as pd
    >>> ones = pd.DataFrame({"k": [1] * 1_000_000})
    >>> djoin.join(ones, ones).compute()
    Traceback (most recent call last):
    djoin.errors.LimitError: One task of the join would make 1,000,000,000,000 rows, ...
    """


class MissingFileError(FileNotFoundError, InputError):
    """An InputError that is also what ``open`` raises."""


class MissingColumnError(InputError, KeyError):
    """An InputError that is also what pandas raises for an unknown label."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return str(self.args[0])
