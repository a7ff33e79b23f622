"""Format a report as a terminal table, and as TREC files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

from esrerank.dsl.outcome import Outcome
from esrerank.plurals import format_count
from esrerank.ranking.rank import Verdict

from .answering import TARGET_PRECISION
from .report import Report

METRIC_COLUMNS = {  # the title and the format of each key
    "p@1": ("P@1", ".3f"),
    "mrr@10": ("MRR@10", ".3f"),
    "ndcg@10": ("nDCG@10", ".3f"),
    "median_ms": ("median ms", ".1f"),
    "p95_ms": ("p95 ms", ".1f"),
}


def format_heading(summary: dict[str, Any]) -> str:
    """Return the question counts and the model of `summary`."""
    if not (metrics := summary["answer"]):
        return f"{format_count(summary['queries'], 'question')}, {summary['model']}"
    answerable = format_count(summary["queries"], "answerable question")
    return f"{answerable} and {metrics['unanswerable']:,} unanswerable, {summary['model']}"


def format_query(summary: dict[str, Any]) -> str:
    """Return the query template that both systems in `summary` were given, as JSON."""
    return json.dumps(summary["query"], ensure_ascii=False)


def format_notes(summary: dict[str, Any]) -> list[str]:
    """Return sentences that qualify the ranking metrics in `summary`."""
    notes = [
        f"The right entry is among the {summary['window']} candidates for "
        f"{summary['recall_at_window']:.1%} of the questions, which is the most that re-ranking "
        "can reach."
    ]
    if summary["left_out"]:
        notes.append(
            "Left out, as they are already indexed or the model was tuned on them: "
            f"{summary['left_out']:,} questions."
        )
    notes += [
        f"Not re-ranked ({outcome}): {count:,} questions."
        for outcome, count in summary["outcomes"].items()
        if outcome != Outcome.RERANKED
    ]
    return notes


def format_answer_notes(summary: dict[str, Any]) -> list[str]:
    """Return sentences on the answer metrics in `summary`, if it has any."""
    if not (metrics := summary["answer"]):
        return []
    best = metrics["recommended"]
    answers, suggestions, others = (metrics["verdicts"][key] for key in get_args(Verdict))
    unanswerable = format_count(metrics["unanswerable"], "unanswerable question")
    question_count = summary["queries"] + metrics["unanswerable"]
    recommendation = f"No threshold gives answers of which {TARGET_PRECISION:.0%} are right."
    if (best["precision"] or 0) >= TARGET_PRECISION:
        recommendation = (
            f"Recommended: --threshold {best['threshold']:.2f}, which answers "
            f"{best['coverage']:.1%} of all questions. "
            f"Of those answers, {best['precision']:.1%} are right."
        )
    return [
        f"At the proxy's threshold of {summary['threshold']:g}, the {question_count:,} questions "
        f"get {format_count(answers['questions'], 'answer')} ({answers['correct']:,} right) and "
        f"{format_count(suggestions['questions'], 'suggestion')} "
        f"({suggestions['correct']:,} right), and {others['questions']:,} get neither "
        f"({others['unanswerable']:,} unanswerable).",
        f"Confidence tells {unanswerable} from the rest with an AUC of {metrics['auc']:.3f}.",
        recommendation,
    ]


def format_table(summary: dict[str, Any]) -> str:
    """Return `summary` as text for a terminal."""
    lines = [
        format_heading(summary),
        f"Query: {format_query(summary)}",
        "",
        _format_row("", [title for title, _ in METRIC_COLUMNS.values()]),
    ]
    for name, system in (("BM25", "bm25"), ("re-ranked", "reranked")):
        cells = [format(summary[system][key], spec) for key, (_, spec) in METRIC_COLUMNS.items()]
        lines.append(_format_row(name, cells))
    lines += ["", summary["verdict"], *format_notes(summary)]
    if sweep := summary["sweep"]:
        lines += ["", _format_row("window", _format_cells(sweep, "window", "d"))]
        lines += [_format_row(key, _format_cells(sweep, key.lower())) for key in ("P@1", "recall")]
        count = sweep[0]["queries"]
        lines.append(f"On {count:,} questions, a window of {summary['enough_window']} is enough.")
    if metrics := summary["answer"]:
        points = metrics["curve"][10:100:10]
        lines.append("")
        for key, spec in (("threshold", ".1f"), ("coverage", ".3f"), ("precision", ".3f")):
            lines.append(_format_row(key, _format_cells(points, key, spec), width=7))
    return "\n".join(lines + format_answer_notes(summary))


def write_trec_files(reports: Sequence[Report], directory: Path) -> None:
    """Write the qrels, the BM25 run, and one run for each of `reports` into `directory`.

    Ids are percent-encoded, since the format splits at spaces. Scores only encode the order.
    """
    directory.mkdir(parents=True, exist_ok=True)
    results = reports[0].results
    qrels = [f"q{n} 0 {quote(result.query.id)} 1\n" for n, result in enumerate(results, 1)]
    (directory / "qrels.txt").write_text("".join(qrels))
    runs = {"bm25": [result.bm25 for result in results]}
    for number, report in enumerate(reports, 1):
        name = "reranked" if number == 1 else f"reranked-{number}"
        runs[name] = [result.reranked for result in report.results]
    for name, rankings in runs.items():
        lines = (
            f"q{n} Q0 {quote(entry_id)} {rank} {1 / rank:.4f} {name}\n"
            for n, ranking in enumerate(rankings, 1)
            for rank, (entry_id, _) in enumerate(ranking.top_hits, 1)
        )
        (directory / f"{name}.run").write_text("".join(lines))


def _format_row(name: str, cells: Sequence[str], width: int = 11) -> str:
    return name.ljust(10) + "".join(cell.rjust(width) for cell in cells)


def _format_cells(points: Sequence[dict[str, Any]], key: str, spec: str = ".3f") -> list[str]:
    return ["-" if point[key] is None else format(point[key], spec) for point in points]
