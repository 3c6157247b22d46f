"""The errors that djoin raises. Each is also the built-in or pandas error a user would catch."""

from pandas.errors import MergeError


class DJoinError(Exception):
    """The base of every djoin error."""


class PlanError(DJoinError, ValueError):
    """The requested strategy can't run on these inputs."""


class KeyTypeError(DJoinError, TypeError, ValueError):
    """Keys can't be compared, ordered or placed. pandas raises ValueError for the same clash."""


class LayoutError(DJoinError, ValueError):
    """A row is in the wrong partition or out of order."""


class ValidationError(DJoinError, MergeError):  # type: ignore[misc]
    """A key repeats on a side that ``validate`` says is unique."""


class InputError(DJoinError, ValueError):
    """An argument, a file or a value is unusable."""


# The built-in comes first where it allocates the instance, or it can't be unpickled from a worker.
class LimitError(MemoryError, DJoinError):
    """The work would not fit within a configured limit."""


class MissingFileError(FileNotFoundError, InputError):
    """An InputError that is also what ``open`` raises."""


class MissingColumnError(InputError, KeyError):
    """An InputError that is also what pandas raises for an unknown label."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return str(self.args[0])
