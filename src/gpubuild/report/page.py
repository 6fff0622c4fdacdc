"""Renders a build's report as one HTML page, with a timeline of its steps.

`journal.py` collects the data. This module fills it into the template page.html. The page has no
script and refers to no other file, so it can be opened anywhere, such as from a CI artifact.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from gpubuild.events import StepFinished
from gpubuild.report.markup import Markup, joined, tag
from gpubuild.report.timeline import memory_over_time

_TICKS = 5  # the number of labels on the time axis
_CHART_WIDTH = 1000  # in the SVG's own units; the browser stretches it to fit


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", head, *lines) if lines else tag("p", "None.", class_="quiet")


def _step_label(step: StepFinished) -> str:
    return " ".join(filter(None, (step.tool, step.source, step.arch)))


def _step_row(step: StepFinished, total_seconds: float, critical: bool) -> Markup:
    """Return a step's bar in the timeline, which opens to show its commands and output."""
    kind = "critical" if critical and step.status == "ran" else step.status
    place = f"left:{step.started / total_seconds:.3%};width:{step.seconds / total_seconds:.3%}"
    figures = f"{step.seconds:.2f} s, {step.memory_mb:,} MB" if step.seconds else step.status
    return tag(
        "details",
        tag(
            "summary",
            tag("span", _step_label(step), class_="name", title=_step_label(step)),
            tag("span", tag("i", class_=kind, style=place), class_="track"),
            tag("span", figures, class_="figures"),
            class_="row",
        ),
        tag("p", "; ".join(filter(None, (step.status, step.where, step.why))), class_="quiet"),
        tag("pre", "\n".join(map(shlex.join, step.commands))),
        tag("pre", step.output, class_="output") if step.output else "",
        **({"open": ""} if step.status == "failed" else {}),
    )


def _chart_row(label: str, chart: Markup, figures: str = "") -> Markup:
    cells = tag("span", label, class_="name"), chart, tag("span", figures, class_="figures")
    return tag("div", *cells, class_="row")


def _memory_chart(steps: Sequence[StepFinished], total_seconds: float, peak_mb: int) -> Markup:
    # The path is a staircase: H moves right to the next change, and V to the new level. In SVG, y
    # grows downwards, so the level of no memory is y = peak_mb.
    stairs = "".join(
        f"H{moment / total_seconds * _CHART_WIDTH:.1f}V{peak_mb - used_mb}"
        for moment, used_mb in memory_over_time(steps)
    )
    area = tag("path", d=f"M0 {peak_mb}{stairs}Z")
    view_box = f"0 0 {_CHART_WIDTH} {peak_mb or 1}"
    chart = tag("svg", area, viewBox=view_box, preserveAspectRatio="none")
    return _chart_row("memory of the running steps", chart, f"up to {peak_mb:,} MB")


def _time_axis(total_seconds: float) -> Markup:
    if total_seconds > 20:
        decimals = 0
    elif total_seconds > 1:
        decimals = 1
    else:
        decimals = 2
    moments = (total_seconds * index / _TICKS for index in range(_TICKS))
    ticks = (tag("span", f"{moment:.{decimals}f} s") for moment in moments)
    return _chart_row("", tag("span", *ticks, class_="axis"))


def _tool_table(steps: Sequence[StepFinished]) -> Markup:
    """Return the totals for each tool, with the one that took longest first."""
    groups = defaultdict(list)
    for step in steps:
        groups[step.tool].append(step)
    seconds = {tool: sum(step.seconds for step in group) for tool, group in groups.items()}
    rows = (
        (
            tool,
            sum(step.status in ("ran", "failed") for step in groups[tool]),
            sum(step.cached for step in groups[tool]),
            f"{seconds[tool]:.2f} s",
            f"{max(step.memory_mb for step in groups[tool]):,} MB",
        )
        for tool in sorted(seconds, key=seconds.__getitem__, reverse=True)
    )
    return _table(("tool", "ran", "cached", "time", "largest"), rows)


def _summary(report: Mapping[str, Any], steps: Sequence[StepFinished]) -> Markup:
    critical = set(report["critical_path"])
    narrowed = sum(source["narrowed"] for source in report["sources"])
    figures = {
        "wall time": f"{report['seconds']:.1f} s",
        "critical path": f"{sum(s.seconds for s in steps if s.id in critical):.1f} s",
        "time in steps": f"{sum(step.seconds for step in steps):.1f} s",
        "peak memory": f"{report['peak_memory_mb']:,} MB",
        "cache hits": f"{sum(step.cached for step in steps)} of {len(steps)}",
        "sources narrowed": f"{narrowed} of {len(report['sources'])}",
    }
    return joined(
        tag("div", tag("dd", value), tag("dt", label)) for label, value in figures.items()
    )


def render(report: Mapping[str, Any], steps: Sequence[StepFinished]) -> str:
    """Return the page for `report`, which is the same data as the JSON report holds."""
    total_seconds = max(report["seconds"], 0.001)  # never 0, since positions are divided by it
    critical = set(report["critical_path"])
    in_order = sorted(steps, key=lambda step: step.started)
    ran = [
        _step_row(step, total_seconds, step.id in critical) for step in in_order if not step.cached
    ]
    hits = [_step_row(step, total_seconds, critical=False) for step in in_order if step.cached]
    memory = _memory_chart(steps, total_seconds, report["peak_memory_mb"])
    sources = (
        (
            source["path"],
            source["extension"],
            "narrowed" if source["narrowed"] else "as written",
            source["reason"],
        )
        for source in report["sources"]
    )
    choices = ((each["topic"], each["value"], each["reason"]) for each in report["decisions"])
    parts = {
        "title": "The build failed" if report["error"] else "The build succeeded",
        "error": tag("pre", report["error"], class_="error") if report["error"] else "",
        "summary": _summary(report, steps),
        "timeline": joined([memory, _time_axis(total_seconds), *ran]),
        "hits": tag("details", tag("summary", f"{len(hits)} steps came from the cache"), *hits),
        "tools": _tool_table(steps),
        "sources": _table(("source", "extension", "headers", "why"), sources),
        "choices": _table(("topic", "choice", "why"), choices),
        "notes": joined(tag("p", note) for note in report["notes"]),
    }
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return page.substitute({name: joined([part]) for name, part in parts.items()})
