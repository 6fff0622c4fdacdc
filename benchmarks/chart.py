"""Draw the wall times in a results file of compare.py. Needs matplotlib.

python benchmarks/chart.py results.jsonl docs/performance.svg
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from builders import NAMES

COLOURS = dict(zip(NAMES, ("#555555", "#999999", "#4c78a8", "#9ecae9", "#e4762b"), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    groups: dict[str, dict[str, float]] = {}
    for row in map(json.loads, arguments.results.read_text().splitlines()):
        label = f"{row['project']}, {row['case']}\n{row['setting']}"
        groups.setdefault(label, {})[row["builder"]] = row["wall_seconds"]
    groups = {label: times for label, times in sorted(groups.items()) if len(times) > 1}
    heights = [len(times) for times in groups.values()]
    plt.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, panels = plt.subplots(
        len(groups),
        figsize=(8, 0.6 + 0.25 * sum(heights)),
        height_ratios=heights,
        squeeze=False,
        layout="constrained",
    )
    for panel, (label, times) in zip(panels.flat, groups.items(), strict=True):
        names = [name for name in reversed(NAMES) if name in times]
        bars = panel.barh(names, [times[n] for n in names], color=[COLOURS[n] for n in names])
        panel.bar_label(bars, fmt=lambda value: f"{value:.{int(value < 10)}f}", padding=3)
        panel.set_ylabel(label, rotation=0, ha="right", va="center")
        panel.tick_params(length=0, labelbottom=False)
        panel.margins(x=0.08)
        panel.spines[:].set_visible(False)
    panels.flat[-1].set_xlabel("wall time in seconds; each panel has its own scale")
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
