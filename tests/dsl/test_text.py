import pytest

from esrerank.dsl.outcome import Skip

from .helpers import SCHEMA, plan_body

TEXT = "reset password"
MATCH = {"match": {"question": TEXT}}
POST_BODY = "The link in the mail has expired."


def find_text(query):
    try:
        return plan_body({"query": query}).user_text.text
    except Skip as skip:
        return f"skipped:{skip.outcome}"


def build_match(field, text):
    return {"match": {field: text}}


def build_must(*clauses):
    return {"bool": {"must": list(clauses)}}


def build_should(*clauses):
    return {"bool": {"should": list(clauses)}}


SEARCHKICK = build_should(
    {
        "dis_max": {
            "queries": [
                {"match": {"title.analyzed": {"query": TEXT, "boost": 10, "operator": "and"}}},
                {"match": {"title.analyzed": {"query": TEXT, "fuzziness": 1}}},
            ]
        }
    }
)
ELASTICPRESS = build_should(
    {"multi_match": {"query": TEXT, "type": "phrase", "fields": ["post_title"], "boost": 3}},
    {"multi_match": {"query": TEXT, "fields": ["post_title", "post_content"], "fuzziness": "auto"}},
    {"multi_match": {"query": TEXT, "type": "cross_fields", "fields": ["post_title"]}},
)
REACTIVESEARCH = {
    "bool": {
        "must": [
            {"bool": {"must": [{"nested": {"path": "faq", "query": ELASTICPRESS}}]}},
            {"terms": {"category": ["account"]}},
        ]
    }
}


@pytest.mark.parametrize(
    "query",
    [
        MATCH,
        {"match": {"question": {"query": f" {TEXT}\n"}}},
        {"more_like_this": {"like": TEXT, "fields": ["question"]}},
        build_must(MATCH, build_match("answer", "email")),
        {"combined_fields": {"query": TEXT, "fields": ["question", "answer"]}},
        {"bool": {"must": MATCH, "filter": {"match": {"title": "x"}}, "must_not": {"knn": {}}}},
        {"bool": {"must": [MATCH, {"match": {"category": "billing"}}]}},
        build_should(MATCH, {"match_phrase_prefix": {"question": TEXT}}),
        build_should({"match": {"post.title": TEXT}}, {"match": {"category": "billing"}}),
        build_should(
            {"multi_match": {"query": TEXT, "fields": ["*"]}}, {"match": {"category": "a"}}
        ),
        build_should(MATCH, {"query_string": {"query": "category:billing"}}),
        SEARCHKICK,
        ELASTICPRESS,
        REACTIVESEARCH,
        {"function_score": {"query": ELASTICPRESS, "functions": [{"exp": {"date": {}}}]}},
        {"function_score": {"query": {"pinned": {"ids": ["1"], "organic": MATCH}}}},
        {"bool": {"must": [{"match": {"question": word}} for word in TEXT.split()]}},
        build_should({"match": {"question": "reset"}}, {"wildcard": {"question": "password*"}}),
        build_should({"match": {"question": "reset"}}, {"match_phrase": {"question": TEXT}}),
        build_should(MATCH, {"prefix": {"question": "other"}}),
    ],
)
def test_text_is_found_in_the_queries_of_search_uis(query):
    assert find_text(query) == TEXT


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (None, "no-text"),
        ({"match_all": {}}, "no-text"),
        ({"match": {"question": " "}}, "no-text"),
        ({"match": {"views": 3}}, "no-text"),
        ({"constant_score": {"filter": MATCH}}, "no-text"),
        (build_should(MATCH, {"match": {"question": "other"}}), "several-texts"),
        ({"multi_match": {"query": "res", "type": "bool_prefix"}}, "autocomplete"),
        ({"match_phrase_prefix": {"question": "res"}}, "autocomplete"),
        (build_should(MATCH, {"knn": {}}), "vector-search"),
        (build_should(MATCH, {"novel_query": {}}), "unsupported"),
        ({"match": {"question": "cut \ud83d"}}, "unsupported"),
        ({"bool": "nonsense"}, "unsupported"),
        ({"query_string": {"query": "a" * 2001}}, "long-text"),
        ({"match": {"question.keyword": TEXT}}, "no-text"),
        (
            build_must({"query_string": {"query": TEXT}}, build_match("title", "bill")),
            "several-texts",
        ),
        ({"more_like_this": {"like": [TEXT, {"_id": "1"}]}}, "unsupported"),
    ],
)
def test_query_without_a_single_text_is_skipped(query, reason):
    assert find_text(query) == f"skipped:{reason}"


@pytest.mark.parametrize(
    "query",
    [
        {"function_score": {"query": ELASTICPRESS, "weight": 2, "boost_mode": "sum"}},
        {"function_score": {"query": MATCH, "script_score": {"script": "_score * 2"}}},
        {"function_score": {"query": MATCH, "random_score": {}}},
        build_should(MATCH, {"function_score": {"field_value_factor": {"field": "votes"}}}),
        {"script_score": {"query": MATCH, "script": "1"}},
        build_should(MATCH, {"rank_feature": {"field": "votes"}}),
    ],
)
def test_own_ranking_is_reranked_only_with_rerank_boosted(query):
    assert plan_body({"query": query}).outcome == "own-ranking"
    assert plan_body({"query": query}, rerank_boosted=True).outcome == "reranked"
    assert find_text(query) == TEXT


def test_long_text_is_truncated():
    assert find_text(build_match("question", "a" * 5000)) == "a" * 2000


@pytest.mark.parametrize("title_fields", [["question"], ["question", "answer"]])
@pytest.mark.parametrize("body_fields", [["answer"], ["question", "answer"]])
def test_title_and_body_clauses_are_joined(title_fields, body_fields):
    query = build_should(
        {"multi_match": {"query": TEXT, "fields": title_fields}},
        {"multi_match": {"query": POST_BODY, "fields": body_fields}},
    )
    assert find_text(query) == f"{TEXT}\n{POST_BODY}"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            r"""(can't log\-in\: "two factor" NOT sms \(help\)\?)""",
            "can't log-in: two factor (help)?",
        ),
        ("How do I reset it?", "How do I reset it?"),
        ("+reset AND e-mail~1 OR pin^2 -sms !fax", "reset e-mail pin"),
        ('reset -"two factor" now!', "reset now!"),
        ("question:(reset password)", "reset password"),
        ("category:billing reset", "skipped:query-syntax"),
        ("reset pass*", "reset pass"),
        ("(reset* pass*)", "reset pass"),
        ("*reset pass*", "reset pass"),
        ("re*et", "skipped:query-syntax"),
        ("*set", "skipped:query-syntax"),
        ("[1 TO 5]", "skipped:query-syntax"),
        ("reset NOT (sms fax)", "skipped:query-syntax"),
        ("*", "skipped:no-text"),
        ("-sms", "skipped:no-text"),
    ],
)
def test_lucene_syntax_is_removed_from_the_text(typed, expected):
    assert find_text({"query_string": {"query": typed}}) == expected


def test_the_simple_syntax_has_no_fields():
    assert find_text({"simple_query_string": {"query": "error: card | pin"}}) == "error card pin"


def test_not_is_a_word_in_the_simple_syntax():
    typed = "my card is NOT working AND I need it"
    assert find_text({"simple_query_string": {"query": typed}}) == typed


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (MATCH, None),
        (SEARCHKICK, None),
        (build_match("all_text", "card"), None),
        ({"multi_match": {"query": TEXT, "fields": ["*.analyzed"]}}, None),
        ({"multi_match": {"query": "card", "fields": ["quest*", "category"]}}, None),
        ({"query_string": {"query": "(reset pass*)"}}, None),
        ({"query_string": {"query": "question:(reset password)"}}, None),
        ({"simple_query_string": {"query": "card NOT working"}}, None),
        (build_must({"query_string": {"query": TEXT}}, build_match("category", "billing")), None),
        ({"query_string": {"query": "card NOT working"}}, "exact-query"),
        ({"query_string": {"query": "card AND pin"}}, "exact-query"),
        ({"query_string": {"query": "(lost card) globex"}}, "exact-query"),
        ({"query_string": {"query": "question:card globex"}}, "exact-query"),
        ({"simple_query_string": {"query": "card -pin"}}, "exact-query"),
        ({"simple_query_string": {"query": '"lost card"'}}, "exact-query"),
        (build_match("question", "\u201clost card\u201d"), "exact-query"),
        (build_match("question", {"query": TEXT, "analyzer": "keyword"}), "exact-query"),
        ({"match_phrase": {"question": TEXT}}, "exact-query"),
        (build_match("notes", "billing"), "other-fields"),
        (build_match("question.unmapped", TEXT), "other-fields"),
        ({"nested": {"path": "faq", "query": MATCH}}, "other-fields"),
        ({"query_string": {"query": "globex"}}, "ambiguous-query"),
        (
            build_must(build_match("answer", "bill"), build_match("all_text", "acme")),
            "ambiguous-query",
        ),
        (
            build_must(build_match("all_text", "bill"), build_match("all_text", "acme")),
            "ambiguous-query",
        ),
        (build_must({"match_all": {}}, build_match("all_text", "acme")), "ambiguous-query"),
        (
            build_must(build_match("answer", "help page"), build_match("title", "bill")),
            "ambiguous-query",
        ),
        (
            build_must(*({"query_string": {"query": text}} for text in ("b*ll", "acme inc"))),
            "ambiguous-query",
        ),
        (
            build_must({"wildcard": {"title": "b*ll"}}, {"query_string": {"query": "acme inc"}}),
            "ambiguous-query",
        ),
        (build_must({"match_all": {}}, {"query_string": {"query": "acme inc"}}), "ambiguous-query"),
        (
            build_must(build_match("question", ""), {"query_string": {"query": "acme inc"}}),
            "ambiguous-query",
        ),
        (
            build_must(build_match("notes", "card"), {"query_string": {"query": "acme inc"}}),
            "ambiguous-query",
        ),
        (
            build_must(*({"query_string": {"query": word}} for word in ("card", "globex"))),
            "ambiguous-query",
        ),
        (
            build_must(
                {"query_string": {"query": "card"}},
                {"multi_match": {"query": "globex", "fields": ["question", "tenant"]}},
            ),
            "ambiguous-query",
        ),
        (
            build_must(
                build_match("question", "card"),
                {"multi_match": {"query": "globex", "fields": ["question", "tenant"]}},
            ),
            "ambiguous-query",
        ),
    ],
    ids=str,
)
def test_only_free_text_on_a_title_field_gets_dense_retrieval(query, reason):
    plan = plan_body({"query": query})
    assert plan.dense_skip_reason == reason
    assert bool(plan.user_text.relaxed_paths) is (reason is None)


@pytest.mark.parametrize(
    "constraint",
    [
        {"query_string": {"query": "globex"}},
        {"query_string": {"query": TEXT}},
        {"multi_match": {"query": "globex", "fields": ["*"]}},
        {"match_phrase": {"question": TEXT}},
        {"prefix": {"question": "res"}},
        build_match("question", "password"),
        build_match("question.keyword", TEXT),
        build_match("answer", TEXT),
    ],
    ids=str,
)
def test_clause_beside_the_text_is_not_relaxed(constraint):
    plan = plan_body({"query": build_must(MATCH, constraint)})
    assert plan.user_text.relaxed_paths == (("bool", "must", 0),)


def test_unknown_field_types_disable_dense_retrieval_but_not_reranking():
    plan = plan_body({"query": MATCH}, schema=SCHEMA._replace(caps=None))
    assert (plan.outcome, plan.dense_skip_reason) == ("reranked", "unknown-field-types")


def test_runtime_field_that_shadows_the_title_is_a_constraint():
    with pytest.raises(Skip, match="no-text"):
        plan_body({"query": MATCH, "runtime_mappings": {"question": {"type": "keyword"}}})
