"""Decide what the proxy can do with a search. It rewrites one only if it knows its every key."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..settings import Settings
from .batch import Search
from .clauses import ScoringQuery, parse_scoring_query
from .outcome import DenseSkipReason, Outcome, Skip
from .schema import Schema
from .text import UserText, find_user_text
from .values import contains_pattern, decode_json

SUPPORTED_KEYS = set(
    # In the body, and some of them in the URL.
    "_source aggregations aggs collapse derived docvalue_fields fields from highlight "
    "indices_boost min_score post_filter query runtime_mappings script_fields search_after "
    "seq_no_primary_term size sort stats stored_fields suggest terminate_after timeout "
    "track_scores track_total_hits version "
    # In the URL, or in an _msearch header.
    "_source_exclude_vectors _source_excludes _source_includes allow_no_indices "
    "allow_partial_search_results batched_reduce_size cancel_after_time_interval "
    "ccs_minimize_roundtrips error_trace expand_wildcards filter_path human ignore_throttled "
    "ignore_unavailable include_named_queries_score index indices max_concurrent_searches "
    "max_concurrent_shard_requests phase_took pre_filter_shard_size preference pretty "
    "request_cache rest_total_hits_as_int routing search_type suggest_field suggest_mode "
    "suggest_size suggest_text typed_keys".split()
)
SUPPORTED_VALUES = {"explain": (False, "false"), "profile": (False, "false"), "format": ("json",)}
SKIP_REASONS = {
    **dict.fromkeys(["pit", "scroll", "slice"], Outcome.CURSOR),
    **dict.fromkeys(["knn", "rank", "retriever", "sub_searches"], Outcome.VECTOR),
    **dict.fromkeys(["rescore", "search_pipeline"], Outcome.OWN_RANKING),
}
VALUE_TYPES = {
    **dict.fromkeys(["docvalue_fields", "fields", "search_after"], list),
    **dict.fromkeys(["derived", "runtime_mappings", "script_fields"], dict),
}
SCORE_SORTS = [
    "_score",
    "_score:desc",
    *({"_score": order} for order in ("desc", {"order": "desc"}, {})),
]

# A dense candidate has no score to pass a `min_score`, `terminate_after` asks whether a match
# exists, and the rewritten query would repeat `inner_hits`.
EXACT_SEARCH_KEYS = {"min_score", "terminate_after"}
_EXACT_QUERY_KEYS = re.compile(rb'"min_score"|"inner_hits"')
_DESCENDING = re.compile("desc$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SearchPlan:
    """What a search asks for. It is the same for every attempt to fetch the hits."""

    search: Search
    schema: Schema
    scoring_query: ScoringQuery
    user_text: UserText
    outcome: Outcome  # a search that is not re-ranked may still get dense candidates
    dense_skip_reason: DenseSkipReason | None
    page: slice
    has_tie_breakers: bool  # its hits then have sort values, from which clients build cursors
    cursor: list[Any] | None  # `search_after`


def plan_search(
    search: Search,
    settings: Settings,
    get_schema: Callable[[set[str]], Schema],
    *,
    is_count: bool = False,
) -> SearchPlan:
    """Return the plan for `search`, or raise Skip if it must go to the engine unchanged.

    `get_schema` is given the fields that the query names. `is_count` marks a `_count` request.
    """
    options = {**search.body, **search.params}
    _check_supported(search, options)
    sort = [_normalize_sort(key) for keys in search.get_list("sort") for key in _split_sort(keys)]
    start, size = _parse_count(options.get("from", 0)), _parse_count(options.get("size", 10))
    cursor = decode_json(search.body.get("search_after"))

    outcome = Outcome.RERANKED
    if sort and sort[0] not in SCORE_SORTS:
        outcome = Outcome.SORT
    elif size == 0 or is_count:
        outcome = Outcome.SIZE_ZERO
    elif cursor is not None:
        has_tie_breaker_values = len(cursor) == len(sort) > 1
        if start or not has_tie_breaker_values or "collapse" in search.body:
            raise Skip(Outcome.CURSOR)

    try:
        scoring_query = parse_scoring_query(search.body.get("query"))
        if not scoring_query.clauses and not scoring_query.has_unsupported_syntax:
            raise Skip(Outcome.NO_TEXT)
        # A field that the search defines shadows a mapped one of the same name.
        runtime_fields = [*search.body.get("runtime_mappings", ()), *search.body.get("derived", ())]
        schema = get_schema(scoring_query.fields).mark_exact(runtime_fields)
        user_text = find_user_text(scoring_query, schema)
    except Skip as skip:
        raise Skip(skip.outcome if outcome is Outcome.RERANKED else outcome) from None

    dense_skip_reason = user_text.dense_skip_reason
    keeps_own_ranking = scoring_query.has_own_ranking and not settings.rerank_boosted
    if keeps_own_ranking and outcome is Outcome.RERANKED:
        outcome = Outcome.OWN_RANKING
    if (
        keeps_own_ranking
        or not EXACT_SEARCH_KEYS.isdisjoint(options)
        or contains_pattern(search.body["query"], _EXACT_QUERY_KEYS)
    ):
        dense_skip_reason = DenseSkipReason.EXACT_QUERY
    return SearchPlan(
        search,
        schema,
        scoring_query,
        user_text,
        outcome,
        dense_skip_reason,
        page=slice(start, start + size),
        has_tie_breakers=len(sort) > 1,
        cursor=cursor,
    )


def _check_supported(search: Search, options: dict[str, Any]) -> None:
    unsupported_keys = [
        key
        for key, value in options.items()
        if key not in SUPPORTED_KEYS and value not in SUPPORTED_VALUES.get(key, ())
    ]
    if unsupported_keys:
        reasons = (SKIP_REASONS[key] for key in unsupported_keys if key in SKIP_REASONS)
        raise Skip(next(reasons, Outcome.UNSUPPORTED))
    for key, value_type in VALUE_TYPES.items():
        if key in search.body and not isinstance(search.body[key], value_type):
            raise Skip(Outcome.UNSUPPORTED)  # the engine reports the error


def _split_sort(sort: Any) -> list[Any]:
    """One object may hold several sort keys."""
    return [{key: order} for key, order in sort.items()] if isinstance(sort, dict) else [sort]


def _normalize_sort(sort: Any) -> Any:
    """The engine reads `DESC` as `desc`."""
    if isinstance(sort, dict):
        return {key: _normalize_sort(value) for key, value in sort.items()}
    return _DESCENDING.sub("desc", sort) if isinstance(sort, str) else sort


def _parse_count(value: Any) -> int:
    digits = str(value)
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise Skip(Outcome.UNSUPPORTED)
    return int(digits)
