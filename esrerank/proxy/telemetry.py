"""Prometheus metrics, and a log of JSON lines on stderr.

The log has no header, body or URL, and has query texts only under `--log-queries`. If
PROMETHEUS_MULTIPROC_DIR is set, as it is under `serve`, the metrics are summed over all workers.
"""

import logging
import os
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from time import perf_counter
from typing import Any

import msgspec
import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily

from ..dsl.outcome import Outcome
from ..errors import EsrerankError
from ..settings import Settings
from . import metric_files

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10)
# Intermediaries drop a response whose headers exceed 4 kB.
MAX_HEADER_BYTES, MAX_CANDIDATES_HEADER_BYTES = 3000, 500

metric_files.configure_storage()
_registry = prometheus.CollectorRegistry()


def _create_counter(name: str, description: str, *labels: str) -> prometheus.Counter:
    return prometheus.Counter(f"esrerank_{name}", description, labels, registry=_registry)


_responses = _create_counter("replies", "Responses, by HTTP status.", "status")
_searches = _create_counter("searches", "Searches, by outcome and reason.", "outcome", "reason")
_hits = _create_counter("hits", "Ranked hits, by the source of their embeddings.", "vectors")
_scans = _create_counter("scans", "Dense retrievals, by the vector index's state.", "vectors")
_retries = _create_counter("engine_retries", "Extra engine requests, by reason.", "reason")
_unanswered = _create_counter("unanswered", "First pages with no hit or no good answer.", "reason")
_verdicts = _create_counter("verdicts", "Re-ranked first pages, by verdict.", "verdict")
_clicks = _create_counter("clicks", "Clicks that were logged.")
_gpu_faults = _create_counter("gpu_faults", "GPU failures that fell back to the CPU.")
_stage_seconds = prometheus.Histogram(
    "esrerank_stage_seconds", "Time in each stage.", ["stage"], buckets=BUCKETS, registry=_registry
)


class ServedSearch(msgspec.Struct, omit_defaults=True):
    """A search as its user saw it. The field names are keys of the log that `learn` reads."""

    index: str
    text: str
    ids: list[str] | None
    total: int | None
    start: int | None = msgspec.field(name="from")  # None with `search_after`
    confidence: float | None
    reranked: bool
    answer: bool = False
    verdict: str | None = None  # None unless it was re-ranked


class Trace:
    """The telemetry of one request. The proxy writes to it, and never reads it back."""

    def __init__(self) -> None:
        self._outcomes: Sequence[Outcome] = ()
        self._get_served_searches: Callable[[], Sequence[ServedSearch]] = tuple
        self._durations: defaultdict[str, float] = defaultdict(float)
        # Keyed by a counter followed by its label values.
        self._increments: defaultdict[tuple[Any, ...], int] = defaultdict(int)
        self._error: BaseException | None = None

    def measure_stage(self, name: str) -> "_StageTimer":
        """Return a context manager that adds its duration to the stage `name`."""
        return _StageTimer(self._durations, name)

    def record_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Set the request's `outcomes`, one for each search."""
        self._outcomes = outcomes

    def record_served_searches(self, get_searches: Callable[[], Sequence[ServedSearch]]) -> None:
        """Register `get_searches`, which is called after the response has been sent."""
        self._get_served_searches = get_searches

    def record_hit_counts(self, stored: int, encoded: int, missing: int) -> None:
        """Count the hits whose embeddings were `stored`, `encoded` on demand, or `missing`."""
        self._increments[_hits, "stored"] += stored
        self._increments[_hits, "encoded"] += encoded
        self._increments[_hits, "missing"] += missing

    def record_dense_retrieval(self, *, available: bool) -> None:
        """Count a search that needed the vector index, by whether that was `available`."""
        self._increments[_scans, "available" if available else "unavailable"] += 1

    def record_retry(self, reason: str, count: int = 1) -> None:
        """Count `count` extra engine requests that were sent for `reason`."""
        self._increments[_retries, reason] += count

    def record_error(self, error: BaseException) -> None:
        """Attach `error` to the request's log line."""
        self._error = error

    def publish(self, status: int, settings: Settings, **fields: Any) -> None:
        """Update the metrics, and log the request with its HTTP `status` and further `fields`."""
        served_searches = self._get_served_searches()
        with suppress(OSError):  # the health endpoint reports unusable metric files
            self._update_metrics(status, served_searches)

        fields["status"] = status
        fields["outcomes"] = [_format_outcome(outcome) for outcome in self._outcomes]
        fields["ms"] = {name: round(1000 * value, 2) for name, value in self._durations.items()}
        if settings.log_queries:
            fields["searches"] = served_searches
        if error := self._error:
            # The messages of other libraries' exceptions may quote the query text.
            may_log_message = settings.log_queries or isinstance(error, EsrerankError)
            frames = traceback.extract_tb(error.__traceback__)
            fields["error"] = repr(error) if may_log_message else type(error).__name__
            fields["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        write_log("error" if error else "info", "request", **fields)

    def _update_metrics(self, status: int, served_searches: Sequence[ServedSearch]) -> None:
        increments = self._increments
        increments[_responses, status] += 1
        for outcome in self._outcomes:
            labels = (outcome, "") if outcome is Outcome.RERANKED else ("skipped", outcome)
            increments[_searches, *labels] += 1
        for search in served_searches:
            if search.start != 0:
                continue
            if search.verdict:
                increments[_verdicts, search.verdict] += 1
            # `answer` with a `size` of 0 returns no ids, although it had hits.
            if search.total == 0 or (search.ids == [] and not search.confidence):
                increments[_unanswered, "no-hits"] += 1
            elif search.verdict == "none":
                increments[_unanswered, "no-good-answer"] += 1

        metric_files.check_files()
        for key, increment in increments.items():
            series = _get_series(*key)  # created even for 0, so that it is exported
            if increment:
                series.inc(increment)
        for stage, seconds in self._durations.items():
            _get_series(_stage_seconds, stage).observe(seconds)


class _StageTimer:
    """Adds the duration of a `with` block, at a third of the cost of `contextmanager`."""

    def __init__(self, durations: defaultdict[str, float], stage: str) -> None:
        self._durations, self._stage = durations, stage

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *_: object) -> None:
        self._durations[self._stage] += perf_counter() - self._start


def format_outcome_header(outcomes: Sequence[Outcome]) -> str:
    """Return the X-Esrerank value: a label for each of `outcomes`, or else a count per label."""
    return _join_labels([_format_outcome(outcome) for outcome in outcomes], MAX_HEADER_BYTES)


def format_candidates_header(dense_skip_reasons: Sequence[str | None]) -> str:
    """Return the X-Esrerank-Candidates value for searches with these `dense_skip_reasons`."""
    labels = [f"bm25:{reason}" if reason else "hybrid" for reason in dense_skip_reasons]
    return _join_labels(labels, MAX_CANDIDATES_HEADER_BYTES)


def _join_labels(labels: Sequence[str], max_bytes: int) -> str:
    header = ",".join(labels)
    if len(header) <= max_bytes:
        return header
    return ",".join(f"{label}*{count}" for label, count in Counter(labels).items())


def _format_outcome(outcome: Outcome) -> str:
    return outcome if outcome is Outcome.RERANKED else f"skipped:{outcome}"


@cache
def _get_series(metric: Any, *labels: object) -> Any:
    """Cached, because `metric.labels` costs more than an increment."""
    return metric.labels(*labels)


class _LagCollector:
    """Exports a gauge that is computed at scrape time, and so needs no metric file."""

    def __init__(self, lag_seconds: Mapping[str, float]) -> None:
        self._lag_seconds = lag_seconds

    def collect(self) -> list[GaugeMetricFamily]:
        gauge = GaugeMetricFamily(
            "esrerank_vector_index_lag_seconds", "How stale the vector index is.", labels=["index"]
        )
        for index, seconds in self._lag_seconds.items():
            gauge.add_metric([index], seconds)
        return [gauge]


def render_metrics(lag_seconds: Mapping[str, float]) -> bytes:
    """Return all metrics in Prometheus's text format. `lag_seconds` is keyed by index name."""
    counters = metric_files.create_collector() or _registry
    return b"".join(map(prometheus.generate_latest, [counters, _LagCollector(lag_seconds)]))


def record_gpu_fault() -> None:
    """Count one GPU failure."""
    with suppress(OSError):
        _gpu_faults.inc()


def record_click(**fields: Any) -> None:
    """Log a click with `fields`, and count it."""
    write_log("info", "click", **fields)
    with suppress(OSError):
        _clicks.inc()


def write_log(level: str, message: str, **fields: Any) -> None:
    """Write one JSON line with `level`, `message` and `fields` to stderr."""
    line = {"time": datetime.now(UTC), "level": level, "message": message, "pid": os.getpid()}
    with suppress(OSError):  # stderr may be a file on a full disk
        sys.stderr.write(msgspec.json.encode(line | fields).decode() + "\n")


class JsonLogHandler(logging.Handler):
    """Writes gunicorn's log records in the same format."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        for prefix in ("Invalid request", "Error handling request"):
            if message.startswith(prefix):  # the rest quotes the request
                message = prefix
        write_log(record.levelname.lower(), message)
