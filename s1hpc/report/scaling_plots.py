"""The figures of accuracy against tokens. Series differ in marker as well as colour, so they survive grey print."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from s1hpc.report import paper
from s1hpc.report.cells import NO_WAIT, Cell, CurveKey, SettingKind, caps_and_waits, curves, without_methods
from s1hpc.report.escaping import visible
from s1hpc.report.plot_style import DARK, GREY, MARKERS, add_legend, colour_of, make_panels, set_scaling_axes
from s1hpc.report.summary import Report

KIND_LABELS = {
    SettingKind.WAIT: "with Wait",
    SettingKind.MINIMUM: "minimum length",
    SettingKind.PLAIN: "plain generation",
}
KIND_STYLES: dict[SettingKind, dict[str, Any]] = {
    SettingKind.WAIT: {"marker": "^", "markerfacecolor": "white", "markersize": 6},
    SettingKind.MINIMUM: {"marker": ">", "markerfacecolor": "white", "markersize": 6},
    SettingKind.PLAIN: {"linestyle": (0, (4, 2.5)), "linewidth": 1.1},
}
"""A cap has its series' own marker."""
POINTS_PER_INCH = 72
NAME_WIDTH, NAME_HEIGHT = 42, 11
"""The room that a setting's name takes, in points."""


@dataclass(frozen=True, kw_only=True)
class Series:
    """How one model of one run is drawn, in every panel."""

    index: int
    label: str
    colour: str
    marker: str


def scaling(report: Report) -> Figure | None:
    """Accuracy against thinking: a panel for each benchmark, with every setting and its interval."""
    all_curves = curves(without_methods(report.averaged))
    if not all_curves:
        return None
    figure, panels = make_panels([key.benchmark for key in all_curves], "Mean thinking tokens", "Accuracy (%)")
    series_of = _series(report, all_curves)
    legend: dict[str, Artist] = {}
    for key, curve in all_curves.items():
        series = series_of[key.run, key.model]
        label = series.label
        if not all(cell.complete for cell in curve):
            label += " (incomplete)"
        legend[label] = _draw_curve(panels[key.benchmark], curve, series)
    legend.update(_symbol_legend(all_curves))

    for benchmark, axes in panels.items():
        cells = []
        coloured_curves = []
        for key, curve in all_curves.items():
            if key.benchmark == benchmark:
                cells += curve
                if series_of[key.run, key.model].colour != GREY:
                    coloured_curves.append(curve)
        tokens = [cell.thinking_tokens for cell in cells if cell.kind != SettingKind.PLAIN]
        published = paper.published_curve(report.settings.paper, benchmark) if report.settings.paper else []
        if published:
            lengths, accuracies = zip(*published, strict=True)
            [line] = axes.plot(lengths, accuracies, "x", color="black", markersize=4.5, zorder=4)
            legend[f"{report.settings.paper}-32B, as published"] = line
            tokens += lengths
        set_scaling_axes(axes, tokens, _smallest_cap(cells))
        problems = max(len(cell.scores) for cell in cells)
        axes.set_title(f"{visible(benchmark)} (n = {problems})")
        if len(coloured_curves) == 1:
            _name_points(axes, caps_and_waits(coloured_curves[0]))
    add_legend(figure, legend)
    return figure


def _drawn_kind(cell: Cell) -> SettingKind:
    """With no Wait, nothing was inserted, so that setting looks like a cap."""
    if cell.setting == NO_WAIT:
        return SettingKind.CAP
    return cell.kind


def _smallest_cap(cells: Iterable[Cell]) -> int | None:
    """The smallest above zero."""
    return min((cell.budget.cap for cell in cells if cell.budget.cap), default=None)


def _symbol_legend(all_curves: Mapping[CurveKey, list[Cell]]) -> dict[str, Artist]:
    """What the markers, the dashed level and the band mean, for those that are drawn."""
    kinds: set[SettingKind] = set()
    for curve in all_curves.values():
        if len(curve) > 1:
            kinds.update(map(_drawn_kind, curve))
    legend: dict[str, Artist] = {}
    for kind, label in KIND_LABELS.items():
        if kind in kinds:
            style = {"color": DARK, "linestyle": "none", **KIND_STYLES[kind]}
            legend[label] = Line2D([], [], **style)
    if any(len(caps_and_waits(curve)) > 1 for curve in all_curves.values()):
        legend["95% interval"] = Patch(color=GREY, alpha=0.2, linewidth=0)
    return legend


def _draw_curve(axes: Axes, curve: Sequence[Cell], series: Series) -> Line2D:
    """Draw one model on one benchmark, and return its key for the legend."""
    colour = series.colour
    sweep = caps_and_waits(curve)
    tokens = [cell.thinking_tokens for cell in sweep]
    lows = [cell.accuracy.low for cell in sweep]
    highs = [cell.accuracy.high for cell in sweep]
    axes.plot(tokens, [cell.accuracy.value for cell in sweep], color=colour)
    axes.fill_between(tokens, lows, highs, color=colour, alpha=0.14, linewidth=0)
    band_has_width = len(set(tokens)) > 1

    for cell in curve:
        if cell.kind == SettingKind.PLAIN:
            _draw_level(axes, cell, series)
            continue
        if cell not in sweep or not band_has_width:
            axes.vlines(cell.thinking_tokens, cell.accuracy.low, cell.accuracy.high, color=colour, alpha=0.4)
        style = KIND_STYLES.get(_drawn_kind(cell), {"marker": series.marker})
        axes.plot(cell.thinking_tokens, cell.accuracy.value, zorder=3, clip_on=False, color=colour, **style)

    if all(cell.kind == SettingKind.PLAIN for cell in curve):
        return Line2D([], [], color=colour, **KIND_STYLES[SettingKind.PLAIN])
    return Line2D([], [], color=colour, marker=series.marker)


def _draw_level(axes: Axes, cell: Cell, series: Series) -> None:
    """Plain generation has no budget, and a base model no thinking, so it is a level and not a point."""
    axes.axhline(cell.accuracy.value, color=series.colour, **KIND_STYLES[SettingKind.PLAIN])
    # The series' intervals stand side by side at the right edge; x is a fraction of the panel's width.
    x = 0.99 - 0.012 * series.index
    interval = [cell.accuracy.low, cell.accuracy.high]
    axes.plot([x, x], interval, color=series.colour, alpha=0.4, transform=axes.get_yaxis_transform(), scalex=False)


def _name_points(axes: Axes, sweep: Sequence[Cell]) -> None:
    """Name the settings above their points, the last first, where that covers neither the line nor another name."""
    segments = list(pairwise(sweep))  # The first point lies against the axis, where there is no room.
    last_first = segments[-1:] + segments[:-1]
    taken: list[tuple[float, float]] = []
    for before, cell in last_first:
        point = cell.thinking_tokens, cell.accuracy.value
        x, y = axes.transData.transform(point) * POINTS_PER_INCH / axes.figure.dpi
        position = x / NAME_WIDTH, y / NAME_HEIGHT
        if any(math.dist(position, other) <= 1 for other in taken):
            continue
        taken.append(position)
        if cell.accuracy.value < before.accuracy.value:
            alignment = "left"
        elif cell is sweep[-1]:
            alignment = "center"
        else:
            alignment = "right"
        style: dict[str, Any] = {"fontsize": 7.5, "color": DARK, "ha": alignment, "in_layout": False}
        axes.annotate(cell.setting, point, xytext=(0, 6), textcoords="offset points", **style)


def parallel(report: Report) -> Figure | None:
    """Voting beside longer thinking, by all the tokens that each spends on a problem."""
    if not report.votes:
        return None
    benchmarks = [vote.cell.benchmark for vote in report.votes]
    figure, panels = make_panels(benchmarks, "Total tokens a problem", "Accuracy (%)")
    shown = {}
    for key, curve in curves(without_methods(report.cells)).items():
        has_votes = curve[0].samples > 1
        if key.benchmark in panels and (has_votes or caps_and_waits(curve)):
            shown[key] = curve
    series_of = _series(report, shown)

    legend = {}
    for benchmark, axes in panels.items():
        tokens = []
        for key, curve in shown.items():
            if key.benchmark != benchmark:
                continue
            series = series_of[key.run, key.model]
            sweep = caps_and_waits(curve)
            sweep_tokens = [cell.total_tokens for cell in sweep]
            accuracies = [cell.accuracy.value for cell in sweep]
            [line] = axes.plot(sweep_tokens, accuracies, color=series.colour, marker=series.marker)
            if not sweep:  # The series has only votes, so its key in the legend looks like them.
                line.set(linestyle=":", marker=".")
            legend[series.label] = line
            tokens += sweep_tokens
            for cell in curve:
                tokens += _draw_votes(axes, report, cell, series)
        set_scaling_axes(axes, tokens, _smallest_cap(report.cells))
    legend["majority of 1, 2, 4 ... samples"] = Line2D([], [], color=DARK, linestyle=":", marker=".", linewidth=1)
    add_legend(figure, legend)
    return figure


def _draw_votes(axes: Axes, report: Report, cell: Cell, series: Series) -> list[float]:
    """Draw a cell's maj@k for each k, and return the tokens that each takes."""
    votes = [vote for vote in report.votes if vote.cell is cell]
    tokens = [vote.total_tokens for vote in votes]
    accuracies = [vote.majority.value for vote in votes]
    axes.plot(tokens, accuracies, ":.", color=series.colour, linewidth=1, markersize=4, alpha=0.75)
    return tokens


def _series(report: Report, keys: Iterable[CurveKey]) -> dict[tuple[str, str], Series]:
    """By run and model. Base models come last, and a single one beside tuned ones is grey."""
    pairs = dict.fromkeys((key.run, key.model) for key in keys)
    tuned = [(run, model) for run, model in pairs if model != "base"]
    bases = [(run, model) for run, model in pairs if model == "base"]
    models = {model for _, model in pairs}
    series = {}
    for index, (run, model) in enumerate(tuned + bases):
        if not report.compares_runs:
            label = model
        elif len(models) == 1:
            label = run
        else:
            label = f"{run}: {model}"
        colour = colour_of(index)
        if model == "base" and tuned and len(bases) == 1:
            colour = GREY
        marker = MARKERS[index % len(MARKERS)]
        series[run, model] = Series(index=index, label=visible(label), colour=colour, marker=marker)
    return series
