"""The joiner of a window join, whose result is the left rows with their totals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.output import OutputColumn
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.window.matcher import WindowMatcher, WindowMatches
from djoin.frame.window.totals import WindowState, states_for, total
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches
from djoin.plan.spec import LEFT, RIGHT, Side
from djoin.runtime.memory import make_room


@dataclass(frozen=True)
class WindowJoiner(TemporalJoiner):
    """A ``TemporalJoiner`` that totals each left row's matches, and lists none of them."""

    matcher: WindowMatcher

    def with_needed_states(self) -> "WindowJoiner":
        """Return the joiner whose matcher keeps just what the result's columns need."""
        totals = (x for x in self.output.outputs if x.total)
        states = dict.fromkeys(x for own in totals for x in _states_of(own, self.schemas[RIGHT]))
        return replace(self, matcher=replace(self.matcher, states=list(states)))

    def probed_rows(
        self,
        batches: Sequence[Batch],
        build: Side,
        matches: Matches,
        witnesses: Batch | None = None,
    ) -> Batch:
        assert isinstance(matches, WindowMatches)
        left, index, windows = batches[LEFT], matches.index, matches.windows

        @cache
        def reduced(state: WindowState, window: int) -> Array:
            return index.reducers[state](*windows[window])

        def values(output: OutputColumn) -> Column:
            if output.total is None:
                return left.columns[self.schemas[LEFT].fields.index(output.sources[LEFT])]
            (function, window), states = output.total, _states_of(output, self.schemas[RIGHT])
            # Each column gets memory of its own by this, which pandas may write to.
            found = [reduced(state, window)[matches.places] for state in states]
            return total(function, found, index.columns[states[0]], output.dtype)

        make_room(16 * len(left) * sum(x.total is not None for x in self.output.outputs))
        return Batch(list(map(values, self.output.outputs)), len(left))


def _states_of(output: OutputColumn, right: BatchSchema) -> list[WindowState]:
    assert output.total is not None
    source = right.fields.index(output.sources[RIGHT]) if output.sources else None
    return states_for(output.total.function, source)
