"""The search bodies of three kinds of client, modelled on requests recorded from each."""

from collections.abc import Callable

BodyBuilder = Callable[[str], dict]

FIELDS = ["question^3", "answer^1"]
PAGE_OPTIONS = {"size": 20, "from": 0, "_source": {"includes": ["question", "answer"]}}


def build_match_body(text: str) -> dict:
    """Return a plain search for `text`."""
    return {"query": {"match": {"question": text}}}


def build_search_ui_body(text: str) -> dict:
    """Return what Elastic's Search UI sends for `text`."""
    variants = [{"type": "best_fields", "operator": "and"}]
    variants += [{"type": variant} for variant in ("cross_fields", "phrase", "phrase_prefix")]
    clauses = [{"multi_match": {"query": text, "fields": FIELDS} | variant} for variant in variants]
    facet = {"terms": {"field": "category", "size": 20, "order": {"_count": "desc"}}}
    return PAGE_OPTIONS | {
        "query": {"bool": {"must": [{"bool": {"minimum_should_match": 1, "should": clauses}}]}},
        "sort": "_score",
        "highlight": {"fields": {"question": {}}},
        "aggs": {
            "facet_bucket_all": {"aggs": {"category": facet}, "filter": {"bool": {"must": []}}}
        },
    }


def build_searchkit_body(text: str) -> dict:
    """Return what Searchkit sends for `text`, as the only search of an `_msearch`."""

    def build_clause(boost: float, **options: str) -> dict:
        return {
            "multi_match": {"query": text, "fields": [f"question^{boost}", "answer"], **options}
        }

    fuzzy_clause = {
        "bool": {
            "should": [build_clause(3, fuzziness="AUTO:4,8"), build_clause(1.5, type="bool_prefix")]
        }
    }
    fragments = {"number_of_fragments": 5, "fragment_size": 200}
    return PAGE_OPTIONS | {
        "query": {
            "bool": {"must": {"bool": {"should": [fuzzy_clause, build_clause(6, type="phrase")]}}}
        },
        "highlight": {"fields": {"question": {"number_of_fragments": 0}, "answer": fragments}},
        "aggs": {"category": {"terms": {"field": "category", "size": 10}}},
    }


REQUESTS: dict[str, BodyBuilder] = {
    "match": build_match_body,
    "Search UI": build_search_ui_body,
    "Searchkit": build_searchkit_body,
}
