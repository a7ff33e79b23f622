"""Keep every copy of an index's shards identical.

Paraphrases reach `question`, and question bodies reach `answer`, through `copy_to`. It is removed
from the mapping after loading, since it would put the copied text into the `fields` and highlights
of the target field, or suppress them. A shard copy that parsed the documents after that would lack
the copied terms. Replicas are therefore allocated, and the mapping is changed, only once the
documents are committed. From then on, recovery copies segment files and replays no operations.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from elasticsearch import AuthorizationException, Elasticsearch

from esrerank.errors import EngineError
from esrerank.settings import JOB_TIMEOUT

from .mapping import COPY_MARKER_FIELD, COPY_TARGETS, HIDDEN_FIELDS

ALLOCATION_SETTING = "index.routing.allocation.enable"
PRIMARIES_ONLY = {ALLOCATION_SETTING: "primaries"}
POLL_INTERVAL_SECONDS = 0.1


class ShardCopy(NamedTuple):
    shard: str
    node: str
    is_primary: bool
    is_started: bool
    is_committed: bool  # its translog is empty, so a recovery would replay nothing
    write_count: int


def fetch_shard_copies(client: Elasticsearch, index: str) -> list[ShardCopy]:
    """Return the primaries and replicas of `index`, except those that are still recovering."""
    stats = client.indices.stats(index=index, metric="translog", level="shards")
    return [
        ShardCopy(
            shard,
            copy["routing"]["node"],
            copy["routing"]["primary"],
            copy["routing"]["state"] == "STARTED",
            copy["translog"]["operations"] == 0,
            copy["seq_no"]["max_seq_no"] + 1,
        )
        for index_stats in stats["indices"].values()
        for shard, copies in index_stats["shards"].items()
        for copy in copies
        if "seq_no" in copy and "translog" in copy
    ]


def count_writes(client: Elasticsearch, index: str) -> int:
    """Return how many times a document of `index` was added, changed or deleted."""
    copies = fetch_shard_copies(client, index)
    # A primary that is relocating is listed twice.
    counts_by_shard = {copy.shard: copy.write_count for copy in copies if copy.is_primary}
    return sum(counts_by_shard.values())


def find_incomplete_copies(client: Elasticsearch, index: str) -> list[ShardCopy]:
    """Return the shard copies of `index` that parsed a document without `copy_to`."""
    # `exists` matches nothing in a token count that has no doc values.
    query = {
        "bool": {
            "should": [{"range": {field: {"gte": 0}}} for field in COPY_TARGETS],
            "must_not": {"range": {COPY_MARKER_FIELD: {"gte": 0}}},
        }
    }

    def is_incomplete(copy: ShardCopy) -> bool:
        preference = f"_shards:{copy.shard}|_only_nodes:{copy.node}"
        return client.count(index=index, query=query, preference=preference)["count"] > 0

    copies = fetch_shard_copies(client, index)
    return [copy for copy in copies if copy.is_started and is_incomplete(copy)]


def finalize_index(client: Elasticsearch, index: str, allocation: str | None) -> None:
    """Commit `index`, remove `copy_to` from its mapping, and let its replicas be allocated.

    `allocation` is the user's own value of `ALLOCATION_SETTING`, if any.
    """

    def is_committed() -> bool:
        shards = client.indices.flush(index=index)["_shards"]
        copies = fetch_shard_copies(client, index)
        is_flushed = not shards["failed"] and len(copies) >= shards["successful"] > 0
        return is_flushed and all(copy.is_started and copy.is_committed for copy in copies)

    def is_replicated() -> bool:
        health = client.cluster.health(index=index, wait_for_events="languid")
        return not (health["initializing_shards"] or health["number_of_in_flight_fetch"])

    if not _wait_until(is_committed):
        raise EngineError(f"the engine did not commit the new index in {JOB_TIMEOUT:.0f} seconds")
    properties = {field: HIDDEN_FIELDS[field] for field in COPY_TARGETS}
    client.indices.put_mapping(index=index, properties=properties)
    client.indices.put_settings(index=index, settings={ALLOCATION_SETTING: allocation})
    with suppress(AuthorizationException):  # the replicas then recover while the index is live
        _wait_until(is_replicated)


def _wait_until(predicate: Callable[[], bool]) -> bool:
    """Poll `predicate`, and return whether it became true within `JOB_TIMEOUT`."""
    deadline = time.monotonic() + JOB_TIMEOUT
    while not predicate():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True
