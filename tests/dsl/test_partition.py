import pytest

from esrerank.dsl.partition import find_partition_values

TEXT = {"match": {"question": "reset"}}
A, B = {"term": {"tenant": "a"}}, {"term": {"tenant": {"value": "b"}}}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"bool": {"must": TEXT, "filter": A}}, {"a"}),
        ({"bool": {"must": [TEXT, {"match": {"tenant": 7}}]}}, {"7"}),
        ({"bool": {"must": TEXT, "filter": {"terms": {"tenant": ["a", True]}}}}, {"a", "true"}),
        ({"bool": {"must": TEXT, "filter": {"bool": {"should": [A, B]}}}}, {"a", "b"}),
        ({"bool": {"must": TEXT, "should": [A, B], "minimum_should_match": 1}}, {"a", "b"}),
        ({"function_score": {"query": {"bool": {"must": TEXT, "filter": B}}}}, {"b"}),
        (TEXT, None),
        ({"bool": {"must": TEXT, "should": A}}, None),
        ({"bool": {"must": TEXT, "must_not": A}}, None),
        ({"bool": {"should": [TEXT, A]}}, None),
        ({"bool": {"must": TEXT, "filter": {"term": {"category": "a"}}}}, None),
        ({"term": {"tenant": {"value": "A", "case_insensitive": True}}}, None),
        ({"terms": {"tenant": {"index": "users", "id": "1", "path": "tenants"}}}, None),
    ],
    ids=str,
)
def test_only_a_required_clause_selects_partitions(query, expected):
    assert find_partition_values(query, "tenant") == expected
