"""The base of the classes that match rows inside a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from djoin.observe.metrics import JoinTag
from djoin.plan.resources import Resources
from djoin.plan.spec import JoinSpec, Side
from djoin.runtime.build_side import BuildSide

# Some rows of one side, in a form that a task can return: a frame's batch, or a bag's buffer.
PartT = TypeVar("PartT")


@dataclass(frozen=True)
class Joiner(ABC, Generic[PartT]):
    """The base of the object that matches a join's rows, inside each of its tasks.

    Every task of the join gets the same joiner. A strategy only brings rows together, and the
    joiner matches them. Frames and bags each have a subclass.
    """

    tag: JoinTag
    spec: JoinSpec
    resources: Resources

    @abstractmethod
    def weight(self, part: PartT) -> int:
        """Return the most memory that these rows will take as part of a build side."""

    @abstractmethod
    def build(self, side: Side, parts: Sequence[PartT]) -> BuildSide[Any]:
        """Make a build side of these rows. If ``validate`` says so, check that they are unique."""

    @abstractmethod
    def check_unique(self, side: Side, parts: Sequence[PartT]) -> None:
        """Raise if a key repeats among these rows and ``validate`` forbids that."""
