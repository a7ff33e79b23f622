"""The titles and bodies of a live index, read from the same fields as the proxy reads."""

import logging
import random
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from esrerank.engine.client import Upstream
from esrerank.engine.connection import Connection
from esrerank.errors import InputError
from esrerank.indexer.readers import Row
from esrerank.settings import JOB_TIMEOUT, Settings
from esrerank.vector_index.fields import IndexFields
from esrerank.vector_index.reader import EngineReader, Shard
from esrerank.vector_index.status import SyncError
from esrerank.vector_index.sync import inspect_index

log = logging.getLogger(__name__)


def iter_index_rows(
    connection: Connection, settings: Settings, max_count: int | None, seed: int
) -> Iterator[Row]:
    """Yield the documents of the index in `settings` as rows, reading through `connection`.

    If there are more than `max_count`, only a sample of that size, drawn with `seed`, is fetched.
    """
    [name] = settings.index
    reader = EngineReader(Upstream(connection, JOB_TIMEOUT), name, connection.credentials)
    shards = reader.fetch_shards()
    if not shards:
        raise InputError(f"--index must name an open index or an alias of one, got {name!r}")
    fields = _resolve_fields(reader, settings)
    log.info(f"titles: {', '.join(fields.title)}; bodies: {', '.join(fields.body) or 'none'}")

    documents = [(shard, seq_no) for shard in shards for seq_no in _iter_seq_nos(reader, shard)]
    if max_count is not None and len(documents) > max_count:
        indices = random.Random(seed).sample(range(len(documents)), max_count)
        documents = [documents[index] for index in sorted(indices)]

    seen_ids = set()
    for shard, group in groupby(documents, itemgetter(0)):
        seq_nos = [seq_no for _, seq_no in group]
        for hits in reader.iter_documents(shard, seq_nos, fields.build_fetch_options()):
            for hit in sorted(hits, key=lambda hit: hit.seq_no):
                document = fields.read_document(hit.fields)
                # Indices behind one alias can use an id for different documents.
                entry_id = f"{hit.index} {hit.seq_no}" if hit.id in seen_ids else hit.id
                seen_ids.add(hit.id)
                location, body = f"{name}, document {hit.id}", "\n".join(document.body or ())
                titles = filter(str.strip, (document.title, *document.paraphrases))
                yield from (Row(location, title, body, entry_id) for title in titles)


def _resolve_fields(reader: EngineReader, settings: Settings) -> IndexFields:
    try:
        fields = inspect_index(reader, settings)
    except SyncError as error:
        raise InputError(str(error)) from error
    if not fields.title:
        actual = repr(settings.field[0]) if settings.field else "none"
        raise InputError(f"--field must name the title field of {reader.name}, got {actual}")
    if any(settings.answer_field) and not fields.body:
        raise InputError(
            f"--answer-field must name a field of {reader.name}, got {settings.answer_field[0]!r}"
        )
    return fields


def _iter_seq_nos(reader: EngineReader, shard: Shard) -> Iterator[int]:
    """Later writes are left out, so the listing ends even while the index is being written."""
    [summary] = reader.fetch_summaries([shard])
    first_seq_no = 0
    while versions := reader.fetch_versions(shard, first_seq_no, summary.max_seq_no):
        yield from (version.seq_no for version in versions)
        first_seq_no = versions[-1].seq_no + 1
