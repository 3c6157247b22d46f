"""Turn runs and diagnoses into HTML or text. Names may come from data, so all are escaped."""

import time
from functools import cache
from typing import Any

import jinja2
from dask.utils import format_bytes

from djoin.observe.state import RunState
from djoin.observe.summary import Summary
from djoin.plan.explain import AS_TYPED


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("djoin.observe.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        commas="{:,}".format,
        amount=_amount,
        local_time=_local_time,
        duration=_duration,
        printable=printable,
    )
    environment.globals.update(as_typed=AS_TYPED)
    return environment


def html(template: str, **values: Any) -> str:
    """Fill in one of the files of ``templates/``."""
    return _templates().get_template(template).render(values)


def text(summary: Summary, state: RunState) -> str:
    """Return a table of each group's counters, and a last line on how the run stands."""
    lines, strategies = [], {join.name: join.plan.strategy for join in summary.joins}
    for group, counts in summary.counters().items():
        lines.append(printable(group) + (f" ({strategies[group]})" if group in strategies else ""))
        cells = [(printable(name), _amount(value, name)) for name, value in counts.items()]
        width = max(len(name) + len(value) for name, value in cells) + 2
        lines += [f"  {name}{value:>{width - len(name)}}" for name, value in cells]
    table = "\n".join(lines) or "No counters: nothing that counts was computed in this block."
    cause = f": {printable(state.error)}" if state.error else ""
    if any(plan.is_as_written is False for plan in summary.plans):
        table += "\nCounted as it ran: a row that a filter left with no partner is unmatched too."
    return f"{table}\n{printable(state.name)}: {state.status}, {_duration(state.duration)}{cause}"


def printable(name: str) -> str:
    """Return a name with any control characters escaped, since a terminal would obey them."""
    return name if name.isprintable() else repr(name)


def _amount(value: int, name: str) -> str:
    """Format a counter's value, as a size if its name says that it counts bytes."""
    return str(format_bytes(value)) if name.endswith("_bytes") and value > 0 else f"{value:,}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{3 if seconds < 1 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
