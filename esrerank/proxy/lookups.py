"""Apply an alias's filter to reads by id, which the engine does not do.

An id that a search through the alias does not find is replaced by a random one, so the engine
responds exactly as it would for a missing document.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import msgspec

from ..dsl.request import is_json
from ..dsl.response import Response
from ..dsl.values import decode_json
from ..engine.errors import UpstreamStatusError
from ..engine.searcher import Searcher, Sender
from ..model import codec
from .guard import Lookup

IDS_PER_SEARCH = 1000


def mask_filtered_ids(
    lookups: Sequence[Lookup], engine: Sender, headers: Mapping[str, str]
) -> dict[str, str]:
    """Replace, in place, each id of `lookups` that an alias's filter excludes.

    `engine` is searched with the caller's `headers`. Return the original id of each placeholder.
    """
    lookups_by_index: defaultdict[str, defaultdict[str, list[Lookup]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for lookup in lookups:
        if lookup.indices:  # the engine rejects a document without an index
            document_id = str(decode_json(lookup.container[lookup.key]))
            lookups_by_index[lookup.indices][document_id].append(lookup)
    original_ids = {}
    for index, lookups_by_id in lookups_by_index.items():
        searcher = Searcher(engine, index, headers)
        for document_id in _find_filtered_ids(searcher, list(lookups_by_id)):
            placeholder = secrets.token_hex(16)
            original_ids[placeholder] = document_id
            for lookup in lookups_by_id[document_id]:
                lookup.container[lookup.key] = placeholder
    return original_ids


def restore_masked_ids(response: Response, original_ids: Mapping[str, str]) -> Response:
    """Return `response` with each placeholder replaced by its value in `original_ids`."""

    def restore_id(match: re.Match[bytes]) -> bytes:
        document_id = original_ids.get(match[0].decode())
        return match[0] if document_id is None else msgspec.json.encode(document_id)[1:-1]

    if not original_ids or not is_json(response.get_header("Content-Type")):
        return response
    return response._replace(body=re.sub(rb"[0-9a-f]{32}", restore_id, response.body))


def _find_filtered_ids(searcher: Searcher, ids: list[str]) -> set[str]:
    missing_ids = set(ids)
    try:
        for start in range(0, len(ids), IDS_PER_SEARCH):
            chunk = ids[start : start + IDS_PER_SEARCH]
            body = {"query": {"ids": {"values": chunk}}, "size": len(chunk), "_source": False}
            missing_ids -= {hit.id for hit in searcher.search(body).hits}
    except UpstreamStatusError as error:
        if error.response.status != 404:
            raise
        return set()  # the engine will report the missing index
    # Without a filter, a document may exist although no refresh has made it searchable yet.
    return missing_ids if missing_ids and _can_have_filter(searcher) else set()


def _can_have_filter(searcher: Searcher) -> bool:
    """Return True unless the index is known to be concrete, or an alias without a filter."""
    name = quote(searcher.index)
    try:
        # `/_alias/NAME` would need privileges on every index under OpenSearch's security plugin.
        indices = searcher.get(f"/{name}/_alias/{name}")
    except UpstreamStatusError:  # no such alias, or the caller may not read aliases
        indices = {}
    aliases = [alias for index in indices.values() for alias in index["aliases"].values()]
    if aliases:
        return any("filter" in alias for alias in aliases)
    return bool(searcher.fetch_field_caps([codec.FIELD])["indices"] != [searcher.index])
