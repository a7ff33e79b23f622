"""Dense retrieval never weakens a query: every clause but the user's text binds."""

import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from esrerank.dsl.rewrite import simplify_filter

from ..conftest import make_index_name
from ..support.files import write_csv
from ..support.http import build_match_body, encode_ndjson
from ..support.running import run_app_server

TENANTS = ["globex", "initech", "umbrella"]
QUESTIONS = [
    "How do I register a trademark?",
    "Can I protect my brand name?",
    "Is my logo covered by copyright?",
    "How can I delete my account?",
    "Can I erase my profile?",
    "How do I close my account for good?",
    "Where is my invoice?",
    "Can I get a copy of my bill?",
]
TEXTS = ["trademark", "terminate membership", "how do I get a receipt"]
FIELDS = ["question^2", "answer"]


def build_must(*clauses):
    return {"bool": {"must": list(clauses)}}


def build_word_clauses(text):
    return build_must(*({"multi_match": {"query": w, "fields": FIELDS}} for w in text.split()))


TEXT_CLAUSES = [
    lambda text: {"match": {"question": text}},
    lambda text: {"match": {"question": {"query": text, "operator": "and"}}},
    lambda text: {"multi_match": {"query": text, "fields": FIELDS}},
    lambda text: {"simple_query_string": {"query": f"{text}*", "fields": FIELDS}},
    lambda text: {"query_string": {"query": text}},
    build_word_clauses,
]


def list_constraints(tenant):
    """Return a clause of every type, each of which only some documents match."""
    term = {"term": {"tenant": tenant}}
    return [
        term,
        {"terms": {"tenant": [tenant]}},
        {"ids": {"values": ["0", "4", "9", "12", "20"]}},
        {"exists": {"field": "featured"}},
        {"range": {"votes": {"gte": 10}}},
        {"prefix": {"tenant": tenant[:3]}},
        {"prefix": {"question": "cop"}},
        {"prefix": {"question.keyword": "Can"}},
        {"wildcard": {"question": "prof*"}},
        {"fuzzy": {"question": "acount"}},
        {"regexp": {"tenant": f"{tenant[:2]}.*"}},
        # Under `must_not`, the engine also runs it on nested documents, which have no votes.
        {"script": {"script": "doc['votes'].size() > 0 && doc['votes'].value % 2 == 0"}},
        {"constant_score": {"filter": term}},
        {"match": {"tenant": tenant}},
        {"match": {"owner": tenant}},
        {"match": {"answer": tenant}},
        {"match": {"question.keyword": QUESTIONS[4]}},
        {"match_phrase": {"question": "account"}},
        {"match_phrase": {"answer": f"ask {tenant}"}},
        {"match_phrase_prefix": {"owner": tenant[:4]}},
        {"match_bool_prefix": {"owner": tenant[:4]}},
        {"multi_match": {"query": tenant}},
        {"multi_match": {"query": tenant, "fields": ["*"]}},
        {"multi_match": {"query": tenant, "fields": ["question", "tenant"]}},
        {"combined_fields": {"query": tenant, "fields": ["owner", "answer"]}},
        {"query_string": {"query": tenant}},
        {"query_string": {"query": f"tenant:{tenant}"}},
        {"query_string": {"query": f"{tenant} team", "default_operator": "and"}},
        {"simple_query_string": {"query": tenant}},
        {"simple_query_string": {"query": tenant, "fields": ["owner"]}},
        {"more_like_this": {"like": tenant, "fields": ["owner"], "min_term_freq": 1}},
        {"dis_max": {"queries": [{"query_string": {"query": tenant}}]}},
        {"function_score": {"query": term}},
        {"bool": {"must_not": term}},
        {"bool": {"should": [term, {"range": {"votes": {"lt": 3}}}]}},
        {"nested": {"path": "roles", "query": {"match": {"roles.name": tenant}}}},
    ]


@pytest.fixture(scope="module")
def tenant_index(engine):
    """The name of an index in which each of TENANTS has all of QUESTIONS."""
    name = make_index_name()
    properties = {"tenant": {"type": "keyword"}, "roles": {"type": "nested"}}
    assert engine("PUT", f"/{name}", {"mappings": {"properties": properties}}).status == 200
    lines = []
    for number, (tenant, question) in enumerate(itertools.product(TENANTS, QUESTIONS)):
        document = {
            "question": question,
            "answer": f"Please ask {tenant}.",
            "tenant": tenant,
            "owner": f"{tenant} team",
            "roles": [{"name": tenant}],
            "votes": number,
            "featured": True if number % 3 else None,
        }
        lines += [{"index": {"_id": str(number)}}, document]
    assert not engine("POST", f"/{name}/_bulk?refresh", encode_ndjson(*lines)).json()["errors"]
    return name


@pytest.fixture(scope="module")
def tenant_proxy(engine, tenant_index):
    with run_app_server(engine.url, tenant_index) as http:
        yield http


def search_ids(http, index, query):
    return set(http.ids(index, {"query": query, "size": 100}))


@settings(max_examples=150)
@given(
    text=st.sampled_from(TEXTS),
    build_text_clause=st.sampled_from(TEXT_CLAUSES),
    constraints=st.lists(
        st.tuples(
            st.sampled_from(["must", "must", "filter", "must_not", "should"]),
            st.sampled_from([c for tenant in TENANTS[:2] for c in list_constraints(tenant)]),
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_no_hit_breaks_a_constraint(
    engine, tenant_proxy, tenant_index, text, build_text_clause, constraints
):
    def build_query(text_clause):
        clauses = {"must": [text_clause], "filter": [], "must_not": [], "should": []}
        for occurrence, constraint in constraints:
            clauses[occurrence].append(constraint)
        return {"bool": clauses | {"minimum_should_match": int(bool(clauses["should"]))}}

    query = build_query(build_text_clause(text))
    # OpenSearch 2 has no `combined_fields`.
    assume(b"unknown query" not in engine("POST", f"/{tenant_index}/_count", {"query": query}).data)
    ids = search_ids(tenant_proxy, tenant_index, query)
    assert ids <= search_ids(engine, tenant_index, build_query({"match_all": {}}))
    assert ids >= search_ids(engine, tenant_index, query)


def build_bool_queries(children):
    clauses = dict.fromkeys(["must", "filter", "should"], children | st.lists(children, max_size=2))
    options = dict.fromkeys(["must_not", "mustNot"], st.lists(children, max_size=1))
    options["minimum_should_match"] = st.sampled_from([0, 1, "1", 2, "100%"])
    return st.fixed_dictionaries({"bool": st.fixed_dictionaries({}, optional=clauses | options)})


LEAF_FILTERS = st.sampled_from([{"match_all": {}}, {"term": {"tenant": "globex"}}])


@settings(max_examples=200)
@given(query=build_bool_queries(st.recursive(LEAF_FILTERS, build_bool_queries, max_leaves=4)))
def test_simplified_filter_matches_the_same_documents(engine, tenant_index, query):
    expected = search_ids(engine, tenant_index, query)
    assert search_ids(engine, tenant_index, simplify_filter(query)) == expected


def test_deprecated_spelling_of_must_not_binds_the_dense_candidates(tenant_proxy, tenant_index):
    clauses = [{kind: {"question": "trademark"}} for kind in ("match", "match_phrase")]
    query = {"bool": {"should": clauses, "mustNot": {"term": {"tenant": "globex"}}}}
    hits = tenant_proxy.search(tenant_index, {"query": query, "size": 30})["hits"]["hits"]
    assert {hit["_source"]["tenant"] for hit in hits} == {"initech", "umbrella"}


def test_phrase_beside_the_relaxed_text_is_not_repeated():
    alternatives = {"bool": {"should": [{"match_all": {}}, {"match_phrase": {"question": "a b"}}]}}
    assert simplify_filter(build_must(alternatives)) == {"match_all": {}}


@pytest.mark.parametrize(
    "tenant_clause",
    [
        {"query_string": {"query": "globex"}},
        {"simple_query_string": {"query": "globex"}},
        {"multi_match": {"query": "globex", "fields": ["*"]}},
    ],
    ids=str,
)
def test_tenant_clause_without_a_field_binds_the_dense_candidates(
    engine, tenant_proxy, tenant_index, tenant_clause
):
    query = build_must({"match": {"question": "trademark"}}, tenant_clause)
    hits = tenant_proxy.search(tenant_index, {"query": query, "size": 30})["hits"]["hits"]
    assert len(hits) > len(search_ids(engine, tenant_index, query))
    assert {hit["_source"]["tenant"] for hit in hits} == {"globex"}


@pytest.mark.parametrize("text_clause", [{"match_all": {}}, {"match": {"question": "globex"}}])
def test_tenant_clause_is_not_taken_for_the_text(engine, tenant_proxy, tenant_index, text_clause):
    query = build_must(text_clause, {"query_string": {"query": "globex"}})
    hits = tenant_proxy.search(tenant_index, {"query": query, "size": 30})["hits"]["hits"]
    assert [hit for hit in hits if hit["_source"]["tenant"] != "globex"] == []
    assert len(hits) >= len(search_ids(engine, tenant_index, query))


ABSENT = "How can I remove my account?"


@pytest.mark.parametrize(
    ("query", "parameters"),
    [
        ({"match": {"question.keyword": ABSENT}}, ""),
        (
            {
                "bool": {
                    "must": {"match_phrase": {"question": ABSENT}},
                    "should": {"match": {"question": ABSENT}},
                }
            },
            "",
        ),
        ({"match": {"question": {"query": ABSENT, "operator": "and"}}}, "?terminate_after=1"),
    ],
    ids=str,
)
def test_absent_question_is_not_counted(tenant_proxy, tenant_index, query, parameters):
    response = tenant_proxy("POST", f"/{tenant_index}/_count{parameters}", {"query": query})
    assert response.json()["count"] == 0


def test_field_types_come_from_the_engine_and_not_from_names(engine, load):
    subfields = {
        "exact": {"type": "keyword"},
        "whole": {"type": "text", "analyzer": "keyword"},
        "folded": {"type": "text", "analyzer": "one_token"},
        "keyword": {"type": "text"},
    }
    body = {
        "settings": {"analysis": {"analyzer": {"one_token": {"tokenizer": "keyword"}}}},
        "mappings": {"properties": {"question": {"type": "text", "fields": subfields}}},
    }
    name = load([{"question": "How can I delete my account?"}], body)
    with run_app_server(engine.url, name) as http:
        ids = {
            subfield: http.ids(name, build_match_body(TEXTS[1], f"question.{subfield}"))
            for subfield in subfields
        }
    assert ids == {"exact": [], "whole": [], "folded": [], "keyword": ["0"]}


def test_sorted_view_gets_only_neighbors_that_ask_the_same(engine, index, name, tmp_path):
    rows = [
        ("paypal", "Can I pay with PayPal?", "No.", "2026-01-05"),
        ("methods", "Which payment methods do you accept?", "Cards.", "2026-06-01"),
        ("vat", "Where do I enter my VAT number?", "Under Billing.", "2026-05-01"),
        ("norway", "Do you ship to Norway?", "Yes.", "2026-01-01"),
        ("sweden", "Do you ship to Sweden?", "Yes.", "2026-07-01"),
        ("twice", "Why was I charged twice?", "It is a reservation.", "2026-02-01"),
    ]
    assert index(write_csv(tmp_path / "faq.csv", "id,question,answer,updated", rows)).status == 0

    def search_by_date(text):
        query = {"multi_match": {"query": text, "fields": FIELDS, "operator": "and"}}
        return http.ids(name, {"query": query, "sort": {"updated": "desc"}})

    with run_app_server(engine.url, name) as http:
        assert search_by_date("PayPal") == ["paypal"]
        assert search_by_date("Norway") == ["norway"]
        assert search_by_date("Do you ship to Norway?") == ["norway"]
        assert search_by_date("I got billed two times") == ["twice"]


@pytest.mark.parametrize("mode", ["", "?esrerank=off"])
def test_pattern_serves_no_previous_build(engine, index, name, tmp_path, mode):
    for question in ("Is the removed secret here?", "Is the public text here?"):
        rows = [("1", question, "Yes.")]
        assert index(write_csv(tmp_path / "faq.csv", "id,question,answer", rows)).status == 0
    (previous,) = engine("GET", f"/{name}-esrerank-previous/_alias").json()
    search = build_match_body("here")
    assert len(engine.ids(f"{name}*", search)) == 2
    with run_app_server(engine.url, f"{name}*") as http:
        hits = http.search(f"{name}*", search, mode)["hits"]["hits"]
        assert [hit["_source"]["question"] for hit in hits] == ["Is the public text here?"]
        assert http.ids(f"{name}*vious", search, mode) == []
        assert http("POST", f"/{name}*/_count{mode}", search).json()["count"] == 1
        body = encode_ndjson({"index": f"{name}*"}, search)
        assert b"secret" not in http("POST", f"/_msearch{mode}", body).data
        for target in (previous, f"{name}-esrerank-previous"):
            assert http("POST", f"/{target}/_search{mode}", search).status == 403
            assert http("GET", f"/{target}/_doc/1").status == 403
