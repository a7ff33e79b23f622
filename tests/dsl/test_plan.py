import pytest

from esrerank.dsl.batch import Batch
from esrerank.dsl.outcome import Skip
from esrerank.dsl.request import Request

from ..support.http import build_match_body
from .helpers import plan_body


def plan_match(params=None, **options):
    return plan_body(build_match_body("reset", **options), params)


@pytest.mark.parametrize(
    "sort",
    [
        "_score",
        [],
        ["_score"],
        {},
        ["_score", {"updated": "desc"}],
        {"_score": "desc", "updated": "desc"},
        {"_score": "Desc"},
        [{"_score": {"order": "desc"}}],
        {"_score": {}},
    ],
)
def test_every_spelling_of_sort_by_score_is_reranked(sort):
    assert plan_match(sort=sort).outcome == "reranked"


@pytest.mark.parametrize(
    ("body", "params", "reason"),
    [
        ({"sort": {"_score": "asc"}}, {}, "sort"),
        ({"sort": ["updated", "_score"]}, {}, "sort"),
        ({"sort": "updated"}, {"sort": "_score:desc"}, "sort"),
        ({"search_after": [1]}, {}, "cursor"),
        ({}, {"scroll": "1m"}, "cursor"),
        ({"knn": {}}, {}, "vector-search"),
        ({"rescore": {}}, {}, "own-ranking"),
        ({"explain": True}, {}, "unsupported"),
        ({}, {"format": "yaml"}, "unsupported"),
        ({"fields": "category"}, {}, "unsupported"),
        ({"script_fields": 5}, {}, "unsupported"),
        ({"from": -1}, {}, "unsupported"),
        ({"size": 5}, {"size": "0"}, "size-0"),
    ],
)
def test_skipped_search_has_a_reason(body, params, reason):
    try:
        outcome = plan_match(params, **body).outcome
    except Skip as skip:
        outcome = skip.outcome
    assert outcome == reason


def test_url_parameters_override_the_body():
    request = Request("POST", "/faq/_search", {"from": "8", "q": "other words"})
    body = build_match_body("reset", size="4", **{"from": 0})
    (search,) = Batch.from_request(request.with_json(body)).searches
    plan = plan_body(search.body, search.params)
    assert (plan.user_text.text, plan.page) == ("other words", slice(8, 12))


@pytest.mark.parametrize(
    ("body", "params"),
    [({"terminate_after": 1}, {}), ({}, {"terminate_after": "1"}), ({"min_score": 1}, {})],
)
def test_exact_search_options_disable_dense_retrieval(body, params):
    assert plan_match(params, **body).dense_skip_reason == "exact-query"
