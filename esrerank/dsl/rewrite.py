"""Build the request bodies that the engine gets in place of the caller's.

Dense candidates join a search inside its own query: the text clause becomes "this clause, or these
ids". Filters, access rules, facets and totals therefore stay the engine's work, and agree with the
hits.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..model import codec
from .batch import Search
from .boost import ScoreBoost
from .keys import MATCH_ALL, DocumentKey, build_key_filter
from .plan import SearchPlan
from .response import list_field_paths
from .strategy import READS_SCORES, FetchStrategy
from .values import Json, KeyPath, as_list, contains_pattern, matches_pattern, replace_at_paths

AGGREGATION_KEYS = {"aggregations", "aggs"}
PER_HIT_KEYS = set("_source docvalue_fields fields highlight script_fields stored_fields".split())
PER_SEARCH_KEYS = {*AGGREGATION_KEYS, "min_score", "search_after", "stats", "terminate_after"}
BOOL_KEYS = set("_name boost filter minimum_should_match must must_not should".split())
IDS_ONLY_OPTIONS = {"stored_fields": "_none_", "docvalue_fields": [codec.ID_FIELD]}

_ADDS_TO_HITS = re.compile(rb'"_name"|"inner_hits"')


def build_hybrid_body(plan: SearchPlan, strategy: FetchStrategy) -> Json:
    """Return the caller's body, with the dense candidates and the score boost of `strategy`."""
    body = plan.search.body
    if not strategy.dense_candidates:
        return body

    def add_dense_candidates(query: Json) -> Json:
        # The copy drops `_name`, or a dense candidate would report a match of the named clause.
        constraints = replace_at_paths(
            query, plan.user_text.relaxed_paths, lambda _: MATCH_ALL, drop_key="_name"
        )
        constraints = simplify_filter(constraints)
        return strategy.boost.build_query(query, constraints, strategy.dense_candidates)

    query = replace_at_paths(body["query"], [plan.scoring_query.path], add_dense_candidates)
    if needs_separate_aggregations(plan, strategy):
        body = _drop_keys(body, AGGREGATION_KEYS)
    return _replace_query(body, query)


def simplify_filter(query: Any) -> Any:
    """Return `query` with MATCH_ALL for each `bool` that matches every document.

    The engine would still evaluate the other clauses of such a `bool`, such as a UI's phrases.
    """
    if not (isinstance(query, dict) and isinstance(query.get("bool"), dict)):
        return query
    options = query["bool"]
    if not options.keys() <= BOOL_KEYS:  # the engine accepts other spellings, such as `mustNot`
        return query
    clauses = {
        occurrence: list(map(simplify_filter, as_list(options.get(occurrence))))
        for occurrence in ("must", "filter", "should")
    }
    required, minimum = clauses["must"] + clauses["filter"], options.get("minimum_should_match")
    is_should_satisfied = (minimum is None and bool(required)) or (
        minimum in (None, 1, "1") and MATCH_ALL in clauses["should"]
    )
    has_constraint = options.get("must_not") or any(each != MATCH_ALL for each in required)
    return MATCH_ALL if is_should_satisfied and not has_constraint else {"bool": options | clauses}


def build_window_body(plan: SearchPlan, strategy: FetchStrategy) -> Json:
    """Return the body that fetches the hits to rank, and any further hits up to the page's end."""
    body = _drop_keys(build_hybrid_body(plan, strategy), {"search_after"})
    if strategy.needs_group_top_hits:
        group_field = body["collapse"]["field"]
        body = _drop_keys(body, {"collapse", "suggest", *AGGREGATION_KEYS, *PER_HIT_KEYS})
        body |= {"_source": False, "docvalue_fields": [group_field]}
    elif strategy.two_phase_fetch:
        body = _drop_keys(body, PER_HIT_KEYS)
        has_id_doc_values = plan.schema.is_visible(codec.ID_FIELD) and not strategy.fetch_text
        body |= IDS_ONLY_OPTIONS if has_id_doc_values else {"_source": False}
    body["seq_no_primary_term"] = True  # by which the vector index knows a hit's version
    if strategy.fetch_text:
        body["docvalue_fields"] = [*body.get("docvalue_fields", ()), codec.FIELD]
        if text_fields := _select_text_fields(plan, body):
            body["fields"] = [*body.get("fields", ()), *text_fields]

    page, size = plan.page, strategy.window_size
    if page.start < size:
        size = max(size, page.stop)
    if plan.cursor:  # the page may start anywhere in the window
        size += page.stop
    return body | {"from": 0, "size": size}


def list_injected_paths(plan: SearchPlan, strategy: FetchStrategy) -> list[KeyPath]:
    """Return the paths in a hit of the page that the caller did not ask for."""
    search, paths = plan.search, list[KeyPath]()
    if {**search.body, **search.params}.get("seq_no_primary_term") not in (True, "true", ""):
        paths += [("_seq_no",), ("_primary_term",)]
    if strategy.fetch_text and not strategy.two_phase_fetch:
        fields = [codec.FIELD, *_select_text_fields(plan, search.body)]
        paths += [("fields", *path) for name in fields for path in list_field_paths(name)]
    return paths


def _select_text_fields(plan: SearchPlan, body: Json) -> list[str]:
    """Return the text fields to add to the `fields` of `body`, which ignores `_source` filters."""
    search = Search(plan.search.indices, body, plan.search.params)
    if search.has_no_stored_fields:
        return []
    requested = [
        str(entry.get("field") if isinstance(entry, dict) else entry)
        for key in ("fields", "docvalue_fields", "stored_fields")
        for entry in search.get_list(key)
    ]
    requested += body.get("script_fields", ())
    return [
        field
        for field in (*plan.schema.title_fields, *plan.schema.body_fields)
        if not any(matches_pattern(field, pattern) for pattern in requested)
    ]


def build_page_body(plan: SearchPlan, keys: Sequence[DocumentKey]) -> Json:
    """Return the body that fetches the documents `keys` as the caller asked for them."""
    body = _drop_keys(plan.search.body, PER_SEARCH_KEYS)
    clauses = {"filter": build_key_filter(keys)}
    if "script_fields" in body or contains_pattern(body["query"], _ADDS_TO_HITS):
        clauses["should"] = body["query"]  # it adds to the hits, so the engine must run it again
    return _replace_query(body, {"bool": clauses}) | {
        "from": 0,
        "size": len(keys),
        "seq_no_primary_term": True,
    }


def build_factor_body(plan: SearchPlan, keys: Sequence[DocumentKey]) -> Json:
    """Return a body that scores each of `keys` with the factor of the site's `function_score`."""
    query: Json = {"constant_score": {"filter": build_key_filter(keys)}}
    for multiplier in plan.scoring_query.multipliers:
        query = {"function_score": multiplier | {"query": query, "boost": 1}}
    body = plan.search.body
    options = {key: body[key] for key in ("derived", "runtime_mappings", "sort") if key in body}
    return options | {"query": query, "size": len(keys), "_source": False}


def needs_separate_aggregations(plan: SearchPlan, strategy: FetchStrategy) -> bool:
    """Return whether an aggregation reads scores, and so must not see the boost of `strategy`."""
    aggregations = [plan.search.body.get(key) for key in AGGREGATION_KEYS]
    return bool(strategy.boost.keys) and contains_pattern(aggregations, READS_SCORES)


def build_aggregation_body(plan: SearchPlan, strategy: FetchStrategy) -> Json:
    """Return the body that computes the aggregations alone, without the boost of `strategy`."""
    return build_hybrid_body(plan, replace(strategy, boost=ScoreBoost())) | {"from": 0, "size": 0}


def _replace_query(body: Json, query: Json) -> Json:
    """Highlights still follow the caller's query."""
    if not isinstance(body.get("highlight"), dict):
        return body | {"query": query}
    highlight = {"highlight_query": body["query"]} | body["highlight"]
    return body | {"query": query, "highlight": highlight}


def _drop_keys(body: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in body.items() if key not in keys}
