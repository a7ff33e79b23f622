"""Segments and the nearest-neighbor search, against a brute-force reference."""

import numpy as np
import pytest

from esrerank.ranking.distance import Scorer
from esrerank.vector_index import hamming, writer
from esrerank.vector_index.columns import map_columns
from esrerank.vector_index.search import find_nearest_documents, select_scopes
from esrerank.vector_index.segment import hash_partitions
from esrerank.vector_index.writer import SegmentWriter

from .helpers import DIMENSIONS, make_record, make_vectors

NO_LIMIT = 10**6


def search(segments, queries, count=10, partitions=None, include_passages=True):
    hashes = partitions and hash_partitions(partitions)
    rows = [live.find_partitions(hashes) if partitions else None for live in segments]
    scopes = select_scopes(segments, rows, include_passages=include_passages)
    nearest = find_nearest_documents(queries, scopes, NO_LIMIT, Scorer("cpu"))
    ids = [key.id for key in nearest.get_keys(segments, count)]
    return dict(zip(ids, nearest.distances.tolist(), strict=False))


def search_exactly(vectors_by_id, queries, count=10):
    distances = {
        str(document_id): int(abs(vectors[:, None].astype(int) - queries).sum(axis=2).min())
        for document_id, vectors in vectors_by_id.items()
    }
    return dict(sorted(distances.items(), key=lambda item: item[1])[:count])


def delete_documents(segment_writer, ids):
    for live in segment_writer.segments:
        table = live.segment.table
        keys = table.get_keys(np.arange(len(table.headers)))
        is_selected = np.array([key.id in ids for key in keys]) & live.is_live
        segment_writer.delete_versions(table.headers[is_selected])


def write_documents(segment_writer, vectors_by_id, first_seq_no=0):
    records = [
        make_record(
            number, vectors[0], vectors[1:], first_seq_no + offset, partitions=[f"T{number % 3}"]
        )
        for offset, (number, vectors) in enumerate(vectors_by_id.items())
    ]
    segment_writer.add_records(records)
    segment_writer.maintain_segments()


@pytest.fixture
def segment_writer(tmp_path):
    return SegmentWriter(tmp_path, DIMENSIONS)


@pytest.mark.parametrize("document_count", [60, 2500])  # an exact scan, and a shortlist
def test_search_equals_brute_force_after_updates_and_deletes(segment_writer, document_count):
    random, corpus = np.random.default_rng(1), {}
    for step in range(12):
        numbers = random.choice(document_count, document_count // 4, replace=False).tolist()
        batch = {number: make_vectors(random, 1 + number % 4) for number in numbers}
        write_documents(segment_writer, batch, step * document_count)
        corpus |= batch
        deleted = [number for number in corpus if random.random() < 0.05]
        delete_documents(segment_writer, set(map(str, deleted)))
        corpus = {number: vectors for number, vectors in corpus.items() if number not in deleted}
    segments, queries = segment_writer.segments, make_vectors(random, 2)
    assert sum(live.document_count for live in segments) == len(corpus)
    assert search(segments, queries) == search_exactly(corpus, queries)
    titles = {number: vectors[:1] for number, vectors in corpus.items()}
    assert search(segments, queries, include_passages=False) == search_exactly(titles, queries)
    tenants = {number: vectors for number, vectors in corpus.items() if number % 3}
    assert search(segments, queries, partitions=["t1", "T2"]) == search_exactly(tenants, queries)


def test_inverted_file_finds_the_nearest_documents(segment_writer, monkeypatch):
    monkeypatch.setattr(hamming, "MIN_IVF_CODES", 4000)
    monkeypatch.setattr(hamming, "MAX_PROBE_COUNT", 12)
    monkeypatch.setattr("esrerank.vector_index.search.MAX_FLAT_VECTORS", 4000)
    random = np.random.default_rng(2)
    corpus = dict(enumerate(make_vectors(random, 7000)[:, None]))
    write_documents(segment_writer, corpus)
    (live,) = segment_writer.segments
    assert len(map_columns(live.segment.path)["titles.ivf"])
    query = make_vectors(random, 1)
    assert search([live], query) == search_exactly(corpus, query)


def test_deleted_documents_do_not_fill_the_shortlist(segment_writer):
    random = np.random.default_rng(3)
    query = make_vectors(random, 1)
    kept = dict(enumerate(make_vectors(random, 2000)[:, None]))
    write_documents(segment_writer, kept | dict.fromkeys(range(2000, 4000), query))
    delete_documents(segment_writer, set(map(str, range(2000, 4000))))
    assert search(segment_writer.segments, query) == search_exactly(kept, query)


def test_order_of_ties_does_not_depend_on_the_segments(tmp_path):
    vector, orders = make_vectors(np.random.default_rng(4), 1), []
    for numbers in (range(1500), range(1499, -1, -1)):
        segment_writer = SegmentWriter(tmp_path, DIMENSIONS)
        for part in (numbers[:1200], numbers[1200:]):
            segment_writer.add_records([make_record(number, vector[0]) for number in part])
        assert len(segment_writer.segments) == 2
        orders.append(list(search(segment_writer.segments, vector, 50)))
    assert orders[0] == orders[1]


def test_shortlist_does_not_depend_on_row_order_or_deleted_rows(tmp_path):
    random = np.random.default_rng(10)
    corpus = dict(enumerate(make_vectors(random, 6000)[:, None]))
    fresh, rewritten = (SegmentWriter(tmp_path, DIMENSIONS) for _ in range(2))
    write_documents(fresh, corpus)
    write_documents(rewritten, dict(reversed(corpus.items())))
    write_documents(rewritten, {number: corpus[number] for number in range(0, 6000, 6)}, 6000)
    assert len(rewritten.segments) == 2
    for query in make_vectors(random, 20)[:, None]:
        assert search(rewritten.segments, query, 1000) == search(fresh.segments, query, 1000)


def test_unreadable_passage_is_no_neighbor(segment_writer):
    query = make_vectors(np.random.default_rng(5), 1)
    segment_writer.add_records([make_record(0, -query[0], np.zeros_like(query))])
    assert search(segment_writer.segments, query) == {"0": 2 * abs(query.astype(int)).sum()}


def test_older_version_does_not_replace_a_newer_one(segment_writer):
    newer, older = make_vectors(np.random.default_rng(6), 2)
    segment_writer.add_records([make_record(0, newer, seq_no=5)])
    segment_writer.add_records([make_record(0, older, seq_no=4)])
    assert search(segment_writer.segments, newer[None]) == {"0": 0}


def test_bytes_written_for_one_document_do_not_grow_with_the_index(segment_writer, tmp_path):
    random = np.random.default_rng(7)
    write_documents(segment_writer, dict(enumerate(make_vectors(random, 5000)[:, None])))
    paths = set(tmp_path.iterdir())
    write_documents(segment_writer, {17: make_vectors(random, 1)}, 5000)
    (new_path,) = set(tmp_path.iterdir()) - paths
    assert new_path.stat().st_size < 5000


def test_segment_count_is_logarithmic(segment_writer, monkeypatch):
    monkeypatch.setattr(writer, "MIN_SEGMENT_SIZE", 1)
    for number, vector in enumerate(make_vectors(np.random.default_rng(8), 100)):
        write_documents(segment_writer, {number: vector[None]}, number)
        assert len(segment_writer.segments) <= 4


def test_writes_during_a_background_merge_are_kept(segment_writer, monkeypatch):
    monkeypatch.setattr(writer, "MIN_SEGMENT_SIZE", 1)
    monkeypatch.setattr(writer, "MAX_FOREGROUND_MERGE_SIZE", 0)
    random = np.random.default_rng(9)
    corpus = dict(enumerate(make_vectors(random, 20)[:, None]))
    write_documents(segment_writer, dict(list(corpus.items())[:10]))
    write_documents(segment_writer, dict(list(corpus.items())[10:]), 10)
    assert segment_writer.unfinished_paths
    corpus[3] = make_vectors(random, 1)
    segment_writer.add_records([make_record(3, corpus[3][0], seq_no=20)])
    delete_documents(segment_writer, {"12"})
    del corpus[12]
    while segment_writer.unfinished_paths:
        segment_writer.maintain_segments()
    query = make_vectors(random, 1)
    assert search(segment_writer.segments, query, 30) == search_exactly(corpus, query, 30)
