"""The steps of one search: retrieve the window, rank it, and build the page.

A step that needs the engine yields a request body and receives its result, so the code reads as one
search while `dispatch.py` sends the steps of an `_msearch` together. Every `yield` in this module
is one engine request. A search usually needs only the first, for the window. It needs another:

- under `collapse`, to choose each group's top hit (`_choose_group_top_hits`);
- under a `function_score`, for the site's factors (`_rank_window`);
- for an aggregation that reads scores (`_add_aggregations`);
- for the page's documents, if they are large, or few with highlighted bodies (`_fetch_documents`);
- when a step raises `Retry`, for one of the reasons in `dsl.strategy.RetryReason`, which the
  parsers in `dsl/window.py` detect.

Before these steps, `engine/catalog.py` requests `_field_caps` on a cache miss, and `lookups.py`
checks any document that the query reads by id.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Raw

from ..dsl import rewrite
from ..dsl.boost import Scores
from ..dsl.explanation import explain_hit
from ..dsl.outcome import Outcome
from ..dsl.page import (
    Page,
    build_page_result,
    move_pinned_hits_first,
    restore_max_score,
    select_page,
)
from ..dsl.plan import SearchPlan
from ..dsl.strategy import FetchStrategy, Retry, RetryReason, disable_additive_boost
from ..dsl.values import Json
from ..dsl.window import (
    CandidateWindow,
    boost_group_top_hits,
    parse_documents,
    parse_factors,
    parse_window,
    require_result,
)
from ..ranking.query import Query
from ..ranking.rank import Ranking, compute_scores, rank
from ..threads import run_in_thread
from .retrieval import Retriever
from .telemetry import Trace

MAX_ATTEMPTS = 10  # each option of a strategy can be disabled once
MAX_INLINE_HITS = 500  # a larger window is ranked in a thread

T = TypeVar("T")
# Yields a body, or None for the caller's own. Receives the result, or None if the request failed.
Steps = Generator[Json | None, Json | None, T]


class SearchOutput(NamedTuple):
    result: Json  # what the caller gets
    outcome: Outcome
    strategy: FetchStrategy | None = None  # of the attempt that succeeded
    window: CandidateWindow | None = None
    ranking: Ranking | None = None


class _RankedWindow(NamedTuple):
    ranking: Ranking
    bm25_scores: Scores
    factors: Scores | None  # of the site's `function_score`


def relay_search(outcome: Outcome) -> Steps[SearchOutput]:
    """Send the caller's search unchanged, and report `outcome` as the reason."""
    result = yield None
    assert result is not None, "the dispatcher resends an unchanged search until it has a result"
    return SearchOutput(result, outcome)


@dataclass(frozen=True, slots=True)
class SearchExecutor:
    plan: SearchPlan
    query: Query
    retriever: Retriever
    trace: Trace
    explain: bool
    keep_empty_hits: bool

    def run(self, strategy: FetchStrategy) -> Steps[SearchOutput]:
        """Execute the search, starting with `strategy`."""
        for _ in range(MAX_ATTEMPTS):
            try:
                return (yield from self._run_attempt(strategy))
            except Retry as retry:
                self.trace.record_retry(retry.reason)
                strategy = retry.strategy
        return (yield from relay_search(Outcome.ENGINE_ERROR))

    def _run_attempt(self, strategy: FetchStrategy) -> Steps[SearchOutput]:
        if strategy.needs_group_top_hits:
            strategy = yield from self._choose_group_top_hits(strategy)
        is_past_window = self.plan.page.start >= strategy.window_size
        if strategy.outcome is Outcome.RERANKED and is_past_window and not strategy.can_oversample:
            strategy = replace(strategy, outcome=Outcome.PAST_WINDOW)
        if strategy.outcome is not Outcome.RERANKED:
            return (yield from self._fetch_in_engine_order(strategy))

        window = yield from self._fetch_window(strategy)
        ranked = yield from self._rank_window(window, strategy)
        outcome, page = self._select_page(window, ranked)
        documents = yield from self._fetch_documents(window, page, strategy)
        result = self._build_result(window, ranked, page, documents, strategy)
        result = yield from self._add_aggregations(result, strategy)
        return SearchOutput(result, outcome, strategy, window, ranked.ranking)

    def _fetch_in_engine_order(self, strategy: FetchStrategy) -> Steps[SearchOutput]:
        """Add only the dense candidates, so that totals and facets agree with a ranked page's."""
        if not strategy.dense_candidates:
            output = yield from relay_search(strategy.outcome)
            return output._replace(strategy=strategy)
        strategy = disable_additive_boost(strategy)  # only a window shows whether it is accurate
        result = require_result((yield rewrite.build_hybrid_body(self.plan, strategy)), strategy)
        result = restore_max_score(result, strategy.boost)
        result = yield from self._add_aggregations(result, strategy)
        return SearchOutput(result, strategy.outcome, strategy)

    def _choose_group_top_hits(self, strategy: FetchStrategy) -> Steps[FetchStrategy]:
        """Rank the window without `collapse`, and boost the best hit of each group."""
        window = yield from self._fetch_window(strategy)
        ranked = yield from self._rank_window(window, strategy)
        order, _ = compute_scores(ranked.ranking.adjusted_distances, window.floor, ranked.factors)
        return boost_group_top_hits(window, order, self.plan, strategy)

    def _fetch_window(self, strategy: FetchStrategy) -> Steps[CandidateWindow]:
        result = require_result((yield rewrite.build_window_body(self.plan, strategy)), strategy)
        return parse_window(result, self.plan, strategy)

    def _rank_window(
        self, window: CandidateWindow, strategy: FetchStrategy
    ) -> Steps[_RankedWindow]:
        factors = None
        if self.plan.scoring_query.multipliers and window.size:
            result = yield rewrite.build_factor_body(self.plan, window.keys)
            factors = parse_factors(require_result(result, strategy), window, strategy)

        with self.trace.measure_stage("rank"):
            encodings = self.retriever.get_encodings(window)
            if None in encodings and not strategy.fetch_text:
                raise Retry(RetryReason.MISSING_TEXT, replace(strategy, fetch_text=True))
            bm25_scores = window.compute_bm25_scores(factors)
            ranking = self._rank_hits(window, encodings, bm25_scores)
        return _RankedWindow(ranking, bm25_scores, factors)

    def _rank_hits(
        self, window: CandidateWindow, known_encodings: Sequence[bytes | None], bm25_scores: Scores
    ) -> Ranking:
        ranker = self.retriever.ranker
        encodings, encoded_count = self.retriever.fill_missing_encodings(window, known_encodings)
        candidates = ranker.create_candidates(encodings, bm25_scores)
        ranked_count = window.size - candidates.missing_count
        encoded_count = min(encoded_count, ranked_count)  # a hit without text has an encoding too
        stored_count = ranked_count - encoded_count
        self.trace.record_hit_counts(stored_count, encoded_count, candidates.missing_count)
        pair_count = len(self.query.vectors) * candidates.vector_count
        if window.size > MAX_INLINE_HITS or ranker.scorer.should_use_gpu(pair_count):
            return run_in_thread(partial(rank, self.query, candidates))
        return rank(self.query, candidates)

    def _select_page(self, window: CandidateWindow, ranked: _RankedWindow) -> tuple[Outcome, Page]:
        outcome = Outcome.RERANKED
        order, scores = list(range(window.size)), window.scores[: window.size]
        if self.plan.user_text.may_be_filter and window.size > 1 and not np.ptp(ranked.bm25_scores):
            outcome = Outcome.NO_TEXT  # all scores are equal, so the `match` is a filter
        elif ranked.ranking.best is not None:
            order, scores = compute_scores(
                ranked.ranking.adjusted_distances, window.floor, ranked.factors
            )
            order, scores = move_pinned_hits_first(window, ranked.bm25_scores, order, scores)
        elif window.size:
            outcome = Outcome.NO_DOCUMENT_TEXT
        return outcome, select_page(window, order, scores, self.plan)

    def _fetch_documents(
        self, window: CandidateWindow, page: Page, strategy: FetchStrategy
    ) -> Steps[list[Raw]]:
        if not (strategy.two_phase_fetch and page.positions):
            return [window.hits.raw[position] for position in page.positions]
        keys = [window.hits.keys[position] for position in page.positions]
        result = require_result((yield rewrite.build_page_body(self.plan, keys)), strategy)
        return parse_documents(result, window, page.positions, strategy)

    def _build_result(
        self,
        window: CandidateWindow,
        ranked: _RankedWindow,
        page: Page,
        documents: Sequence[Raw],
        strategy: FetchStrategy,
    ) -> Json:
        explanations = {
            position: explain_hit(
                position,
                document,
                window,
                ranked.bm25_scores,
                ranked.factors,
                ranked.ranking,
                self.plan.schema.body_fields,
            )
            for position, document in zip(page.positions, documents, strict=True)
            if self.explain and position < window.size
        }
        return build_page_result(
            window,
            page,
            documents,
            explanations,
            rewrite.list_injected_paths(self.plan, strategy),
            keep_empty_hits=self.keep_empty_hits,
        )

    def _add_aggregations(self, result: Json, strategy: FetchStrategy) -> Steps[Json]:
        if not rewrite.needs_separate_aggregations(self.plan, strategy):
            return result
        separate = yield rewrite.build_aggregation_body(self.plan, strategy)
        separate = require_result(separate, strategy)
        return result | {key: separate[key] for key in separate.keys() & {"aggregations"}}
