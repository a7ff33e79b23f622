"""How one attempt fetches the hits of a search, and every reason for a further attempt."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from ..ranking.query import DENSE_TOP_K
from ..settings import MAX_WINDOW
from .boost import ScoreBoost
from .keys import DocumentKey
from .outcome import Outcome
from .plan import SearchPlan
from .values import contains_pattern, replace_at_paths

# A suggester's options are fetched as hits are, and the others would hide the ids or regroup them.
SINGLE_PHASE_KEYS = {"collapse", "filter_path", "stored_fields", "suggest"}

READS_SCORES = re.compile(rb'"top_hits"|"inner_hits"|sampler"|\b_score\b')
_HAS_BOOST = re.compile(rb'"boost"')


class RetryReason(StrEnum):
    """Why an attempt was discarded. Each reason disables an option for all later attempts."""

    ENGINE_ERROR = "engine-error"  # the rewritten request failed: see `select_fallback`
    MISSING_TEXT = "missing-text"  # the vector index lacks a hit, which must be encoded
    INEXACT_BOOST = "inexact-boost"  # the scores are too large or too small for an additive boost
    NARROW_FILTER = "narrow-filter"  # a filter removed most of the boosted dense candidates
    PAST_WINDOW = "past-window"  # the page turned out to start after the window
    PAGE_CHANGED = "page-changed"  # a hit changed before the page's documents were fetched


@dataclass(frozen=True, slots=True)
class FetchStrategy:
    outcome: Outcome  # unless it is RERANKED, the engine orders the hits and cuts the page
    bm25_window_size: int
    dense_candidates: tuple[DocumentKey, ...] = ()  # nearest first
    boost: ScoreBoost = ScoreBoost()  # noqa: RUF009
    can_oversample: bool = False  # further dense candidates may still be boosted
    needs_group_top_hits: bool = False  # under `collapse`, they have yet to be chosen
    two_phase_fetch: bool = False  # the window is fetched without documents, and then the page
    fetch_text: bool = False  # the window is fetched with each hit's text and stored encoding

    @property
    def window_size(self) -> int:
        """It never depends on the page, or pages would repeat and skip hits."""
        return min(self.bm25_window_size + len(self.boost.keys), MAX_WINDOW)


class Retry(Exception):
    """Raised when an attempt cannot produce the page. The next attempt uses `strategy`."""

    def __init__(self, reason: RetryReason, strategy: FetchStrategy) -> None:
        super().__init__(reason)
        self.reason, self.strategy = reason, strategy


def supports_two_phase_fetch(plan: SearchPlan, window_size: int) -> bool:
    """Return whether fetching the page of `plan` separately is possible, and fetches less."""
    options = [*plan.search.body, *plan.search.params]
    return (
        plan.page.stop - plan.page.start < window_size
        and SINGLE_PHASE_KEYS.isdisjoint(options)
        and not any(name.startswith("_source") for name in plan.search.params)
    )


def add_dense_candidates(
    strategy: FetchStrategy, plan: SearchPlan, keys: tuple[DocumentKey, ...], *, can_boost: bool
) -> FetchStrategy:
    """Return `strategy` with the dense candidates `keys`, the nearest of which are boosted.

    `can_boost` is False if the response will not identify its hits.
    """
    is_reranked = strategy.outcome is Outcome.RERANKED
    if not (keys and can_boost and is_reranked and _supports_score_boost(plan)):
        return replace(strategy, dense_candidates=keys)
    return replace(
        strategy,
        dense_candidates=keys,
        boost=ScoreBoost(keys[:DENSE_TOP_K], _supports_additive_boost(plan)),
        can_oversample=len(keys) > DENSE_TOP_K,
        needs_group_top_hits="collapse" in plan.search.body,
    )


def select_fallback(strategy: FetchStrategy) -> FetchStrategy:
    """Return `strategy` without one of the options that may have made a request fail.

    When none is left, the result sends the caller's search unchanged.
    """
    is_reranked = strategy.outcome is Outcome.RERANKED
    if is_reranked and strategy.two_phase_fetch:
        return replace(strategy, two_phase_fetch=False)
    if is_reranked and strategy.boost.is_additive:  # it repeats the constraints once more
        return disable_additive_boost(strategy)
    if strategy.dense_candidates:
        outcome = strategy.outcome
        return FetchStrategy(outcome, strategy.bm25_window_size, fetch_text=strategy.fetch_text)
    return FetchStrategy(Outcome.ENGINE_ERROR, strategy.bm25_window_size)


def disable_additive_boost(strategy: FetchStrategy) -> FetchStrategy:
    """Return `strategy` with a multiplicative boost of the same documents."""
    return replace(strategy, boost=ScoreBoost(strategy.boost.keys))


def oversample_dense_candidates(strategy: FetchStrategy, passed_count: int) -> FetchStrategy:
    """Return `strategy` with enough boosted candidates that about DENSE_TOP_K pass the filter.

    `passed_count` is how many of the nearest DENSE_TOP_K passed it.
    """
    boosted_count = int(DENSE_TOP_K**2 / max(passed_count, 0.5))
    keys = strategy.dense_candidates[:boosted_count]
    return replace(strategy, boost=replace(strategy.boost, keys=keys), can_oversample=False)


def _supports_score_boost(plan: SearchPlan) -> bool:
    """Return False if a boosted score would be visible in the hits, or could not be restored."""
    search = plan.search
    per_hit_options = [search.body.get(key) for key in ("collapse", "script_fields")]
    return not (
        plan.scoring_query.has_own_ranking
        or contains_pattern([per_hit_options, search.get_list("sort")[1:]], READS_SCORES)
        or "include_named_queries_score" in search.params
        or search.has_no_stored_fields  # which hides the ids
    )


def _supports_additive_boost(plan: SearchPlan) -> bool:
    """Return False if the addend would be multiplied, or be missing from a hit that is ranked."""
    body, scoring_query = plan.search.body, plan.scoring_query
    enclosing_query = replace_at_paths(body["query"], [scoring_query.path], lambda _: {})
    return not (
        scoring_query.multipliers
        or body.keys() & {"collapse", "indices_boost"}
        or contains_pattern(enclosing_query, _HAS_BOOST)
    )
