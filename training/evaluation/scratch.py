"""Temporary indices that exist for one evaluation."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from esrerank.engine.client import Upstream
from esrerank.engine.connection import Connection
from esrerank.engine.searcher import Searcher
from esrerank.errors import InputError
from esrerank.indexer.client import open_client
from esrerank.indexer.corpus import Corpus
from esrerank.indexer.generations import Generations
from esrerank.indexer.readers import Row
from esrerank.indexer.sync import Options, sync_index
from esrerank.model.encoder import Model
from esrerank.settings import JOB_TIMEOUT


@contextmanager
def create_temporary_index(
    connection: Connection, prefix: str, corpus: Corpus, model: Model, options: Options
) -> Iterator[str]:
    """Index `corpus` with `model` and `options`, and yield its alias, named after `prefix`."""
    alias = f"{prefix}-scratch-{secrets.token_hex(4)}"
    with open_client(connection) as client:
        try:
            sync_index(client, alias, corpus, model, options)
            yield alias
        finally:
            Generations(client, alias).remove()


def fetch_index_rows(connection: Connection, index: str, options: Options) -> Iterator[Row]:
    """Yield the entries of `index`, to be indexed again with another model and `options`.

    Raises InputError if the copy would differ from `index` in more than its model.
    """
    searcher = Searcher(Upstream(connection, JOB_TIMEOUT), index, connection.credentials)
    with open_client(connection) as client:
        mappings = [body["mappings"] for body in client.indices.get_mapping(index=index).values()]
    for mapping in mappings:
        metadata = mapping.get("_meta", {}).get("esrerank")
        if not metadata or metadata["counts"]["duplicates"]:
            raise InputError(
                f"{index} cannot be copied for each model, as it has known duplicates or esrerank "
                "did not build it: give its files with --faq and --duplicates"
            )
        build_options = (
            metadata["options"] if metadata["format"] > 1 else {"mapping": metadata["own_mapping"]}
        )
        for name in ("mapping", "language"):
            if build_options.get(name) and not getattr(options, name):
                raise InputError(f"{index} was built with a --{name}: give it here too")
    for hits in searcher.scroll({}):
        for hit in hits:
            source = msgspec.json.decode(hit.source)
            question, answer = source.pop("question"), source.pop("answer")
            yield Row(f"{index}, entry {hit.id}", question, answer, hit.id, extra=source)
