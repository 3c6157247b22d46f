"""djoin's live page and Prometheus metrics, which the scheduler's own web server serves."""

import weakref
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from typing import Any, Protocol

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from tornado.web import RequestHandler

from djoin.compat.scheduler import add_dashboard_page
from djoin.observe.display.render import html, printable
from djoin.observe.display.views import RunView

PAGE = "individual-djoin"


class RunHistory(Protocol):
    """The keeper of one scheduler's open and recent runs."""

    def views(self) -> list[RunView]: ...


# A run that has ended keeps its view, so its part of the page is rendered only once.
_sections: MutableMapping[RunView, str] = weakref.WeakKeyDictionary()


class _LivePage(RequestHandler):
    """The live page. Its script asks every second for ``?runs=1``, which is the runs alone."""

    def initialize(self, history: RunHistory) -> None:
        self.history = history

    def get(self) -> None:
        template = "runs.html" if self.get_argument("runs", None) else "dashboard.html"
        runs = self.history.views()
        for run in runs:
            _sections[run] = _sections.get(run) or html("section.html", run=run)
        self.set_header("Cache-Control", "no-store")
        self.write(html(template, runs=runs, sections=_sections))


class _RunCollector(Collector):
    """The source of djoin's Prometheus series, for all the schedulers in this process."""

    def __init__(self) -> None:
        self.histories: weakref.WeakSet[RunHistory] = weakref.WeakSet()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # They are gauges, since a join that is computed again starts over.
        labels = ["run", "group", "name"]
        family = GaugeMetricFamily("djoin_counter", "Counters of recent djoin runs", labels=labels)
        labels = ["run", "name", "status", "error"]
        runs = GaugeMetricFamily(
            "djoin_run_seconds", "Duration of recent djoin runs", labels=labels
        )
        for run in (run for history in self.histories for run in history.views()):
            state = run.state
            values = [str(run.number), printable(state.name), state.status, state.error or ""]
            runs.add_metric(values, state.duration)
            groups = [
                *((join.name, join.counters) for join in run.joins),
                *run.user_counters.items(),
            ]
            for group, counts in groups:
                for name, value in counts.items():
                    family.add_metric([str(run.number), group, name], value)
        yield family
        yield runs


_COLLECTOR = _RunCollector()


def install(scheduler: Any, history: RunHistory) -> None:
    """Serve the runs in ``history`` as a page of the dashboard and as Prometheus metrics."""
    if not _COLLECTOR.histories:
        with suppress(ValueError):  # An earlier scheduler in this process registered it.
            prometheus_client.REGISTRY.register(_COLLECTOR)
    _COLLECTOR.histories.add(history)
    add_dashboard_page(scheduler, PAGE, "djoin", _LivePage, history=history)
