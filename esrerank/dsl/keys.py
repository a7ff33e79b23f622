"""Identify documents, and select them in a query."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .values import Json

MATCH_ALL: Json = {"match_all": {}}


class DocumentKey(NamedTuple):
    # The concrete index. It is empty if the search has only one, which an alias swap may replace.
    index: str  # type: ignore[assignment]
    id: str
    routing: str = ""  # with custom routing, two shards may hold the same id


def build_key_filter(keys: Iterable[DocumentKey]) -> Json:
    """Return a query that matches the documents with the index and id of any of `keys`."""
    ids_by_index = defaultdict(list)
    for key in keys:
        ids_by_index[key.index].append(key.id)
    filters = [
        {"bool": {"filter": [{"term": {"_index": index}}, {"ids": {"values": ids}}]}}
        if index
        else {"ids": {"values": ids}}
        for index, ids in ids_by_index.items()
    ]
    return filters[0] if len(filters) == 1 else {"bool": {"should": filters}}
