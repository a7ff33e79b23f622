"""Records with random vectors, and a writable index of the test engine."""

import json

import numpy as np

from esrerank.model import codec
from esrerank.vector_index.segment import Record, RoutedId

from ..support.http import encode_ndjson

DIMENSIONS = 256


def make_record(document_id, title_vector, passage_vectors=(), seq_no=0, **options):
    passages = np.array(passage_vectors, np.int8).reshape(-1, len(title_vector))
    title = codec.TitleSection(np.array([title_vector], np.int8), [7], [])
    body = codec.BodySection(passages, [[9]] * len(passages))
    encoding = codec.pack_encoding(bytes(8), title, body)
    return Record(RoutedId(str(document_id)), encoding, seq_no, **options)


def make_vectors(random, count, center_count=50):
    """Return clustered vectors, as embeddings are."""
    centers = np.random.default_rng(0).normal(0, 25, (center_count, DIMENSIONS))
    noise = random.normal(0, 15, (count, DIMENSIONS))
    return (
        (centers[random.integers(center_count, size=count)] + noise).clip(-127, 127).astype(np.int8)
    )


def read_encodings(indices):
    """Return the encoding of every live document of `indices`, by index name, id and routing."""
    encodings = {}
    for index in indices:
        for live in index.segments:
            rows, table = live.is_live.nonzero()[0], live.segment.table
            for key, encoding in zip(table.get_keys(rows), table.get_encodings(rows), strict=True):
                assert (index.identity.name, *key) not in encodings
                encodings[index.identity.name, *key] = encoding
    return encodings


class AppIndex:
    """An index that an application writes, with no help from esrerank."""

    def __init__(self, engine, name, properties=None, **settings):
        self.engine, self.name = engine, name
        body = {"settings": settings, "mappings": {"properties": properties or {}}}
        response = engine("PUT", f"/{name}", body)
        assert response.status == 200, response.data

    def write(self, documents, routing=None):
        """Index `documents`, a dict by id, and refresh. The value None deletes a document."""
        lines = []
        for document_id, source in documents.items():
            target = {"_id": str(document_id)} | ({"routing": routing} if routing else {})
            lines += [{"delete": target}] if source is None else [{"index": target}, source]
        response = self.engine("POST", f"/{self.name}/_bulk?refresh", encode_ndjson(*lines))
        assert not response.json()["errors"], response.data
        return self

    def point_alias(self, alias, **options):
        """Make `alias` an alias of this index alone, atomically."""
        previous = self.engine("GET", f"/_alias/{alias}")
        names = previous.json() if previous.status == 200 else ()
        actions = [
            {"remove": {"index": name, "alias": alias}} for name in names if name != self.name
        ]
        actions.append({"add": {"index": self.name, "alias": alias, **options}})
        assert self.engine("POST", "/_aliases", {"actions": actions}).status == 200

    def delete(self):
        assert self.engine("DELETE", f"/{self.name}").status == 200


def count_fetched_documents(requests):
    """Return how many documents the recorded `requests` asked the engine for, with their fields."""
    lines = [
        line for each in requests if "_msearch" in each.target for line in each.body.splitlines()
    ]
    return sum(body["size"] for body in map(json.loads, lines) if "docvalue_fields" in body)
