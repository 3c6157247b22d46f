"""The report's timeline: when each step of the plan ran, as two Bokeh charts that zoom together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from djoin.observe.summary import Summary, TimedTask

_MAX_LINES = 40  # The steps that took the least time share the last.
_OTHER_STEPS = "other steps"
_GREY = "#888888"  # It can be read on a light page and on a dark one.
_TOOLTIPS = [
    *(("step", "@step"), ("task", "@task")),
    *(("worker", "@worker"), ("seconds", "@seconds{0.000}")),
]


@dataclass(frozen=True)
class TimelineCharts:
    """The charts as HTML with all of its scripts, and what their caption says."""

    html: str
    left_out: int  # How many of the shortest tasks aren't drawn.


def timeline_of(summary: Summary) -> TimelineCharts | None:
    """Draw the tasks' time by step, and by worker. Return None if no task ran."""
    pieces = [piece for task in summary.tasks for piece in _pieces(task)]
    if not pieces:
        return None
    columns = ["step", "task", "worker", "start", "seconds"]
    tasks = pd.DataFrame(pieces, columns=columns).sort_values("start", kind="stable")
    tasks["start"] -= tasks["start"].min()
    tasks["end"] = tasks["start"] + tasks["seconds"]
    longest = tasks.groupby("step")["seconds"].sum().nlargest(_MAX_LINES).index
    tasks["by_step"] = tasks["step"].where(tasks["step"].isin(longest), _OTHER_STEPS)
    steps = list(tasks["by_step"].unique())
    tasks["colour"] = tasks["by_step"].map({x: Category10_10[i % 10] for i, x in enumerate(steps)})
    tasks["by_worker"] = _lanes(tasks)
    source = ColumnDataSource({name: tasks[name].tolist() for name in tasks})
    time = Range1d(start=0, end=1.01 * max(tasks["end"].max(), 1e-3), bounds="auto")
    charts = [
        _chart(source, "by_step", steps, time, "By step"),
        _chart(source, "by_worker", sorted(set(tasks["by_worker"])), time, "By worker"),
    ]
    script, place = components(column(*charts, sizing_mode="stretch_width"))
    library = Resources(mode="inline", components=["bokeh"], log_level="warn").render_js()
    return TimelineCharts(place + library + script, summary.progress[0] - len(summary.tasks))


def _pieces(task: TimedTask) -> Iterator[tuple[str, str, str, float, float]]:
    """Give a task's steps one after another, also where they took turns on blocks of rows."""
    name = task.name if task.partition is None else f"{task.name}, partition {task.partition}"
    start = task.start
    for step, seconds in task.steps:
        # Bokeh would typeset what stands between two dollar signs.
        yield printable(step).replace("$$", "$\u200b$"), name, task.worker, start, seconds
        start += seconds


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
