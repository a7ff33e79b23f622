"""The requests with which the vector index reads the engine.

They need only the privileges to search and to read settings and mappings, and keep no scroll open.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..dsl.values import Json, matches_pattern
from ..engine.catalog import find_inactive_builds
from ..engine.errors import UpstreamStatusError
from ..engine.searcher import Hit, Searcher, SearchResult, Sender
from ..errors import RequestRejectedError
from .snapshot import IndexIdentity

OPAQUE_ID = "esrerank-vector-index"  # names these requests in the engine's tasks and slow log
MAX_PAGE_SIZE = 2000  # versions in one listing
INITIAL_BATCH_SIZE = 100  # documents in one request
MAX_BATCH_SIZE = 1000
TARGET_RESPONSE_BYTES = 2**21

_SETTING_NAMES = "index.uuid,index.history.uuid,index.number_of_shards,index.max_result_window"


class Shard(NamedTuple):
    """A shard of a concrete index. Each numbers its writes separately, in `_seq_no`."""

    identity: IndexIdentity
    number: int
    page_size: int


class Version(NamedTuple):
    """Identifies one write to a shard. After a failover, a `_seq_no` may be used again."""

    seq_no: int
    primary_term: int


class Checksum(NamedTuple):
    """Summarizes a set of documents. Every write changes it, since `_seq_no` only grows."""

    document_count: int
    seq_no_sum: int


class ShardSummary(NamedTuple):
    checksum: Checksum
    max_seq_no: int


class EngineReader:
    """Reads the documents that a search of `name` can return: an index, an alias or a pattern."""

    def __init__(self, engine: Sender, name: str, credentials: Mapping[str, str]) -> None:
        self.name = name
        self._engine = engine
        self._headers = {**credentials, "x-opaque-id": OPAQUE_ID}
        self._searcher = Searcher(engine, name, self._headers)

    def fetch_shards(self) -> list[Shard]:
        """Return the shards of the open indices behind the name."""
        try:
            settings_by_index = self._fetch_settings(self.name)
        except UpstreamStatusError as error:
            if error.response.status != 404:
                raise
            return []
        resolve_aliases = partial(self._fetch_settings, ignore_unavailable="true")
        inactive = (
            find_inactive_builds(settings_by_index, resolve_aliases) if "*" in self.name else ()
        )
        shards = []
        for name, settings in sorted(settings_by_index.items()):
            if name not in inactive:
                # Restoring a snapshot over an index keeps the first UUID, and changes the second.
                uuid = settings["index.uuid"] + settings.get("index.history.uuid", "")
                page_size = min(MAX_PAGE_SIZE, int(settings.get("index.max_result_window", 10_000)))
                numbers = range(int(settings["index.number_of_shards"]))
                shards += [Shard(IndexIdentity(name, uuid), each, page_size) for each in numbers]
        return shards

    def fetch_mappings(self) -> dict[str, Json]:
        """Return the mapping of each concrete index behind the name."""
        indices = self._searcher.get(f"{self._searcher.path}/_mapping")
        return {name: index["mappings"] for name, index in indices.items()}

    def fetch_keyword_analyzers(self) -> set[str]:
        """Return the custom analyzers, of any index behind the name, that produce one token."""
        path = f"{self._searcher.path}/_settings/index.analysis.analyzer.*"
        return {
            setting.split(".")[-2]
            for index in self._searcher.get(path, flat_settings="true").values()
            for setting, value in index["settings"].items()
            if setting.endswith((".tokenizer", ".type")) and value == "keyword"
        }

    def fetch_summaries(self, shards: Sequence[Shard]) -> list[ShardSummary]:
        """Return a summary of each of `shards`. The engine caches it until the shard changes."""
        body = {"size": 0, "aggs": {"seq_no": {"stats": {"field": "_seq_no"}}}}
        summaries = []
        for result in self._search_shards([(shard, {"match_all": {}}, body) for shard in shards]):
            stats = result.aggregations.get("seq_no", {})
            count, total, maximum = (int(stats.get(key) or 0) for key in ("count", "sum", "max"))
            summaries.append(ShardSummary(Checksum(count, total), maximum))
        return summaries

    def fetch_checksums(self, shard: Shard, interval: int) -> dict[int, Checksum]:
        """Return the checksum of each non-empty range of `interval` seq_nos, by its first."""
        histogram = {
            "histogram": {"field": "_seq_no", "interval": interval, "min_doc_count": 1},
            "aggs": {"seq_no": {"sum": {"field": "_seq_no"}}},
        }
        body = {"size": 0, "aggs": {"ranges": histogram}}
        (result,) = self._search_shards([(shard, {"match_all": {}}, body)])
        return {
            int(bucket["key"]): Checksum(bucket["doc_count"], int(bucket["seq_no"]["value"]))
            for bucket in result.aggregations.get("ranges", {}).get("buckets", [])
        }

    def fetch_versions(self, shard: Shard, first_seq_no: int, last_seq_no: int) -> list[Version]:
        """Return the first page of the versions in the inclusive range, in ascending order."""
        query = {"range": {"_seq_no": {"gte": first_seq_no, "lte": last_seq_no}}}
        (result,) = self._search_shards([(shard, query, _build_listing("asc", shard.page_size))])
        return _get_versions(result)

    def fetch_newest_versions(
        self, checkpoints: Mapping[Shard, int], limit: int
    ) -> list[list[Version]]:
        """Return, for each shard, up to `limit` versions above its checkpoint, newest first."""
        searches = [
            (
                shard,
                {"range": {"_seq_no": {"gt": checkpoint}}},
                _build_listing("desc", min(limit, shard.page_size)),
            )
            for shard, checkpoint in checkpoints.items()
        ]
        return list(map(_get_versions, self._search_shards(searches)))

    def iter_documents(
        self, shard: Shard, seq_nos: Sequence[int], fetch_options: Json
    ) -> Iterator[list[Hit]]:
        """Yield the documents of `shard` that still have one of `seq_nos`, in batches.

        Batches are sized to keep responses small. A document that alone exceeds the limit on a
        response is fetched with no fields, so that it does not hold up the others.
        """
        start, batch_size = 0, INITIAL_BATCH_SIZE
        while batch := seq_nos[start : start + min(batch_size, shard.page_size)]:
            try:
                result = self._fetch_documents(shard, batch, fetch_options)
            except RequestRejectedError:
                if len(batch) > 1:
                    batch_size = len(batch) // 2
                    continue
                result = self._fetch_documents(shard, batch, {})
            yield result.hits
            start += len(batch)
            fitting_size = TARGET_RESPONSE_BYTES * len(batch) // len(result.response.body)
            batch_size = max(1, min(fitting_size, 2 * batch_size, MAX_BATCH_SIZE))

    def _fetch_documents(
        self, shard: Shard, seq_nos: Sequence[int], fetch_options: Json
    ) -> SearchResult:
        body = {"size": len(seq_nos), "_source": False, "seq_no_primary_term": True}
        query = {"terms": {"_seq_no": seq_nos}}
        return self._search_shards([(shard, query, body | fetch_options)])[0]

    def _search_shards(self, searches: Sequence[tuple[Shard, Json, Json]]) -> list[SearchResult]:
        """Run each of `searches`, given as a shard, a filter and the rest of its body."""
        requests = []
        for shard, query, body in searches:
            index_name = shard.identity.name
            header = {"preference": f"_shards:{shard.number}"}
            # An index that only an alias leads to is searched through the name, for its filter.
            if "*" in self.name and matches_pattern(index_name, self.name):
                header["index"] = index_name
            filters = [{"term": {"_index": index_name}}, query]
            options = {"query": {"bool": {"filter": filters}}, "track_total_hits": False}
            requests.append((header, options | body))
        return self._searcher.multi_search(requests)

    def _fetch_settings(self, name: str, **params: str) -> dict[str, Json]:
        searcher = Searcher(self._engine, name, self._headers)
        path = f"{searcher.path}/_settings/{_SETTING_NAMES}"
        indices = searcher.get(path, flat_settings="true", expand_wildcards="open", **params)
        return {name: index["settings"] for name, index in indices.items()}


def _build_listing(order: str, size: int) -> Json:
    """Return search options that list versions without reading any stored field."""
    sort = [{"_seq_no": order}]
    return {"size": size, "sort": sort, "stored_fields": "_none_", "seq_no_primary_term": True}


def _get_versions(result: SearchResult) -> list[Version]:
    return [Version(hit.seq_no, hit.primary_term) for hit in result.hits]
