"""The report's timeline: when each join's tasks ran, as two Bokeh charts that zoom together."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from bokeh.embed import components
from bokeh.layouts import column
from bokeh.models import ColumnDataSource, FactorRange, Range1d
from bokeh.palettes import Category10_10
from bokeh.plotting import figure
from bokeh.resources import Resources

from djoin.observe.display.render import printable
from djoin.observe.summary import JoinSummary, TaskRow

_MAX_TASKS = 20_000
_GREY = "#888888"  # It can be read on a light page and on a dark one.
_TOOLTIPS = [
    *(("task", "@join, @stage @partition"), ("worker", "@worker")),
    *(("seconds", "@seconds{0.000}"), ("rows", "@rows_in{0,0} in, @rows_out{0,0} out")),
]


@dataclass(frozen=True)
class TimelineCharts:
    """The charts as HTML with all of its scripts, and what their caption says."""

    html: str
    colours: dict[str, str]  # By the join's name.
    start: float
    left_out: int  # How many of the shortest tasks aren't drawn.


def timeline_of(joins: Sequence[JoinSummary]) -> TimelineCharts | None:
    """Draw the joins' tasks by join and stage, and by worker. Return None if no task ran."""
    every = [(printable(join.name), *task) for join in joins for task in join.tasks]
    if not every:
        return None
    seconds = 1 + TaskRow._fields.index("seconds")
    longest = heapq.nlargest(_MAX_TASKS, every, key=lambda task: task[seconds])
    tasks = pd.DataFrame(longest, columns=["join", *TaskRow._fields]).sort_values("start")
    start = min(task.start for join in joins for task in join.tasks)
    colours = {printable(x.name): Category10_10[i % 10] for i, x in enumerate(joins)}
    tasks["start"] -= start
    tasks["end"] = tasks["start"] + tasks["seconds"]
    tasks["colour"] = tasks["join"].map(colours)
    tasks["by_join"] = tasks["join"] + ": " + tasks["stage"]
    tasks["by_worker"] = _lanes(tasks)
    source = ColumnDataSource({name: tasks[name].tolist() for name in tasks})
    end = 1.01 * max(tasks["end"].max(), 1e-3)
    time = Range1d(start=0, end=end, bounds="auto")
    stages = [x for join in colours for x in tasks["by_join"][tasks["join"] == join].unique()]
    charts = [
        _chart(source, "by_join", stages, time, "By join and stage"),
        _chart(source, "by_worker", sorted(set(tasks["by_worker"])), time, "By worker"),
    ]
    script, place = components(column(*charts, sizing_mode="stretch_width"))
    library = Resources(mode="inline", components=["bokeh"], log_level="warn").render_js()
    return TimelineCharts(place + library + script, colours, start, len(every) - len(tasks))


def _lanes(tasks: pd.DataFrame) -> list[str]:
    """Return each task's line in the chart. A worker has as many as it ran tasks at once."""
    ends: dict[str, list[float]] = defaultdict(list)
    lanes = []
    for worker, start, end in zip(tasks["worker"], tasks["start"], tasks["end"], strict=True):
        own = ends[worker]
        lane = next((i for i, last in enumerate(own) if last <= start + 1e-6), len(own))
        own[lane : lane + 1] = [end]
        lanes.append(worker.rpartition("://")[2] + (f" ({lane + 1})" if lane else ""))
    return lanes


def _chart(source: Any, line: str, lines: Sequence[str], time: Any, title: str) -> Any:
    options: dict[str, Any] = {
        "x_range": time,
        "y_range": FactorRange(factors=lines[::-1]),
        "frame_height": max(len(lines) * (20 if len(lines) <= 40 else 12), 40),
        "tools": "xbox_zoom,xpan,xwheel_zoom,reset",
        "active_drag": "xbox_zoom",
        "toolbar_location": "above",
        "tooltips": _TOOLTIPS,
    }
    chart: Any = figure(title=title, sizing_mode="stretch_width", **options)
    # The outline in the same colour keeps a short task visible.
    shape = {"y": line, "left": "start", "right": "end", "height": 0.7}
    chart.hbar(**shape, color="colour", fill_alpha=0.6, line_width=1.5, source=source)
    chart.background_fill_color = chart.border_fill_color = chart.outline_line_color = None
    chart.toolbar.logo, chart.title.text_color = None, _GREY
    chart.xaxis.axis_label = "seconds since the first task"
    chart.axis.major_label_text_color = chart.axis.axis_label_text_color = _GREY
    chart.axis.axis_line_color = chart.axis.major_tick_line_color = chart.grid.grid_line_color = (
        _GREY
    )
    chart.axis.minor_tick_line_color, chart.grid.grid_line_alpha = None, 0.2
    return chart
