"""The tree of one compute: the outlines of djoin's graphs, and Dask's steps between them.

Dask's steps are known by their task groups. Those that follow one another stand at one depth, with
a line for each name. Every second of a finished task is in exactly one line.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from djoin.observe.compute import Compute, GraphTotals, TaskGroup
from djoin.observe.outline import OutlineStep, unread_name
from djoin.observe.summary import PlanSummary, StepSummary
from djoin.plan.describe import counted
from djoin.plan.spec import SIDES

_Node = TaskGroup | GraphTotals


@dataclass(frozen=True)
class JoinFacts:
    """The name and the counters of each of a run's joins, by its id."""

    names: Mapping[str, str]
    counters: Mapping[str, Mapping[str, int]]


def plan_of(
    compute: Compute, joins: JoinFacts, failed: TaskGroup | str | None = None
) -> PlanSummary:
    """Return a compute's tree. ``failed`` is the group or the id of the join that raised."""
    outlines = (x.outline for x in compute.graphs.values() if x.outline)
    ways = [x.is_as_written for x in outlines if any(step.join for step in x.steps)]
    return PlanSummary(_Tree(compute, joins, failed).lines(), all(ways) if ways else None)


class _Tree:
    def __init__(self, compute: Compute, joins: JoinFacts, failed: TaskGroup | str | None) -> None:
        self._compute, self._joins, self._failed = compute, joins, failed
        self._shown: set[_Node] = set()
        self._inputs: dict[_Node, dict[_Node, None]] = {x: {} for x in compute.graphs.values()}
        self._workers: dict[tuple[GraphTotals, str], list[TaskGroup]] = {}
        for group in compute.groups.values():
            inputs = self._inputs.setdefault(node := _node_of(group), {})
            found = [graph for graph, _ in group.steps]  # Dask may have fused a graph's tasks.
            below = (*found, *filter(None, map(self._node_named, group.inputs)))
            inputs.update((x, None) for x in below if x is not node)
            for step in group.steps:
                self._workers.setdefault(step, []).append(group)
        for graph in compute.graphs.values():  # No task depends on a source that was fused into it.
            sources = (step.source for step in graph.outline.steps) if graph.outline else ()
            self._inputs[graph] |= dict.fromkeys(filter(None, map(self._node_named, sources)))

    def _node_named(self, group: str) -> _Node | None:
        found = self._compute.groups.get(group)
        return found and _node_of(found)

    def lines(self) -> list[StepSummary]:
        read = {x for inputs in self._inputs.values() for x in inputs}
        roots = [node for node in self._inputs if node not in read]
        return [*self._lines(roots, 0), *self._lines(self._inputs, 0)]  # The rest are in a cycle.

    def _lines(self, nodes: Iterable[_Node], depth: int) -> Iterator[StepSummary]:
        """Give the lines of Dask's steps from these nodes down, and then of the graphs below."""
        by_name: dict[str, list[TaskGroup]] = {}
        graphs, queue = [], list(nodes)
        for node in queue:
            if node in self._shown:
                continue
            self._shown.add(node)
            if isinstance(node, GraphTotals):
                graphs.append(node)
            else:
                by_name.setdefault(node.name, []).append(node)
                queue += self._inputs[node]
        for name, groups in by_name.items():
            line = StepSummary(name, depth, is_dasks=not groups[0].graph)
            yield self._with_tasks(line, groups, groups)
        for graph in graphs:
            yield from self._graph_lines(graph, depth + bool(by_name))

    def _graph_lines(self, graph: GraphTotals, depth: int) -> Iterator[StepSummary]:
        steps = graph.outline.steps if graph.outline else ()
        rows, timed = _rows_of(steps, graph), set[str]()
        for i, step in enumerate(steps):
            groups = self._workers.get((graph, step.name), [])
            line = StepSummary(step.title, depth + step.depth, estimate=step.estimate, rows=rows[i])
            line.notes = [*self._notes(step, graph, rows[i : i + 2]), *step.notes]
            if step.kind == "join":
                line.join, line.has_failed = self._joins.names[step.name], step.name == self._failed
            if step.name not in timed:
                timed.add(step.name)
                line.seconds = graph.seconds.get(step.name, 0.0)
                own = [x for x in groups if x.own_step == (graph, step.name)]
                self._with_tasks(line, groups, own)
            yield line
            if source := self._node_named(step.source):
                yield from self._lines([source], line.depth + 1)
        yield from self._lines(self._inputs[graph], depth + 1)

    def _with_tasks(
        self, line: StepSummary, groups: Sequence[TaskGroup], own: Sequence[TaskGroup]
    ) -> StepSummary:
        """Add the groups that work on a step. It gets the unreported time of its ``own``."""
        line.done, line.planned = sum(x.done for x in groups), sum(x.planned for x in groups)
        line.tasks = list(dict.fromkeys(sorted(x.name for x in groups)))
        line.seconds += sum(x.rest for x in own)
        line.has_failed |= self._failed in own
        return line

    def _notes(
        self, step: OutlineStep, graph: GraphTotals, rows: Sequence[int | None]
    ) -> Iterator[str]:
        """Say where rows went. ``rows`` are the step's own, and those of the line below it."""
        if step.kind == "join":
            yield from _unmatched_notes(self._joins.counters.get(step.name, {}))
        elif step.kind == "filter" and rows[0] is not None and rows[1] is not None:
            yield f"Drops {counted(max(0, rows[1] - rows[0]), 'row')}."
        elif step.kind == "early filter" and step.join:
            dropped, name = counted(graph.rows[step.name], "row"), self._joins.names[step.join.id]
            yield f"Drops {dropped} early. They count as unmatched in {name}."
            if parts := graph.rows[unread_name(step.name)]:
                yield f"Leaves {parts:,} files or row groups unread. Their rows aren't counted."


def _node_of(group: TaskGroup) -> _Node:
    return group.own_step[0] if group.own_step else group


def _rows_of(steps: Sequence[OutlineStep], graph: GraphTotals) -> list[int | None]:
    """Return the rows that each step has given so far."""
    found: list[int | None] = []
    for step in reversed(steps):
        if step.kind == "early filter":
            found.append(found[-1] and found[-1] - graph.rows[step.name])
        else:
            found.append(graph.rows.get(step.name, graph.rows.get(step.counter)))
    return found[::-1]


def _unmatched_notes(counters: Mapping[str, int]) -> Iterator[str]:
    sides = [(side, n) for side in SIDES if (n := counters.get(f"{side}_unmatched"))]
    if sides:
        text = " and ".join(counted(count, f"{side} row") for side, count in sides)
        early = counters.get("filtered_rows")
        yield f"No partner: {text}." + (f" Dropped early: {early:,}." if early else "")
