"""A physical plan in words: as the tree that ``explain`` prints, and as a run's pages show it."""

from collections.abc import Iterator

from djoin.frame.exec.measured import steps_in
from djoin.frame.operators.base import Operator, walk
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.joins.base import JoinExec
from djoin.frame.operators.read import ReadExec
from djoin.graph import group_of
from djoin.observe.outline import Outline, OutlineStep, counter_name
from djoin.plan.explain import Plan
from djoin.plan.spec import SIDES


def plans_of(root: Operator) -> list[Plan]:
    return [operator.tag.plan for operator in walk(root) if isinstance(operator, JoinExec)]


def tree_lines(root: Operator, always: bool) -> list[str]:
    """Return the lines of the tree, or none if one join's own plan already says it all."""
    joins = sum(isinstance(operator, JoinExec) for operator in walk(root))
    if not always and joins < 2 and not any(operator.describe().notable for operator in walk(root)):
        return []
    return [line for block in _blocks(root, set()) for line in block]


def _blocks(operator: Operator, shown: set[Operator]) -> list[list[str]]:
    """Return the lines of an operator and all below it or, if it has none, those of each input."""
    if operator in shown:
        return []
    shown.add(operator)
    text, notes, *_ = operator.describe()
    below = [block for x in operator.inputs for block in _blocks(x, shown)]
    if not text:
        return below
    lines = [text, *(f"  {note}" for note in notes)]
    for block in below:
        first, rest = ("└ ", "  ") if block is below[-1] else ("├ ", "│ ")
        lines += [first + block[0], *(rest + line for line in block[1:])]
    return [lines]


def outline_of(tasks: TaskBuilder) -> Outline:
    """Return the outline of a plan whose tasks are all in its graph."""
    graph, mode, steps = tasks.graph, tasks.mode, _steps_of(tasks) if tasks.reports else []
    lowest_first = [step.name for step in reversed(steps)]
    first, last = ({group_of(key): key for key in x} for x in (reversed(graph.tasks), graph.tasks))
    groups = {}
    for name in last if steps else ():  # A concat's last task has other steps than its first.
        found = {x for key in (first[name], last[name]) for x in steps_in(graph.tasks[key])}
        own = [graph.owners.get(name, ""), *(step for step in lowest_first if step in found)]
        groups[name] = list(dict.fromkeys(filter(None, own)))
    for name in [name for name, own in groups.items() if not own]:  # Such as an exchange's barrier.
        inputs = map(group_of, graph.tasks[last[name]].dependencies)
        groups[name] = next((groups[x][:1] for x in inputs if groups.get(x)), [steps[0].name])
    return Outline(graph.token, steps, groups, mode.run_name, not mode.reorder, mode.tracked)


def _steps_of(tasks: TaskBuilder) -> list[OutlineStep]:
    """Return the steps of a plan. Those of a common table stand under its first use."""
    shown: set[Operator] = set()

    def steps_of(operator: Operator, depth: int, counter: str) -> Iterator[OutlineStep]:
        """Give an operator's steps and all below. ``counter`` is a join's count of its rows."""
        if operator in shown:
            return
        shown.add(operator)
        steps = operator.outline(tasks)
        if isinstance(operator, ReadExec) and len(steps) == 1:  # A whole table isn't reported.
            steps = [steps[0]._replace(counter=counter)]
        yield from (step._replace(depth=at) for at, step in enumerate(steps, depth))
        if isinstance(operator, JoinExec):
            for side in SIDES:
                rows = counter_name(operator.tag, f"{side}_rows")
                yield from steps_of(operator.sides[side], depth + 1, rows)
        else:
            for below in operator.inputs:
                yield from steps_of(below, depth + len(steps), "" if steps else counter)

    return list(steps_of(tasks.operators[0], 0, ""))
