"""Runs as HTML and as text. Every name in them is escaped."""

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
    environment.filters.update(load=load, commas="{:,}".format, amount=_amount, clock=_clock)
    return environment


def html(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def text(counters: Mapping[str, Mapping[str, int]], strategies: Mapping[str, str]) -> str:
    lines = []
    for group, counts in counters.items():
        lines.append(printable(group) + (f" ({strategies[group]})" if group in strategies else ""))
        cells = [(printable(name), _amount(value, name)) for name, value in counts.items()]
        width = max(len(name) + len(value) for name, value in cells) + 2
        lines += [f"  {name}{value:>{width - len(name)}}" for name, value in cells]
    return "\n".join(lines) or "No counters: nothing that counts was computed in this block."


def printable(name: str) -> str:
    """A terminal would obey the control characters in a name that came from data."""
    return name if name.isprintable() else repr(name)


def _amount(value: int, name: str) -> str:
    return str(format_bytes(value)) if name.endswith("_bytes") and value > 0 else f"{value:,}"


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
