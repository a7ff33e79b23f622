"""The vector index follows a real engine."""

import errno
import json
import shutil
import stat

import numpy as np
import pytest

from esrerank.engine import client
from esrerank.model import codec
from esrerank.model.documents import Document, encode_documents
from esrerank.vector_index import Reason, columns, reader, search, sync, view
from esrerank.vector_index.segment import HEADER_DTYPE

from ..support.http import make_error_response
from ..support.running import wait_until
from .helpers import AppIndex, count_fetched_documents, read_encodings

ARTICLES = {
    "password": {"title": "How do I reset my password?", "body": "Open the sign-in page."},
    "shipping": {"title": "Do you ship abroad?", "body": "Parcels go to forty countries."},
    "office": {"title": "General information", "body": "Dogs and cats are welcome in our shop."},
}
REFUND = {"title": "Can I get a refund?", "body": "Yes, within thirty days."}


def make_documents(count):
    return {number: {"title": f"Question {number}", "body": "Yes."} for number in range(count)}


def get_ids(registry, name):
    return {document_id for _, document_id, _ in read_encodings(registry.get_view(name).indices)}


def get_status(registry):
    (status,) = registry.get_statuses().values()
    return status


def find_ids(registry, ranker, name, text, **options):
    neighbors = registry.get_view(name).find_neighbors(ranker.encode_query(text), **options)
    return [each.id for each in neighbors]


@pytest.fixture
def app_index(engine, name):
    return AppIndex(engine, name, number_of_shards=2).write(ARTICLES)


@pytest.fixture
def encoded_texts(model, monkeypatch):
    texts, encode = [], model.encode

    def record_texts(batch, **options):
        texts.extend(batch)
        return encode(batch, **options)

    monkeypatch.setattr(model, "encode", record_texts)
    return texts


def test_store_has_the_encodings_of_the_one_function(app_index, name, open_registry, model):
    documents = [Document(each["title"], (each["body"],)) for each in ARTICLES.values()]
    keys = [(name, document_id, None) for document_id in ARTICLES]
    expected = dict(zip(keys, encode_documents(model, documents), strict=True))
    registry = open_registry(name)
    assert read_encodings(registry.get_view(name).indices) == expected
    assert get_status(registry)[:2] == ("current", None)


@pytest.mark.parametrize("copy_count", [0, 400])
def test_neighbors_are_few_unless_many_are_clearly_relevant(
    engine, name, open_registry, ranker, monkeypatch, copy_count
):
    monkeypatch.setattr(search, "MAX_EXACT_VECTORS", 0)
    related = {f"related-{n}": {"title": f"Password rule {n}"} for n in range(500)}
    copies = {f"copy-{n}": {"title": "How do I reset my password?"} for n in range(copy_count)}
    AppIndex(engine, name).write(related | copies)
    query = ranker.encode_query("I forgot my password, how can I reset it?")
    neighbors = open_registry(name).get_view(name).find_neighbors(query)
    distinct_count = len({each.distance for each in neighbors})
    if copies:
        assert {each.id for each in neighbors} == copies.keys()
    else:
        assert distinct_count == view.MAX_DISTINCT_NEIGHBORS


def test_copies_count_as_one_neighbor_in_a_small_index(engine, name, open_registry, ranker):
    titles = [f"Is there a {noun} for my password?" for noun in ("rule", "hint", "limit", "test")]
    AppIndex(engine, name).write({n: {"title": titles[n % 4]} for n in range(100)})
    query = ranker.encode_query("I forgot my password, how can I reset it?")
    neighbors = open_registry(name).get_view(name).find_neighbors(query)
    assert neighbors[0].distance > query.strict_max_distance
    assert len(neighbors) == 100


def test_long_search_finds_every_copy_of_one_of_its_sentences(
    engine, name, open_registry, ranker, monkeypatch
):
    monkeypatch.setattr(search, "MAX_EXACT_VECTORS", 0)
    question = "How do I repot an orchid?"
    others = {f"other-{n}": {"title": f"Password rule {n}"} for n in range(500)}
    copies = {f"copy-{n}": {"title": question} for n in range(300)}
    AppIndex(engine, name).write(others | copies)
    story = "We moved house last spring. The weather has been awful. I work night shifts. " * 3
    neighbors = (
        open_registry(name).get_view(name).find_neighbors(ranker.encode_query(story + question))
    )
    assert {each.id for each in neighbors} >= copies.keys()


def test_body_is_searched_only_if_visible(app_index, name, open_registry, ranker):
    registry, text = open_registry(name), "are dogs and cats welcome in the shop"
    assert find_ids(registry, ranker, name, text)[0] == "office"
    assert "office" not in find_ids(registry, ranker, name, text, body_visible=False)


def test_hit_has_an_encoding_only_at_the_stored_version(
    app_index, engine, name, open_registry, model
):
    app_index.write({"refund": REFUND}, routing="blue")
    view = open_registry(name).get_view(name)
    body = {"seq_no_primary_term": True, **view.fields.build_fetch_options()}
    hits = engine.search(name, body)["hits"]["hits"]
    keys = ("_index", "_id", "_routing", "_seq_no", "_primary_term")
    versions = [tuple(map(hit.get, keys)) for hit in hits]

    def encode_hits(include_body):
        documents = [
            view.fields.read_document(hit["fields"], include_body=include_body) for hit in hits
        ]
        return encode_documents(model, documents)

    assert len(hits) == 4
    assert view.get_encodings(versions) == encode_hits(include_body=True)
    titles = view.get_encodings(versions, body_visible=False)
    assert titles == encode_hits(include_body=False)
    assert list(map(codec.has_body, titles)) == [False] * 4
    index, document_id, routing, seq_no, primary_term = versions[0]
    others = [
        (index, document_id, routing, seq_no + 1, primary_term),
        (index, document_id, routing, seq_no, primary_term + 1),
        ("other", document_id, routing, seq_no, primary_term),
    ]
    assert view.get_encodings(others) == [None] * 3


def test_only_changes_are_read_and_encoded(
    engine, name, open_registry, recording_proxy, encoded_texts
):
    app_index = AppIndex(engine, name, number_of_shards=3).write(make_documents(700))
    registry = open_registry(name, recording_proxy.url)
    assert len(get_ids(registry, name)) == 700
    recording_proxy.calls.clear()
    encoded_texts.clear()
    app_index.write({1: None, 2: make_documents(3)[2] | {"views": 9}, "refund": REFUND})
    expected_ids = {*map(str, range(700)), "refund"} - {"1"}
    wait_until(lambda: get_ids(registry, name) == expected_ids)
    assert count_fetched_documents(recording_proxy.calls) == 2
    assert sorted(encoded_texts) == sorted(REFUND.values())


def test_write_that_becomes_visible_out_of_order_is_found(engine, name, open_registry, monkeypatch):
    app_index = AppIndex(engine, name).write(ARTICLES)
    monkeypatch.setattr(sync, "VISIBILITY_DELAY_SECONDS", 60)
    monkeypatch.setattr(sync, "MIN_AUDIT_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(sync, "MAX_AUDIT_INTERVAL_SECONDS", 600)
    app_index.point_alias(
        alias := f"{name}-alias", filter={"bool": {"must_not": {"ids": {"values": ["early"]}}}}
    )
    registry = open_registry(alias)
    assert get_ids(registry, alias) == set(ARTICLES)
    app_index.write({"early": REFUND, "late": REFUND})
    wait_until(lambda: get_ids(registry, alias) == {*ARTICLES, "late"})
    app_index.point_alias(alias)  # the lower seq_no becomes visible, and no audit is due
    wait_until(lambda: get_ids(registry, alias) == {*ARTICLES, "late", "early"})


def test_burst_beyond_the_page_size_is_loaded(engine, name, open_registry):
    app_index = AppIndex(engine, name, max_result_window=20).write({"refund": REFUND})
    registry = open_registry(name)
    assert get_ids(registry, name) == {"refund"}
    app_index.write(make_documents(150))
    wait_until(lambda: len(get_ids(registry, name)) == 151)


def test_alias_filter_is_followed(app_index, name, open_registry):
    app_index.point_alias(alias := f"{name}-alias", filter={"match": {"title": "password"}})
    registry = open_registry(alias)
    assert get_ids(registry, alias) == {"password"}
    app_index.point_alias(alias, filter={"match": {"title": "abroad"}})
    wait_until(lambda: get_ids(registry, alias) == {"shipping"})


def test_alias_swap_keeps_serving_and_reuses_encodings(
    app_index, engine, name, open_registry, encoded_texts
):
    app_index.point_alias(alias := f"{name}-alias")
    registry = open_registry(alias)
    assert get_ids(registry, alias) == set(ARTICLES)
    encoded_texts.clear()
    AppIndex(engine, f"{name}-new").write(ARTICLES | {"refund": REFUND}).point_alias(alias)

    def has_swapped():
        ids = get_ids(registry, alias)
        assert ids >= set(ARTICLES)
        return "refund" in ids and get_status(registry).state == "current"

    wait_until(has_swapped)
    assert [each.identity.name for each in registry.get_view(alias).indices] == [f"{name}-new"]
    assert {each["body"] for each in ARTICLES.values()}.isdisjoint(encoded_texts)


def test_pattern_follows_its_indices_but_no_previous_build(engine, name, open_registry, ranker):
    builds = [f"{name}-faq-esrerank-2026010{day}-120000-abcdef" for day in (1, 2)]
    AppIndex(engine, builds[0]).write({"old": REFUND}).point_alias(f"{name}-faq-esrerank-previous")
    AppIndex(engine, builds[1]).write({"refund": REFUND}).point_alias(f"{name}-faq")
    registry = open_registry(pattern := f"{name}-*")
    neighbors = registry.get_view(pattern).find_neighbors(ranker.encode_query("money back"))
    assert [(each.index, each.id) for each in neighbors] == [(builds[1], "refund")]
    added = AppIndex(engine, f"{name}-more").write(ARTICLES)
    wait_until(lambda: get_ids(registry, pattern) == {"refund", *ARTICLES})
    added.delete()
    wait_until(lambda: get_ids(registry, pattern) == {"refund"})


def test_fields_that_appear_later_are_read(engine, name, open_registry):
    registry = open_registry(name)
    assert registry.get_view(name).unavailable_reason is Reason.NO_INDEX
    app_index = AppIndex(engine, name)
    wait_until(lambda: registry.get_view(name).unavailable_reason is Reason.NO_TITLE_FIELD)
    app_index.write({"title-only": {"title": "Hello"}})
    wait_until(lambda: registry.get_view(name).unavailable_reason is None)
    app_index.write(ARTICLES)
    expected = read_encodings(open_registry(name).get_view(name).indices)
    wait_until(lambda: read_encodings(registry.get_view(name).indices) == expected)
    assert registry.get_view(name).fields.body == ("body",)


def test_titles_are_served_before_the_bodies_are_read(
    app_index, name, open_registry, recording_proxy, ranker
):
    def reject_body_fetches(request):
        if b'"fields":["title","body"]' in request.body:
            return make_error_response(429)
        return request.forward()

    recording_proxy.handle = reject_body_fetches
    registry = open_registry(name, recording_proxy.url)
    wait_until(lambda: find_ids(registry, ranker, name, "forgot my password")[:1] == ["password"])
    assert get_status(registry).state == "behind"
    recording_proxy.handle = lambda request: request.forward()
    wait_until(lambda: get_status(registry).state == "current")
    assert find_ids(registry, ranker, name, "are dogs and cats welcome in the shop")[0] == "office"


def test_document_over_the_response_limit_holds_up_no_other(
    engine, name, open_registry, ranker, monkeypatch
):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 5000)
    AppIndex(engine, name).write(ARTICLES | {"huge": {"title": "Huge", "body": "word " * 2000}})
    registry = open_registry(name)
    assert find_ids(registry, ranker, name, "are dogs and cats welcome in the shop")[0] == "office"
    assert get_status(registry).state == "current"


def test_requests_need_only_the_documented_privileges(
    app_index, name, open_registry, recording_proxy
):
    assert get_ids(open_registry(name, recording_proxy.url), name) == set(ARTICLES)
    requests = list(recording_proxy.calls)
    apis = {tuple(each.target.partition("?")[0].split("/")[1:3]) for each in requests}
    assert apis == {(name, "_settings"), (name, "_mapping"), (name, "_msearch")}
    assert {each.headers["x-opaque-id"] for each in requests} == {reader.OPAQUE_ID}


@pytest.mark.parametrize(
    ("status", "reason"), [(403, Reason.UNAUTHORIZED), (503, Reason.ENGINE_ERROR)]
)
def test_engine_failure_is_named_and_recovered_from(
    app_index, name, open_registry, recording_proxy, status, reason
):
    recording_proxy.handle = lambda _: make_error_response(status)
    registry = open_registry(name, recording_proxy.url)
    assert registry.get_view(name).unavailable_reason is reason
    recording_proxy.handle = lambda request: request.forward()
    wait_until(lambda: get_ids(registry, name) == set(ARTICLES))
    recording_proxy.handle = lambda _: make_error_response(status)
    wait_until(lambda: get_status(registry).state == "behind")
    assert get_status(registry).problem.reason is reason
    assert get_ids(registry, name) == set(ARTICLES)


def test_index_past_the_limit_is_off(app_index, name, open_registry, monkeypatch):
    monkeypatch.setattr(sync, "MAX_DOCUMENTS", 3)
    registry = open_registry(name)
    assert registry.get_view(name).unavailable_reason is None
    app_index.write({"refund": REFUND})
    wait_until(lambda: registry.get_view(name).unavailable_reason is Reason.TOO_LARGE)
    assert "has 4 documents, and the limit is 3" in get_status(registry).problem.message


def test_restart_with_a_cache_reads_only_what_changed(
    app_index, name, open_registry, recording_proxy, tmp_path
):
    first = open_registry(name, recording_proxy.url, cache_directory=tmp_path / "cache")
    assert get_ids(first, name) == set(ARTICLES)
    first.close()
    app_index.write({"office": None, "refund": REFUND})
    recording_proxy.calls.clear()
    second = open_registry(name, recording_proxy.url, cache_directory=tmp_path / "cache")
    assert get_ids(second, name) == {"password", "shipping", "refund"}
    assert count_fetched_documents(recording_proxy.calls) == 1
    second.close()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}


@pytest.mark.parametrize("damaged_files", ["*.segment", "manifest.json"])
def test_damaged_cache_is_rebuilt(app_index, name, open_registry, tmp_path, damaged_files):
    first = open_registry(name, cache_directory=tmp_path)
    expected = read_encodings(first.get_view(name).indices)
    first.close()
    for path in list(tmp_path.rglob(damaged_files)):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content[: len(content) // 2])
    second = open_registry(name, cache_directory=tmp_path)
    assert read_encodings(second.get_view(name).indices) == expected


def test_second_process_reads_the_first_ones_store_and_takes_over(
    app_index, name, open_registry, tmp_path, encoded_texts
):
    first, second = (open_registry(name, cache_directory=tmp_path) for _ in range(2))
    assert get_ids(first, name) == get_ids(second, name) == set(ARTICLES)
    assert len(encoded_texts) == 2 * len(ARTICLES)
    first.close()
    app_index.write({"refund": REFUND})
    wait_until(lambda: "refund" in get_ids(second, name))


def test_cleaned_directory_is_restored_without_encoding(
    app_index, name, open_registry, tmp_path, encoded_texts
):
    cache = tmp_path / "cache"
    registry = open_registry(name, cache_directory=cache)
    expected = read_encodings(registry.get_view(name).indices)
    encoded_texts.clear()
    cache.rename(tmp_path / "removed")
    shutil.rmtree(tmp_path / "removed")
    (manifest,) = wait_until(lambda: list(cache.rglob("manifest.json")))
    assert json.loads(manifest.read_text())[0]["segments"]
    assert (
        read_encodings(open_registry(name, cache_directory=cache).get_view(name).indices)
        == expected
    )
    assert encoded_texts == []


def test_full_disk_is_named_and_recovered_from(app_index, name, open_registry, monkeypatch):
    def fail_to_write(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    registry = open_registry(name)
    assert get_ids(registry, name) == set(ARTICLES)
    with monkeypatch.context() as patch:
        patch.setattr(columns.ColumnWriter, "write_chunks", fail_to_write)
        app_index.write({"refund": REFUND})
        problem = wait_until(lambda: get_status(registry).problem)
        assert problem.reason is Reason.STORAGE_ERROR
        assert "No space left" in problem.message
        assert get_ids(registry, name) == set(ARTICLES)
    wait_until(lambda: "refund" in get_ids(registry, name))


def test_checkpoint_trails_the_newest_write_and_rewinds_after_a_failover():
    cursor = sync.ShardCursor(np.empty(0, HEADER_DTYPE))
    cursor.observe_versions([reader.Version(900, 1)], now=0)
    cursor.observe_versions([reader.Version(950, 1)], now=sync.VISIBILITY_DELAY_SECONDS)
    assert cursor.checkpoint == 900
    cursor.observe_versions([reader.Version(901, 2)], now=100)
    assert cursor.checkpoint == 900 - sync.MAX_POLLED_VERSIONS
