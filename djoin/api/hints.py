"""The type hints that the public functions share. The closed choices are in ``djoin.choices``."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from dask.bag import Bag

from djoin.storage.paths.files import Path


class Tabular(Protocol):
    """A Dask or pandas DataFrame or Series, or an Arrow table. A bag has no ``shape``.

    The classes can't be named here. pandas and Arrow ship no types, so mypy would read their
    names as ``Any``, and take a bag for a frame too.
    """

    @property
    def shape(self) -> object: ...


class ArrowStream(Protocol):
    """Anything that gives its rows to Arrow, such as a Polars frame or a DuckDB result."""

    def __arrow_c_stream__(self, requested_schema: Any = None, /) -> Any: ...


class DeltaTable(Protocol):
    """A table of deltalake's, which is an extra and so can't be imported here."""

    @property
    def table_uri(self) -> str: ...


class PyIcebergTable(Protocol):
    """A table of pyiceberg's, which is an extra and so can't be imported here."""

    @property
    def metadata_location(self) -> str: ...


FrameLike: TypeAlias = Tabular | ArrowStream | DeltaTable | PyIcebergTable | Path | Sequence[Path]
"""Whatever stands for a frame: a table, or a path or list of paths to read one from."""

FrameKey: TypeAlias = Hashable | Sequence[Hashable]
"""The label of a column or index level, or a list of those."""

ConditionLike: TypeAlias = str | Callable[[Any], Any]
"""Text in the syntax of ``DataFrame.query``, or a function from a pandas frame to booleans."""

BagKey: TypeAlias = Callable[[Any], Any] | Hashable | Sequence[Hashable]
"""A function of the record, an item of it such as ``"id"`` or ``0``, or a list of items."""

Compare: TypeAlias = Callable[[Any, Any], int]
"""A function of two keys that is negative, zero or positive, as for ``functools.cmp_to_key``."""

# Overloads declare their inputs with these variables, not with the plain types. Without
# pandas-stubs a pandas frame is Any, which fits every overload, and mypy then gives up and returns
# Any unless the parameters come out as one type in all of them. Variables do, so it takes the first
# overload, which is the frames'. The price is that a bag of type Any, such as the result of Dask's
# untyped from_sequence, passes for a frame too, until its variable is annotated as a Bag.
FrameT = TypeVar("FrameT", bound=FrameLike)
OtherFrameT = TypeVar("OtherFrameT", bound=FrameLike)
BagT = TypeVar("BagT", bound=Bag)
RecordsT = TypeVar("RecordsT", bound=Iterable[Any] | FrameLike)
