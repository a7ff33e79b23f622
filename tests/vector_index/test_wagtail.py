"""The mapping and the requests of Wagtail 8.1's OpenSearch backend, with no field options."""

import csv

import pytest

from ..conftest import make_index_name
from ..support.files import SAMPLE
from ..support.running import run_app_server, wait_until
from .helpers import AppIndex

PROPERTIES = {
    "_all_text": {"type": "text"},
    "_all_text_boost_2_0": {"type": "text"},
    "_django_content_type": {"type": "keyword"},
    "content_type_id_filter": {"type": "integer"},
    "home_articlepage__body": {"type": "text", "copy_to": ["_all_text"]},
    "live_filter": {"type": "boolean"},
    "pk": {"type": "keyword", "store": True},
    "title": {"type": "text", "copy_to": ["_all_text", "_all_text_boost_2_0"]},
    "title_filter": {"type": "keyword"},
}
PAGE_PARAMETERS = "?_source=false&size=10&stored_fields=pk&from=0"
FIELDS = ["_all_text", "_all_text_boost_2_0^2.0"]
NO_SHARED_TERM = "terminate membership"


def make_page(pk, title, body, live=True):
    return {
        "pk": pk,
        "_django_content_type": ["home.ArticlePage", "wagtailcore.Page"],
        "title": title,
        "title_filter": title,
        "live_filter": live,
        "content_type_id_filter": 31,
        "home_articlepage__body": [body],
    }


def read_pages():
    with SAMPLE.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    pages = {row["id"]: make_page(row["id"], row["question"], row["answer"]) for row in rows}
    pages["draft"] = make_page("draft", "Terminating a membership", "To do.", live=False)
    pages["shop"] = make_page("shop", "General information", "Dogs and cats are welcome inside.")
    return pages


def build_body(clause, **rest):
    filters = [
        {"match": {"_django_content_type": "wagtailcore.Page"}},
        {"term": {"live_filter": True}},
    ]
    return {"query": {"bool": {"must": clause, "filter": filters}}, **rest}


def build_multi_match(text, **options):
    return {"multi_match": {"query": text, **options, "fields": FIELDS}}


def find_pks(http, alias, clause):
    hits = http.search(alias, build_body(clause), PAGE_PARAMETERS)["hits"]["hits"]
    assert all(hit.keys() == {"_index", "_id", "_score", "fields"} for hit in hits)
    assert all(hit["fields"].keys() == {"pk"} for hit in hits)
    return [hit["fields"]["pk"][0] for hit in hits]


@pytest.fixture(scope="module")
def site(engine):
    """A proxy, and the alias that it serves. Wagtail writes through the same URL."""
    alias = make_index_name()
    AppIndex(engine, f"{alias}_first", PROPERTIES).write(read_pages()).point_alias(alias)
    with run_app_server(engine.url, alias, passthrough=True) as http:
        yield http, alias


@pytest.mark.parametrize(
    "clause",
    [
        build_multi_match(NO_SHARED_TERM),
        build_multi_match(NO_SHARED_TERM, operator="and"),
        build_multi_match(NO_SHARED_TERM, fuzziness="AUTO"),
        {"match": {"title": {"query": NO_SHARED_TERM, "boost": 2.0}}},
    ],
    ids=["plain", "and", "fuzzy", "title"],
)
def test_search_finds_a_live_page_by_meaning(engine, site, clause):
    http, alias = site
    assert "account-delete" not in engine.ids(alias, build_body(clause))
    pks = find_pks(http, alias, clause)
    assert pks[0] == "account-delete"
    assert "draft" not in pks


def test_body_that_is_only_known_through_copy_to_is_read(engine, site):
    http, alias = site
    clause = build_multi_match("are my dog and cat welcome", operator="and")
    assert engine.ids(alias, build_body(clause)) == []
    assert find_pks(http, alias, clause)[0] == "shop"


def test_count_and_facet_agree_with_the_hits(site):
    http, alias = site
    clause = build_multi_match(NO_SHARED_TERM)
    facet = {"content_type_id": {"terms": {"field": "content_type_id_filter", "missing": 0}}}
    count = http("POST", f"/{alias}/_count", build_body(clause)).json()["count"]
    result = http.search(alias, build_body(clause, aggregations=facet), "?size=0")
    assert result["aggregations"]["content_type_id"]["buckets"] == [{"key": 31, "doc_count": count}]
    assert count == len(http.ids(alias, build_body(clause, size=100)))


def test_saved_page_and_rebuilt_index_are_followed(engine, site):
    http, alias = site
    clause, page = build_multi_match("job openings"), make_page("77", "Are you hiring?", "Yes.")
    assert http("PUT", f"/{alias}/_doc/77", page).status == 201
    wait_until(lambda: find_pks(http, alias, clause)[:1] == ["77"])
    # `update_index` adds the alias to a new index, and then deletes the old one.
    AppIndex(http, f"{alias}_second", PROPERTIES).write(read_pages() | {"78": page | {"pk": "78"}})
    assert http("PUT", f"/{alias}_second/_alias/{alias}").status == 200
    assert http("DELETE", f"/{alias}_first").status == 200
    wait_until(lambda: find_pks(http, alias, clause)[:1] == ["78"])
