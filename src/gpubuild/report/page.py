"""A build's report as one HTML page, with no script and no outside file."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from gpubuild.events import StepFinished
from gpubuild.report.timeline import memory_over_time

_TICKS = 5


class _Markup(str):
    """Text that is HTML already. Any other text is escaped."""


def _tag(name: str, *children: object, **attributes: object) -> _Markup:
    spelled = "".join(f' {k.rstrip("_")}="{escape(str(v))}"' for k, v in attributes.items())
    return _Markup(f"<{name}{spelled}>{_joined(children)}</{name}>")


def _joined(parts: Iterable[object]) -> _Markup:
    return _Markup("".join(p if isinstance(p, _Markup) else escape(str(p)) for p in parts))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> _Markup:
    lines = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    head = _tag("tr", *(_tag("th", heading) for heading in headings))
    return _tag("table", head, *lines) if lines else _tag("p", "None.", class_="quiet")


def _name(step: StepFinished) -> str:
    return " ".join(filter(None, (step.tool, step.source, step.arch)))


def _step_row(step: StepFinished, total: float, critical: bool) -> _Markup:
    kind = "critical" if critical and step.status == "ran" else step.status
    place = f"left:{step.started / total:.3%};width:{step.seconds / total:.3%}"
    figures = f"{step.seconds:.2f} s, {step.memory_mb:,} MB" if step.seconds else step.status
    return _tag(
        "details",
        _tag(
            "summary",
            _tag("span", _name(step), class_="name", title=_name(step)),
            _tag("span", _tag("i", class_=kind, style=place), class_="track"),
            _tag("span", figures, class_="figures"),
            class_="row",
        ),
        _tag("p", "; ".join(filter(None, (step.status, step.where, step.why))), class_="quiet"),
        _tag("pre", "\n".join(map(shlex.join, step.commands))),
        _tag("pre", step.output, class_="output") if step.output else "",
        **({"open": ""} if step.status == "failed" else {}),
    )


def _chart_row(label: str, chart: _Markup, figures: str = "") -> _Markup:
    cells = _tag("span", label, class_="name"), chart, _tag("span", figures, class_="figures")
    return _tag("div", *cells, class_="row")


def _memory(steps: Sequence[StepFinished], total: float, peak: int) -> _Markup:
    moves = [f"H{t / total * 1000:.1f}V{peak - used}" for t, used in memory_over_time(steps)]
    area = _tag("path", d=f"M0 {peak}{''.join(moves)}Z")
    chart = _tag("svg", area, viewBox=f"0 0 1000 {peak or 1}", preserveAspectRatio="none")
    return _chart_row("memory of the running steps", chart, f"up to {peak:,} MB")


def _axis(total: float) -> _Markup:
    digits = 0 if total > 20 else 1 if total > 1 else 2
    ticks = (_tag("span", f"{total * i / _TICKS:.{digits}f} s") for i in range(_TICKS))
    return _chart_row("", _tag("span", *ticks, class_="axis"))


def _by_tool(steps: Sequence[StepFinished]) -> _Markup:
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


def _summary(report: Mapping[str, Any], steps: Sequence[StepFinished]) -> _Markup:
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
    return _joined(_tag("div", _tag("dd", v), _tag("dt", k)) for k, v in figures.items())


def render(report: Mapping[str, Any], steps: Sequence[StepFinished]) -> str:
    total, critical = max(report["seconds"], 0.001), set(report["critical_path"])
    in_order = sorted(steps, key=lambda step: step.started)
    ran = [_step_row(s, total, s.id in critical) for s in in_order if not s.cached]
    hits = [_step_row(step, total, False) for step in in_order if step.cached]
    sources = (
        (s["path"], s["extension"], "narrowed" if s["narrowed"] else "as written", s["reason"])
        for s in report["sources"]
    )
    choices = ((d["topic"], d["value"], d["reason"]) for d in report["decisions"])
    parts = {
        "title": "The build failed" if report["error"] else "The build succeeded",
        "error": _tag("pre", report["error"], class_="error") if report["error"] else "",
        "summary": _summary(report, steps),
        "timeline": _joined([_memory(steps, total, report["peak_memory_mb"]), _axis(total), *ran]),
        "hits": _tag("details", _tag("summary", f"{len(hits)} steps came from the cache"), *hits),
        "tools": _by_tool(steps),
        "sources": _table(("source", "extension", "headers", "why"), sources),
        "choices": _table(("topic", "choice", "why"), choices),
        "notes": _joined(_tag("p", note) for note in report["notes"]),
    }
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return page.substitute({name: _joined([part]) for name, part in parts.items()})
