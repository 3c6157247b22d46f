"""djoin's page and Prometheus series on the scheduler's own web server."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from tornado.web import RequestHandler

from djoin.observe.render import html
from djoin.observe.views import RunView

PAGE = "individual-djoin"


class Runs(Protocol):
    def views(self) -> list[RunView]: ...


class _Page(RequestHandler):
    def initialize(self, runs: Runs) -> None:
        self.runs = runs

    def get(self) -> None:
        """The page fetches its own runs again every second."""
        template = "runs.html" if self.get_argument("runs", None) else "dashboard.html"
        self.set_header("Cache-Control", "no-store")
        self.write(html(template, runs=self.runs.views()))


class _Metrics(Collector):
    def __init__(self) -> None:
        self.sources: weakref.WeakSet[Runs] = weakref.WeakSet()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Gauges, since a join that is computed again starts over.
        labels = ["run", "group", "name"]
        family = GaugeMetricFamily("djoin_counter", "Counters of recent djoin runs", labels=labels)
        for run in (run for source in self.sources for run in source.views()):
            groups = [
                *((join.name, join.counters) for join in run.joins),
                *run.user_counters.items(),
            ]
            for group, counts in groups:
                for name, value in counts.items():
                    family.add_metric([str(run.number), group, name], value)
        yield family


_METRICS = _Metrics()


def install(scheduler: Any, runs: Runs) -> None:
    # Under any prefix, since the dashboard may have one.
    scheduler.http_application.add_handlers(".*", [(rf".*/{PAGE}", _Page, {"runs": runs})])
    if not _METRICS.sources:
        with suppress(ValueError):  # An earlier scheduler in this process registered it.
            prometheus_client.REGISTRY.register(_METRICS)
    _METRICS.sources.add(runs)
    from distributed.dashboard.scheduler import template_variables  # Slow: it imports Bokeh.

    template_variables(scheduler)["plots"].append({"url": PAGE, "name": "djoin"})
