"""Serve the searches of one request: plan each, find its dense candidates, and execute it."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from ..dsl.batch import Batch, Search
from ..dsl.filter_path import ResponseFilter, plan_response_filter
from ..dsl.keys import DocumentKey
from ..dsl.outcome import Outcome, Skip
from ..dsl.partition import find_partition_values
from ..dsl.plan import SearchPlan, plan_search
from ..dsl.request import Request
from ..dsl.response import Response, summarize_pages
from ..dsl.schema import Schema
from ..dsl.strategy import FetchStrategy, add_dense_candidates, supports_two_phase_fetch
from ..engine.catalog import IndexCatalog
from ..engine.client import Upstream
from ..engine.errors import UpstreamConnectionError, UpstreamStatusError
from ..model import codec
from ..ranking.query import Query
from ..ranking.rank import Verdict
from ..ranking.ranker import Ranker
from ..settings import Settings
from ..threads import run_in_thread
from ..vector_index import IndexView, Reason, VectorIndexRegistry
from .dispatch import dispatch_searches
from .executor import SearchExecutor, SearchOutput, relay_search
from .guard import match_index_patterns
from .retrieval import Retriever, build_schema, create_retriever, list_document_fields
from .telemetry import ServedSearch, Trace

MAX_INLINE_CHARACTERS = 200  # a longer text is encoded in a thread
MAX_OWN_VIEWS = 8  # a search of more names uses the vector indices of their patterns
LARGE_HIT_BYTES = 2000  # from this size, fetching the whole window costs more than a second request
LARGE_HIT_TTL_SECONDS = 60.0


class SearchReport(NamedTuple):
    """What happened to one search."""

    outcome: Outcome
    dense_skip_reason: str | None  # None if it got dense retrieval
    plan: SearchPlan | None = None
    output: SearchOutput | None = None

    @classmethod
    def from_outcome(cls, outcome: Outcome) -> "SearchReport":
        """Return the report of a search that has no plan, for the reason `outcome`."""
        return cls(outcome, dense_skip_reason=outcome)

    @property
    def confidence(self) -> float | None:
        ranking = self.output and self.output.ranking
        return ranking.confidence if ranking and self.outcome is Outcome.RERANKED else None

    def get_verdict(self, threshold: float, title: str = "") -> Verdict | None:
        """Return the verdict of `Ranking.get_verdict`, or None if the search was not re-ranked."""
        ranking = self.output and self.output.ranking
        is_reranked = self.outcome is Outcome.RERANKED
        return ranking.get_verdict(threshold, title) if ranking and is_reranked else None


class _PreparedSearch(NamedTuple):
    executor: SearchExecutor
    strategy: FetchStrategy
    dense_skip_reason: str | None


@dataclass(frozen=True)
class _RequestScope:
    """One request's options, and the results that its searches share, as a UI's facets do."""

    batch: Batch
    trace: Trace
    hybrid: bool
    explain: bool
    views: dict[str, list[IndexView]] = field(default_factory=dict)
    queries: dict[Hashable, Query] = field(default_factory=dict)
    dense_candidates: dict[Hashable, tuple[DocumentKey, ...]] = field(default_factory=dict)


class SearchService:
    """It keeps nothing about a request, and is safe to share between threads."""

    def __init__(
        self,
        engine: Upstream,
        catalog: IndexCatalog,
        ranker: Ranker,
        vector_indices: VectorIndexRegistry,
        settings: Settings,
    ) -> None:
        self._engine, self._catalog, self._ranker = engine, catalog, ranker
        self._vector_indices, self._settings = vector_indices, settings
        # It selects a two-phase fetch, which saves time and changes no response.
        self._indices_with_large_hits: TTLCache[str, None] = TTLCache(1024, LARGE_HIT_TTL_SECONDS)
        self._lock = threading.Lock()

    def run(
        self, batch: Batch, trace: Trace, *, hybrid: bool, explain: bool = False
    ) -> tuple[Response, list[SearchReport]]:
        """Return the response to `batch`, and a report on each of its searches.

        `hybrid` enables the vector index, and `explain` adds `_esrerank` to the ranked hits. If the
        proxy itself fails, the response is the engine's own.
        """
        try:
            response, reports = self._execute_batch(_RequestScope(batch, trace, hybrid, explain))
        except UpstreamStatusError as error:
            response, reports = error.response, _report_all(batch, Outcome.ENGINE_ERROR)
        except UpstreamConnectionError:
            trace.record_outcomes([Outcome.ENGINE_ERROR] * len(batch.searches))
            raise
        except Exception as error:  # whatever failed, BM25's order is still useful
            trace.record_error(error)
            response, reports = self._send(batch.request, trace), _report_all(batch, Outcome.ERROR)
        trace.record_outcomes([report.outcome for report in reports])
        threshold = self._settings.threshold
        trace.record_served_searches(partial(_list_served_searches, reports, response, threshold))
        return response, reports

    def fetch_schema(self, indices: str, headers: Mapping[str, str]) -> Schema:
        """Return the title and body fields of `indices`, for the caller with `headers`."""
        return self._fetch_schema(indices, self._find_views(indices, headers), headers, set())

    def has_large_hits(self, indices: str) -> bool:
        """Return whether a recent search of `indices` returned hits of LARGE_HIT_BYTES or more."""
        with self._lock:
            return indices in self._indices_with_large_hits

    def _execute_batch(self, scope: _RequestScope) -> tuple[Response, list[SearchReport]]:
        batch, send = scope.batch, partial(self._send, trace=scope.trace)
        response_filter = plan_response_filter(batch, partial(self._list_text_fields, scope))
        searches = [self._prepare_search(s, response_filter, scope) for s in batch.searches]
        skipped = [search for search in searches if isinstance(search, SearchReport)]
        if len(skipped) == len(searches):
            return send(batch.request), skipped

        steps = [
            relay_search(s.outcome) if isinstance(s, SearchReport) else s.executor.run(s.strategy)
            for s in searches
        ]
        response, outputs = dispatch_searches(batch, steps, response_filter, send)
        return response, list(map(self._report_search, searches, outputs))

    def _prepare_search(
        self, search: Search, response_filter: ResponseFilter, scope: _RequestScope
    ) -> _PreparedSearch | SearchReport:
        """Plan `search` and choose its first strategy, or report why it is relayed unchanged."""
        try:
            plan = self._plan_search(search, response_filter, scope)
        except Skip as skip:
            return SearchReport.from_outcome(skip.outcome)

        partition_field = self._settings.partition_field or ""
        partitions = find_partition_values(search.body["query"], partition_field)
        views = self._get_views(search.indices, scope)
        retriever = create_retriever(self._ranker, views, plan.schema, partitions)
        query = self._encode_query(plan, retriever, scope)
        has_unknown_words = plan.outcome is Outcome.RERANKED and not len(query.vectors)
        outcome = Outcome.UNKNOWN_WORDS if has_unknown_words else plan.outcome
        strategy = FetchStrategy(outcome, self._settings.window)

        dense_skip_reason = plan.dense_skip_reason or retriever.dense_skip_reason
        if scope.hybrid and not plan.dense_skip_reason:
            scope.trace.record_dense_retrieval(available=not dense_skip_reason)
        if not dense_skip_reason:
            keys = self._find_dense_candidates(plan, query, retriever, scope)
            strategy = add_dense_candidates(
                strategy, plan, keys, can_boost=response_filter.has_keys
            )
        if outcome is not Outcome.RERANKED and not strategy.dense_candidates:
            return SearchReport(outcome, dense_skip_reason, plan)

        is_page_small = 2 * (plan.page.stop - plan.page.start) <= strategy.window_size
        is_fetch_expensive = self.has_large_hits(search.indices) or (
            is_page_small and _has_expensive_highlights(plan)
        )
        has_keys = response_filter.has_keys and not search.has_no_stored_fields
        strategy = replace(
            strategy,
            two_phase_fetch=is_fetch_expensive
            and supports_two_phase_fetch(plan, strategy.window_size),
            fetch_text=bool(retriever.dense_skip_reason) or not has_keys,
        )
        executor = SearchExecutor(
            plan, query, retriever, scope.trace, scope.explain, response_filter.keep_empty_hits
        )
        return _PreparedSearch(executor, strategy, dense_skip_reason)

    def _plan_search(
        self, search: Search, response_filter: ResponseFilter, scope: _RequestScope
    ) -> SearchPlan:
        """Return the plan for `search`, or raise Skip."""
        request = scope.batch.request

        def fetch_schema(query_fields: set[str]) -> Schema:
            views = self._get_views(search.indices, scope)
            with scope.trace.measure_stage("engine"):
                return self._fetch_schema(search.indices, views, request.headers, query_fields)

        if not match_index_patterns(search.indices, self._settings):
            raise Skip(Outcome.OTHER_INDEX)
        plan = plan_search(search, self._settings, fetch_schema, is_count=request.route.is_count)
        if reason := response_filter.skip_reason:
            raise Skip(reason if plan.outcome is Outcome.RERANKED else plan.outcome)
        return plan

    def _get_views(self, indices: str, scope: _RequestScope) -> list[IndexView]:
        """All searches of a request use the same state of the vector index."""
        if scope.hybrid and indices not in scope.views:
            scope.views[indices] = self._find_views(indices, scope.batch.request.headers)
        return scope.views.get(indices, [])

    def _find_views(self, indices: str, headers: Mapping[str, str]) -> list[IndexView]:
        """Return the views for the caller with `headers`, who searches `indices`.

        A name under a configured pattern gets a vector index of its own, with the filter of an
        alias. Loading one is expensive, so the caller must be able to search that name.
        """
        patterns = match_index_patterns(indices, self._settings)
        names = []
        for name, pattern in zip(indices.split(","), patterns, strict=False):
            is_candidate = name != pattern and "*" not in name and len(patterns) <= MAX_OWN_VIEWS
            has_own_view = is_candidate and self._catalog.is_searchable(name, headers)
            names.append(name if has_own_view else pattern)
        views = list(map(self._vector_indices.get_view, dict.fromkeys(names)))
        return [view for view in views if view.unavailable_reason is not Reason.NO_INDEX] or views

    def _list_text_fields(self, scope: _RequestScope) -> list[str]:
        index_lists = {search.indices for search in scope.batch.searches}
        views = (self._get_views(indices, scope) for indices in index_lists)
        return sorted(
            {name for each in views for name in list_document_fields(each, self._settings)}
        )

    def _fetch_schema(
        self,
        indices: str,
        views: Sequence[IndexView],
        headers: Mapping[str, str],
        query_fields: set[str],
    ) -> Schema:
        fields = {
            codec.FIELD,
            codec.ID_FIELD,
            *(name for name in query_fields if not name.startswith("*")),
        }
        for name in list_document_fields(views, self._settings):
            fields |= {name, f"{name}.*"}
        version = [index.identity for view in views for index in view.indices]
        caps = self._catalog.fetch_field_caps(indices, fields, headers, version)
        return build_schema(views, caps, self._settings)

    def _encode_query(self, plan: SearchPlan, retriever: Retriever, scope: _RequestScope) -> Query:
        text, searches_other_fields = plan.user_text.text, plan.user_text.searches_other_fields
        key = (plan.search.indices, retriever.partitions, text, searches_other_fields)
        if key not in scope.queries:
            is_slow = scope.queries or len(text) > MAX_INLINE_CHARACTERS
            with scope.trace.measure_stage("encode"):
                encode = partial(
                    self._ranker.encode_query,
                    text,
                    searches_other_fields=searches_other_fields,
                    statistics=retriever.get_statistics(),
                )
                scope.queries[key] = run_in_thread(encode) if is_slow else encode()
        return scope.queries[key]

    def _find_dense_candidates(
        self, plan: SearchPlan, query: Query, retriever: Retriever, scope: _RequestScope
    ) -> tuple[DocumentKey, ...]:
        """They do not depend on the page or on other filters, so pages and facets agree."""
        is_sorted = plan.outcome is Outcome.SORT
        key = (plan.search.indices, retriever.partitions, plan.user_text.text, is_sorted)
        if key not in scope.dense_candidates:
            find = (
                retriever.find_equivalent_documents
                if is_sorted
                else retriever.find_dense_candidates
            )
            with scope.trace.measure_stage("nominate"):
                scope.dense_candidates[key] = find(query)
        return scope.dense_candidates[key]

    def _report_search(
        self, search: _PreparedSearch | SearchReport, output: SearchOutput
    ) -> SearchReport:
        if isinstance(search, SearchReport):
            return search
        plan, dense_skip_reason = search.executor.plan, search.dense_skip_reason
        window = output.window if output.strategy and not output.strategy.fetch_text else None
        if window and window.mean_hit_bytes >= LARGE_HIT_BYTES:
            with self._lock:
                self._indices_with_large_hits[plan.search.indices] = None
        kept_dense_candidates = output.strategy and output.strategy.dense_candidates
        if search.strategy.dense_candidates and not kept_dense_candidates:
            dense_skip_reason = Outcome.ENGINE_ERROR
        return SearchReport(output.outcome, dense_skip_reason, plan, output)

    def _send(self, request: Request, trace: Trace) -> Response:
        with trace.measure_stage("engine"):
            return self._engine.send(request)


def _has_expensive_highlights(plan: SearchPlan) -> bool:
    """Return whether `plan` highlights more than the titles, which is slow for a whole window."""
    highlight = plan.search.body.get("highlight")
    fields = highlight.get("fields", {}) if isinstance(highlight, dict) else {}
    return not isinstance(fields, dict) or not all(map(plan.schema.is_title, fields))


def _report_all(batch: Batch, outcome: Outcome) -> list[SearchReport]:
    return [SearchReport.from_outcome(outcome)] * len(batch.searches)


def _list_served_searches(
    reports: Sequence[SearchReport], response: Response, threshold: float
) -> list[ServedSearch]:
    """Return what users were shown, for the metrics and the log."""
    shown = [
        (position, report, report.plan)
        for position, report in enumerate(reports)
        if report.plan
        and report.plan.page.stop
        and report.outcome not in (Outcome.SIZE_ZERO, Outcome.NO_TEXT)
    ]
    if shown and response.status == 200:
        with suppress(msgspec.DecodeError, IndexError):  # a `filter_path` may remove anything
            pages = summarize_pages(response.body)
            return [
                ServedSearch(
                    plan.search.indices,
                    plan.user_text.text,
                    *pages[position],
                    start=None if plan.cursor else plan.page.start,
                    confidence=report.confidence,
                    reranked=report.outcome is Outcome.RERANKED,
                    verdict=report.get_verdict(threshold),
                )
                for position, report, plan in shown
            ]
    return []
