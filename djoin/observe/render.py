"""Turn runs and diagnoses into HTML or text. Names may come from data, so all are escaped."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
from dask.utils import format_bytes

from djoin.observe.views import load


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("djoin.observe"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        load=load, commas="{:,}".format, amount=_amount, local_time=_local_time
    )
    return environment


def html(template: str, **values: Any) -> str:
    """Fill in one of the files of ``templates/``."""
    return _templates().get_template(template).render(values)


def text(counters: Mapping[str, Mapping[str, int]], strategies: Mapping[str, str]) -> str:
    """Return a table of each group's counters. ``strategies`` has an entry for each join."""
    lines = []
    for group, counts in counters.items():
        lines.append(printable(group) + (f" ({strategies[group]})" if group in strategies else ""))
        cells = [(printable(name), _amount(value, name)) for name, value in counts.items()]
        width = max(len(name) + len(value) for name, value in cells) + 2
        lines += [f"  {name}{value:>{width - len(name)}}" for name, value in cells]
    return "\n".join(lines) or "No counters: nothing that counts was computed in this block."


def printable(name: str) -> str:
    """Return a name with any control characters escaped, since a terminal would obey them."""
    return name if name.isprintable() else repr(name)


def _amount(value: int, name: str) -> str:
    """Format a counter's value, as a size if its name says that it counts bytes."""
    return str(format_bytes(value)) if name.endswith("_bytes") and value > 0 else f"{value:,}"


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
