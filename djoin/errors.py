"""The errors that djoin raises.

Each also inherits from the built-in or pandas error that code written for pandas would catch. An
error's only argument is its text, which is a ``djoin.messages.Message`` where it gives advice.
"""

from pandas.errors import MergeError


class DJoinError(Exception):
    """The base class of every error that djoin raises. An error holds only its message.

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
    """Keys have types that can't be compared, sorted or hashed.

    It is a ValueError too, because pandas raises that when it can't compare two key columns.

    >>> import djoin, pandas as pd
    >>> djoin.join(pd.DataFrame({"k": [1]}), pd.DataFrame({"k": ["1"]}))
    Traceback (most recent call last):
    djoin.errors.KeyTypeError: Can't compare ...
    """


class LayoutError(DJoinError, ValueError):
    """An input isn't partitioned or sorted as claimed: a row is misplaced or out of order.

    >>> import djoin, pandas as pd
    >>> twice = pd.DataFrame({"k": [2, 2, 1]})
    >>> djoin.join(twice, twice, strategy="merge")
    Traceback (most recent call last):
    djoin.errors.LayoutError: The ... side isn't sorted by the key: ...
    """


class ValidationError(DJoinError, MergeError):  # type: ignore[misc]
    """A key repeats on a side that ``validate`` says is unique, or an upsert is ambiguous.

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


# MemoryError and FileNotFoundError allocate their own instances. Such a base must come first, or
# an error that a worker sends back can't be unpickled.
class LimitError(MemoryError, DJoinError):
    """The work would need more memory than a limit allows.

    >>> import djoin, pandas as pd
    >>> ones = pd.DataFrame({"k": [1] * 1_000_000})
    >>> djoin.join(ones, ones).compute()
    Traceback (most recent call last):
    djoin.errors.LimitError: One task of the join would make 1,000,000,000,000 rows, ...
    """


class MissingFileError(FileNotFoundError, InputError):
    """A path has no file to read. It is a FileNotFoundError too, as ``open`` would raise."""


class DamagedFileError(InputError):
    """A file contradicts itself, so that no other reader could be trusted with it either."""


class ConflictError(InputError):
    """Another write changed a table in a way that this one can't follow, so it wasn't committed."""


class MissingColumnError(InputError, KeyError):
    """A frame has no column with some label. It is a KeyError too, as pandas would raise."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return str(self.args[0])
