"""Run an evaluation's measurements, and summarize them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from esrerank.dsl.outcome import Outcome
from esrerank.dsl.values import Json
from esrerank.errors import InputError

from .answering import AnswerMetrics, compute_answer_metrics
from .checks import exclude_indexed_queries, resolve_entry_ids
from .metrics import (
    PairedDifference,
    compute_paired_difference,
    compute_ranking_metrics,
    compute_recall,
)
from .queries import LabeledQuery
from .replay import QueryResult, QueryRunner, extract_ranks, sample_queries

SWEEP_WINDOWS = (5, 10, 20, 50, 100, 200)
SWEEP_SAMPLE_SIZE = 500
SWEEP_TOLERANCE = 0.005  # in P@1, below the best window's

RunnerFactory = Callable[[int], QueryRunner]  # takes the window


class Report(NamedTuple):
    model: str
    template: Json
    excluded_count: int
    window: int
    results: list[QueryResult]
    latency: dict[str, dict[str, float]]
    sweep: list[dict[str, float]]
    answer_metrics: AnswerMetrics | None
    threshold: float | None  # the proxy's, or None without `answer_metrics`

    def build_summary(self) -> dict[str, Any]:
        """Return every figure, as `--json` prints it."""
        bm25_ranks, reranked_ranks = extract_ranks(self.results)
        change = compute_paired_difference(bm25_ranks, reranked_ranks)
        min_precision = max((point["p@1"] for point in self.sweep), default=0) - SWEEP_TOLERANCE
        windows = [point["window"] for point in self.sweep if point["p@1"] >= min_precision]
        return {
            "model": self.model,
            "query": self.template["query"],
            "queries": len(self.results),
            "left_out": self.excluded_count,
            "outcomes": Counter(result.outcome for result in self.results),
            "window": self.window,
            "recall_at_window": compute_recall(reranked_ranks, self.window),
            "bm25": compute_ranking_metrics(bm25_ranks) | self.latency["bm25"],
            "reranked": compute_ranking_metrics(reranked_ranks) | self.latency["reranked"],
            "change": msgspec.to_builtins(change),
            "verdict": format_verdict(change, "Re-ranking", "BM25"),
            "sweep": self.sweep,
            "enough_window": min(windows, default=None),
            "threshold": self.threshold,
            "answer": msgspec.to_builtins(self.answer_metrics),
        }


def build_report(
    model: str,
    runner: QueryRunner,
    queries: Sequence[LabeledQuery],
    total_count: int,
    create_runner: RunnerFactory | None,
) -> Report:
    """Measure `queries` through `runner`, whose proxy runs the model named `model`.

    `total_count` also counts the queries that the caller has excluded. `create_runner` makes the
    same proxy with another window; without it, there is no sweep.
    """
    resolved = resolve_entry_ids(runner.searcher, queries)
    test_queries = exclude_indexed_queries(runner.searcher, resolved, runner.text_fields)
    answerable = [query for query in test_queries if query.id]
    if not answerable:
        raise InputError("nothing to test: no question has an id and is not already indexed")
    results = runner.compare_rankings(answerable)
    if not any(result.bm25.top_hits or result.reranked.top_hits for result in results):
        raise InputError("no question got any hit: check the fields that --query or --field names")
    if all(result.outcome != Outcome.RERANKED for result in results):
        raise InputError(f"no question was re-ranked: the first was {results[0].outcome}")
    latency = runner.measure_latency(answerable)
    sweep = _run_sweep(create_runner, answerable, runner.window) if create_runner else []
    answer_metrics, threshold = None, None
    if len(answerable) < len(test_queries):
        predictions, threshold = runner.fetch_predictions(test_queries)
        answer_metrics = compute_answer_metrics(predictions)
    return Report(
        model=model,
        template=runner.template,
        excluded_count=total_count - len(test_queries),
        window=runner.window,
        results=results,
        latency=latency,
        sweep=sweep,
        answer_metrics=answer_metrics,
        threshold=threshold,
    )


def compare_reports(first: Report, second: Report) -> dict[str, Any]:
    """Return the change in re-ranked P@1 from `first` to `second`, and a verdict on it."""
    _, first_ranks = extract_ranks(first.results)
    _, second_ranks = extract_ranks(second.results)
    change = compute_paired_difference(first_ranks, second_ranks)
    verdict = format_verdict(change, second.model, first.model)
    return {"change": msgspec.to_builtins(change), "verdict": verdict}


def format_verdict(change: PairedDifference, system: str, baseline: str) -> str:
    """Describe `change`, from `baseline` to `system`, and say if it is not significant."""
    if change.low > 0:
        finding = f"{system} is better than {baseline}"
    elif change.high < 0:
        finding = f"{system} is WORSE than {baseline}"
    elif change.gain:
        direction = "better" if change.gain > 0 else "WORSE"
        finding = f"{system} did {direction} than {baseline} here, but that may be chance"
    else:
        finding = f"{system} did no better than {baseline}"
    return (
        f"{finding}: {change.format_interval()}. "
        f"The answer moved up for {change.wins:,} questions and down for {change.losses:,}."
    )


def _run_sweep(
    create_runner: RunnerFactory, queries: Sequence[LabeledQuery], current_window: int
) -> list[dict[str, float]]:
    sample = sample_queries(queries, SWEEP_SAMPLE_SIZE)
    points = []
    for window in sorted({*SWEEP_WINDOWS, current_window}):
        rankings = create_runner(window).fetch_rankings(sample)
        ranks = np.array([ranking.rank for ranking, _ in rankings])
        metrics = {"p@1": compute_recall(ranks, 1), "recall": compute_recall(ranks, window)}
        points.append({"window": window, "queries": len(sample), **metrics})
    return points
