"""Validate the test queries: every id must exist, and no query may be indexed already."""

from collections.abc import Iterator, Sequence

from esrerank.engine.connection import Connection
from esrerank.engine.searcher import Searcher
from esrerank.errors import EngineError, InputError
from esrerank.indexer.client import open_client
from esrerank.indexer.mapping import PARAPHRASE_KEYS_FIELD, PRIVATE_KEYS_FIELD
from esrerank.indexer.privacy import compute_private_key, fetch_secrets
from esrerank.indexer.readers.ids import compute_paraphrase_key

from .queries import LabeledQuery

CHUNK_SIZE = 500  # under every engine's limit on filters and clauses


def resolve_entry_ids(searcher: Searcher, queries: Sequence[LabeledQuery]) -> list[LabeledQuery]:
    """Return `queries` with ids of `searcher`'s index. Raises InputError for an unknown id.

    As in `--duplicates`, an entry of an FAQ without ids may be referenced by its question.
    """
    references = {query.id for query in queries} - {""}
    ids = {entry_id: entry_id for entry_id in _fetch_existing_ids(searcher, references)} | {"": ""}
    keys_by_text = {text: compute_paraphrase_key(text) for text in references - ids.keys()}
    existing = _fetch_existing_ids(searcher, set(keys_by_text.values()))
    ids |= {text: key for text, key in keys_by_text.items() if key in existing}
    if unknown := [query for query in queries if query.id not in ids]:
        suffix = f" (and {len(unknown) - 1:,} more rows)" if len(unknown) > 1 else ""
        raise InputError(
            f"{unknown[0].source_location}: the FAQ has no entry {unknown[0].id!r}{suffix}"
        )
    return [query._replace(id=ids[query.id]) for query in queries]


def exclude_indexed_queries(
    searcher: Searcher, queries: Sequence[LabeledQuery], fields: Sequence[str]
) -> list[LabeledQuery]:
    """Return the `queries` that are neither a question nor a public paraphrase in the index.

    `fields` hold the questions of an index that esrerank did not build.
    """
    if searcher.fetch_field_caps([PARAPHRASE_KEYS_FIELD])["fields"]:
        known_keys = _fetch_existing_keys(
            searcher,
            PARAPHRASE_KEYS_FIELD,
            {compute_paraphrase_key(query.text) for query in queries},
        )
    else:
        known_keys = _fetch_phrase_match_keys(searcher, queries, fields)
    return [query for query in queries if compute_paraphrase_key(query.text) not in known_keys]


def exclude_private_queries(
    searcher: Searcher, engine: Connection, queries: Sequence[LabeledQuery]
) -> list[LabeledQuery]:
    """Return the `queries` that were not indexed by `--duplicates`.

    Their keys need the index's secret, which is read from `engine` since no proxy relays it.
    """
    body = {"query": {"exists": {"field": PRIVATE_KEYS_FIELD}}, "size": 1, "_source": False}
    if not searcher.search(body).hits:
        return list(queries)
    try:
        with open_client(engine) as client:
            secrets = fetch_secrets(client, searcher.index)
    except EngineError as error:
        raise EngineError(
            f"to leave out the known duplicates of {searcher.index}, evaluate needs the engine's "
            f"--url and the right to read the index's settings, but {error}"
        ) from error
    for secret in secrets:
        known_keys = _fetch_existing_keys(
            searcher, PRIVATE_KEYS_FIELD, {compute_private_key(secret, q.text) for q in queries}
        )
        queries = [
            query for query in queries if compute_private_key(secret, query.text) not in known_keys
        ]
    return list(queries)


def _fetch_existing_ids(searcher: Searcher, ids: set[str]) -> set[str]:
    existing_ids: set[str] = set()
    for chunk in _iter_chunks(sorted(ids)):
        body = {"query": {"ids": {"values": chunk}}, "size": len(chunk), "_source": False}
        existing_ids.update(hit.id for hit in searcher.search(body).hits)
    return existing_ids


def _fetch_existing_keys(searcher: Searcher, field: str, keys: set[str]) -> set[str]:
    known_keys: set[str] = set()
    for chunk in _iter_chunks(sorted(keys)):
        aggregation = {"filters": {"filters": {key: {"term": {field: key}} for key in chunk}}}
        body = {"size": 0, "query": {"terms": {field: chunk}}, "aggs": {"by_key": aggregation}}
        buckets = searcher.search(body).aggregations["by_key"]["buckets"]
        known_keys.update(key for key, bucket in buckets.items() if bucket["doc_count"])
    return known_keys


def _fetch_phrase_match_keys(
    searcher: Searcher, queries: Sequence[LabeledQuery], fields: Sequence[str]
) -> set[str]:
    """Return the keys of the texts in `fields` that match one of `queries` as a phrase."""
    known_keys: set[str] = set()
    for query in queries:
        phrase = {"multi_match": {"query": query.text, "fields": fields, "type": "phrase"}}
        result = searcher.search(
            {"query": phrase, "_source": False, "fields": fields}, esrerank="off"
        )
        known_keys.update(
            compute_paraphrase_key(str(text))
            for hit in result.hits
            for texts in hit.fields.values()
            for text in texts
        )
    return known_keys


def _iter_chunks(items: list[str]) -> Iterator[list[str]]:
    return (items[start : start + CHUNK_SIZE] for start in range(0, len(items), CHUNK_SIZE))
