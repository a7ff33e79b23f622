"""The evaluation's HTML report, and its plots."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..reports import write_report
from .metrics import CUTOFF, compute_recall
from .output import METRIC_COLUMNS, format_answer_notes, format_heading, format_notes, format_query
from .replay import QueryResult, extract_ranks
from .report import Report

Series = dict[str, list[tuple[float, float]]]  # points, by the name of their line


class Plot(NamedTuple):
    """Coordinates are fractions of the plot's width and height, from its bottom left."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: Series


def write_html_report(
    path: Path, reports: Sequence[Report], comparison: str | None, options: Mapping[str, Any]
) -> None:
    """Write `reports` to `path`, below `comparison`, the verdict on two models.

    `options` are the command's, from which the report names the files and the index.
    """
    write_report(
        path,
        "evaluation/page.html",
        sections=[_build_section(report) for report in reports],
        comparison=comparison,
        columns=METRIC_COLUMNS,
        **{name: options[name] for name in ("files", "index", "faq")},
    )


def _build_section(report: Report) -> dict[str, Any]:
    summary = report.build_summary()
    results = sorted(report.results, key=_compute_gain)
    return summary | {
        "heading": format_heading(summary),
        "query": format_query(summary),
        "notes": format_notes(summary) + format_answer_notes(summary),
        "plots": _build_plots(report, summary["enough_window"]),
        "worse": [result for result in results if _compute_gain(result) < 0],
        "better": [result for result in reversed(results) if _compute_gain(result) > 0],
    }


def _compute_gain(result: QueryResult) -> float:
    """Return the change in reciprocal rank."""
    return 1 / result.reranked.rank - 1 / result.bm25.rank


def _build_plots(report: Report, sufficient_window: int | None) -> list[Plot]:
    cutoffs = range(1, CUTOFF + 1)
    runs = zip(("BM25", "re-ranked"), extract_ranks(report.results), strict=True)
    recalls = {name: [compute_recall(ranks, cutoff) for cutoff in cutoffs] for name, ranks in runs}
    plots = [_build_categorical_plot("Right entry within the first k hits", "k", cutoffs, recalls)]
    if sweep := report.sweep:
        values = {
            "among the candidates": [point["recall"] for point in sweep],
            "first": [point["p@1"] for point in sweep],
        }
        title = f"A window of {sufficient_window} is enough"
        windows = [point["window"] for point in sweep]
        plots.append(_build_categorical_plot(title, "window", windows, values))
    if metrics := report.answer_metrics:
        curve = [(p.coverage, p.precision) for p in metrics.curve if p.precision is not None]
        ticks = [(index / 4, f"{index / 4:.0%}") for index in range(5)]
        series = {"answers that are right": curve}
        plots.append(_build_plot("Precision against coverage", "questions answered", ticks, series))
    return plots


def _build_categorical_plot(
    title: str, x_label: str, categories: Sequence[float], values: dict[str, list[float]]
) -> Plot:
    xs = [index / (len(categories) - 1) for index in range(len(categories))]
    series = {name: list(zip(xs, ys, strict=True)) for name, ys in values.items()}
    return _build_plot(title, x_label, list(zip(xs, map(str, categories), strict=True)), series)


def _build_plot(title: str, x_label: str, x_ticks: list[tuple[float, str]], series: Series) -> Plot:
    """The y axis ends at 100%, and starts at the multiple of 20% that is below every point."""
    lowest = min((y for points in series.values() for _, y in points), default=0)
    y_min = min(0.8, math.floor(lowest * 5) / 5)
    y_ticks = [(index / 4, f"{y_min + (1 - y_min) * index / 4:.0%}") for index in range(5)]
    scaled = {
        name: [(x, (y - y_min) / (1 - y_min)) for x, y in points] for name, points in series.items()
    }
    return Plot(title, x_label, x_ticks, y_ticks, scaled)
