"""Keep a store equal to the indices behind one name.

Every write gives a document a new `_seq_no`, so a shard is a set of versions, and synchronizing is
reconciling two sets. It needs no state but the store itself, and has two parts:

- The poll lists each shard's newest versions and reads those that the store lacks. Its cost depends
  on the rate of writes and not on the size of the index.
- The audit compares checksums of ranges of `_seq_no`, and lists the ranges that differ. It finds
  everything else: deletes, bursts, a changed alias filter, and all documents on a first load. It
  scans the shard, so the longer it takes, the less often it runs.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.searcher import Hit
from ..errors import EngineError
from ..model import codec
from ..model.documents import encode_documents
from ..model.encoder import Encoder
from ..settings import Settings
from ..threads import run_in_thread
from .encoding import encode_hit_fields, iter_chunks, remove_bodies
from .fields import IndexFields, merge_fields, resolve_fields
from .reader import Checksum, EngineReader, Shard, ShardSummary, Version
from .segment import Headers, Record, RoutedId
from .snapshot import IndexIdentity, IndexSnapshot, has_other_titles
from .status import Reason, SyncError
from .store import Store
from .writer import SegmentWriter

MAX_DOCUMENTS = 2_000_000
MAX_POLLED_VERSIONS = 500  # of each shard
# A write can become visible after a later one, and on one copy of a shard before another.
VISIBILITY_DELAY_SECONDS = 3.0
TIME_SLICE_SECONDS = 0.5  # of each part, between two commits
AUDIT_INTERVAL_FACTOR = 50  # the pause after an audit, as a multiple of its duration
MIN_AUDIT_INTERVAL_SECONDS, MAX_AUDIT_INTERVAL_SECONDS = 1.0, 30.0
MAX_MAPPING_AGE_SECONDS = 60.0
MIN_RANGE_WIDTH, MAX_RANGE_COUNT = 256, 8192

PausableTask = Iterator[None]  # it pauses at each `yield`, so that other work can interleave


class ShardCursor:
    """Tracks a shard's checkpoint, up to which every write is taken to be visible on every copy.

    `headers` are those of the shard's stored documents.
    """

    def __init__(self, headers: Headers) -> None:
        self.checkpoint = int(headers["seq_no"].max(initial=-1))
        self._primary_term = int(headers["primary_term"].max(initial=0))
        self._observations: deque[tuple[float, int]] = deque()

    def observe_versions(self, versions: Collection[Version], now: float) -> None:
        """Record that `versions` had been visible by the monotonic time `now`."""
        primary_term = max((version.primary_term for version in versions), default=0)
        if primary_term > self._primary_term:
            # A new primary may have given other writes the numbers of its predecessor's last ones.
            self._primary_term = primary_term
            self.checkpoint = max(-1, self.checkpoint - MAX_POLLED_VERSIONS)
            self._observations.clear()
        self._observations.append((now, max(versions, default=(-1,))[0]))
        while self._observations and now - self._observations[0][0] >= VISIBILITY_DELAY_SECONDS:
            self.checkpoint = max(self.checkpoint, self._observations.popleft()[1])


@dataclass(eq=False)
class _Index:
    """An index of the store, as it is being written."""

    state: IndexSnapshot  # all but its segments, which `writer` has
    writer: SegmentWriter

    def get_snapshot(self) -> IndexSnapshot:
        return self.state._replace(segments=self.writer.segments)


class Synchronizer:
    """Writes what `reader` finds to `store`, whose lock the caller must hold.

    `run_encoding` runs a function that keeps a core busy, and returns its result.
    """

    def __init__(
        self,
        reader: EngineReader,
        store: Store,
        model: Encoder,
        settings: Settings,
        run_encoding: Callable[[Callable[[], Any]], Any] = run_in_thread,
    ) -> None:
        self._reader, self._store, self._model = reader, store, model
        self._settings, self._run_encoding = settings, run_encoding
        store.refresh_snapshot(skip_damaged=True)
        self._indices = list(map(self._open_index, store.snapshot))
        self._replaced_indices: list[IndexSnapshot] = []  # whose encodings a load can reuse
        self._cursors: dict[Shard, ShardCursor] = {}
        self._deletions: list[tuple[_Index, Headers]] = []
        self._audit: PausableTask | None = None
        self._next_audit_time = self._next_mapping_time = 0.0

    @property
    def has_found_indices(self) -> bool:
        """Whether the store's indices have been checked against the engine's."""
        return bool(self._cursors)

    def run_cycle(self) -> bool:
        """Do a bounded amount of work, and publish it. Return whether the store has caught up."""
        start_time = time.time()
        self._update_indices()
        if not self._cursors:
            raise SyncError(Reason.NO_INDEX, f"no index matches {self._reader.name}")
        if not self._audit and time.monotonic() >= self._next_audit_time:
            self._audit = self._audit_indices()
        try:
            if self._audit and _run_time_slice(self._audit):
                self._audit = None
            if not _run_time_slice(self._poll_shards()):
                self._next_audit_time = 0.0
            self._apply_deletions()
        finally:  # a load makes progress even if the engine fails in every cycle
            self._publish_changes()
        has_caught_up = not self._audit and self._next_audit_time > 0
        if has_caught_up:
            self._store.set_synced_time(start_time)
            self._replaced_indices = []
        return has_caught_up

    def _update_indices(self) -> None:
        """Follow alias swaps, indices that are created or deleted, and changes to mappings."""
        shards = self._reader.fetch_shards()
        if shards == list(self._cursors) and time.monotonic() < self._next_mapping_time:
            return
        mappings = self._reader.fetch_mappings() if shards else {}
        identities = dict.fromkeys(shard.identity for shard in shards)
        if not mappings.keys() >= {identity.name for identity in identities}:
            raise EngineError(f"{self._reader.name} changed while its mapping was being read")
        self._next_mapping_time = time.monotonic() + MAX_MAPPING_AGE_SECONDS
        previous = [index for index in self._indices if not index.state.is_retired]
        analyzers = self._reader.fetch_keyword_analyzers() if shards else set()
        current = [
            self._find_index(each, resolve_fields(mappings[each.name], self._settings, analyzers))
            for each in identities
        ]
        for index in self._indices:
            index.state = index.state._replace(is_retired=index not in current)
        self._indices = [*current, *(index for index in self._indices if index.state.is_retired)]
        if shards != list(self._cursors) or current != previous:
            self._cursors = {shard: self._create_cursor(shard) for shard in shards}
            self._audit, self._next_audit_time, self._deletions = None, 0.0, []
            self._publish_changes()

    def _find_index(self, identity: IndexIdentity, fields: IndexFields) -> _Index:
        """Return the store's index that has `identity` and reads `fields`, or a new one."""
        for index in self._indices:
            state = index.state
            if (state.identity, state.fields.source_fields) == (identity, fields.source_fields):
                index.state = state._replace(fields=fields)
                return index
        return self._open_index(IndexSnapshot(identity, fields))

    def _open_index(self, snapshot: IndexSnapshot) -> _Index:
        dimensions = self._model.manifest.dimensions
        writer = SegmentWriter(self._store.directory, dimensions, snapshot.segments)
        return _Index(snapshot._replace(segments=()), writer)

    def _get_index(self, shard: Shard) -> _Index:
        """Current indices come before retired ones, which may have the same identity."""
        return next(index for index in self._indices if index.state.identity == shard.identity)

    def _create_cursor(self, shard: Shard) -> ShardCursor:
        return ShardCursor(self._get_index(shard).get_snapshot().get_headers(shard.number))

    def _poll_shards(self) -> PausableTask:
        """Load the writes above each checkpoint, and request an audit if they are too many."""
        checkpoints = {shard: cursor.checkpoint for shard, cursor in self._cursors.items()}
        listings = self._reader.fetch_newest_versions(checkpoints, MAX_POLLED_VERSIONS)
        for (shard, cursor), versions in zip(self._cursors.items(), listings, strict=True):
            is_truncated = len(versions) == min(MAX_POLLED_VERSIONS, shard.page_size)
            first_seq_no = versions[-1].seq_no if is_truncated else cursor.checkpoint + 1
            headers = self._get_index(shard).get_snapshot().get_headers(shard.number, first_seq_no)
            stored = set(_get_versions(headers))
            cursor.observe_versions(stored.union(versions), time.monotonic())
            if is_truncated and versions[-1] not in stored:
                self._next_audit_time = 0.0
            yield from self._load_documents(shard, versions, stored)

    def _audit_indices(self) -> PausableTask:
        """Reconcile every shard. A new index gets all its titles before any of its bodies."""
        start_time, self._next_audit_time = time.monotonic(), math.inf
        shards = list(self._cursors)
        summaries = dict(zip(shards, self._reader.fetch_summaries(shards), strict=True))
        _check_size(self._reader.name, summaries.values())
        new_shards = [shard for shard in shards if not self._get_index(shard).state.has_titles]
        for shard in new_shards:
            yield from self._reconcile_shard(shard, summaries[shard])
        if new_shards and self._have_shards_changed():
            self._next_audit_time = 0.0
            return
        for index in map(self._get_index, new_shards):
            index.state = index.state._replace(has_titles=True)
        for shard in shards:
            yield from self._reconcile_shard(shard, summaries[shard])
        now = time.monotonic()
        interval = AUDIT_INTERVAL_FACTOR * (now - start_time)
        interval = min(max(interval, MIN_AUDIT_INTERVAL_SECONDS), MAX_AUDIT_INTERVAL_SECONDS)
        self._next_audit_time = min(self._next_audit_time, now + interval)

    def _reconcile_shard(self, shard: Shard, summary: ShardSummary) -> PausableTask:
        """Reconcile the ranges of `shard` whose checksum differs, or that have pending bodies."""
        index = self._get_index(shard)
        headers = run_in_thread(partial(index.get_snapshot().get_headers, shard.number))
        is_incomplete = headers["is_body_pending"] & index.state.has_titles
        checksum = Checksum(len(headers), int(headers["seq_no"].sum()))
        if checksum == summary.checksum and not is_incomplete.any():
            return
        max_seq_no = max(summary.max_seq_no, int(headers["seq_no"].max(initial=0)))
        width = max(MIN_RANGE_WIDTH, max_seq_no // MAX_RANGE_COUNT + 1)
        stored = run_in_thread(partial(_compute_checksums, headers["seq_no"], width))
        for start in np.unique(headers["seq_no"][is_incomplete] // width * width).tolist():
            stored[start] = Checksum(-1, -1)  # equal to no actual checksum
        actual = self._reader.fetch_checksums(shard, width)
        for first, last in _iter_differing_ranges(stored, actual, width, shard.page_size):
            yield from self._reconcile_range(shard, first, last)

    def _reconcile_range(self, shard: Shard, first_seq_no: int, last_seq_no: int) -> PausableTask:
        """Load what the store lacks in the inclusive range, and queue what the engine lacks."""
        index = self._get_index(shard)
        while first_seq_no <= last_seq_no:
            versions = self._reader.fetch_versions(shard, first_seq_no, last_seq_no)
            page_end = versions[-1].seq_no if len(versions) == shard.page_size else last_seq_no
            headers = index.get_snapshot().get_headers(shard.number, first_seq_no, page_end)
            actual = set(versions)
            is_gone = np.array([each not in actual for each in _get_versions(headers)], bool)
            # Above the checkpoint, the copy that answered may only be late.
            is_gone &= headers["seq_no"] <= self._cursors[shard].checkpoint
            if is_gone.any():
                self._deletions.append((index, headers[is_gone]))
            is_incomplete = headers["is_body_pending"] & index.state.has_titles
            complete = set(_get_versions(headers[~is_incomplete]))
            yield from self._load_documents(shard, versions, complete)
            yield
            first_seq_no = page_end + 1

    def _load_documents(
        self, shard: Shard, versions: Sequence[Version], stored: Collection[Version]
    ) -> PausableTask:
        """Read, encode and add those of `versions` that are not in `stored`."""
        index = self._get_index(shard)
        fields, include_body = index.state.fields, index.state.has_titles
        options = fields.build_fetch_options(include_body=include_body)
        options["fields"] += filter(None, [fields.partition])
        seq_nos = [version.seq_no for version in versions if version not in stored]
        for hits in self._reader.iter_documents(shard, seq_nos, options):
            self._next_mapping_time = 0.0  # these documents may have added fields
            for chunk in iter_chunks(hits, fields):
                self._run_encoding(partial(self._add_hits, index, shard, chunk, include_body))
                yield

    def _add_hits(
        self, index: _Index, shard: Shard, hits: Sequence[Hit], include_body: bool
    ) -> None:
        fields = index.state.fields
        encodings, text_hashes = encode_hit_fields(
            [hit.fields for hit in hits],
            fields,
            [*self._replaced_indices, *(each.get_snapshot() for each in self._indices)],
            partial(encode_documents, self._model),
            include_body=include_body,
        )
        encodings = encodings if fields.body else remove_bodies(encodings)
        records = [
            Record(
                RoutedId(hit.id, hit.routing),
                encoding,
                hit.seq_no,
                hit.primary_term,
                shard.number,
                fields.read_partitions(hit.fields),
                text_hash,
                is_body_pending=bool(fields.body) and not codec.has_body(encoding),
            )
            for hit, encoding, text_hash in zip(hits, encodings, text_hashes.tolist(), strict=True)
        ]
        index.writer.add_records(records)

    def _apply_deletions(self) -> None:
        deletions, self._deletions = self._deletions, []
        if deletions and not self._have_shards_changed():
            for index, headers in deletions:
                index.writer.delete_versions(headers)

    def _have_shards_changed(self) -> bool:
        """An index looks empty through an alias that has just left it, which must not be stored."""
        return self._reader.fetch_shards() != list(self._cursors)

    def _publish_changes(self) -> None:
        self._drop_replaced_indices()
        for index in self._indices:
            index.writer.maintain_segments()
        snapshot = tuple(index.get_snapshot() for index in self._indices)
        paths = [path for index in self._indices for path in index.writer.unfinished_paths]
        run_in_thread(partial(self._store.publish_snapshot, snapshot, paths))

    def _drop_replaced_indices(self) -> None:
        loading = [
            index.get_snapshot()
            for index in self._indices
            if not (index.state.is_retired or index.state.has_titles)
        ]
        for index in [index for index in self._indices if index.state.is_retired]:
            snapshot = index.get_snapshot()
            if not any(_can_substitute(snapshot, successor) for successor in loading):
                self._indices.remove(index)
                self._replaced_indices.append(snapshot)


def _can_substitute(retired: IndexSnapshot, successor: IndexSnapshot) -> bool:
    """Return whether `retired` may serve while `successor` loads.

    Its neighbors are selected by id, so the ids must still mean the same documents. And a hit does
    not tell its index's UUID, so it must not have a predecessor's name.
    """
    old, new = retired.identity, successor.identity
    is_recreated = old.name == new.name and old.uuid != new.uuid
    return not is_recreated and not has_other_titles(retired, successor)


def inspect_index(reader: EngineReader, settings: Settings) -> IndexFields:
    """Return the fields that would be read. Raise what a synchronization would raise at first."""
    shards = reader.fetch_shards()
    _check_size(reader.name, reader.fetch_summaries(shards))
    mappings = reader.fetch_mappings()
    names = sorted({shard.identity.name for shard in shards} & mappings.keys())
    return merge_fields([resolve_fields(mappings[name], settings) for name in names])


def _check_size(name: str, summaries: Iterable[ShardSummary]) -> None:
    document_count = sum(summary.checksum.document_count for summary in summaries)
    if document_count > MAX_DOCUMENTS:
        message = f"{name} has {document_count:,} documents, and the limit is {MAX_DOCUMENTS:,}"
        raise SyncError(Reason.TOO_LARGE, message)


def _run_time_slice(steps: PausableTask) -> bool:
    """Run `steps` for about TIME_SLICE_SECONDS at most, and return whether they have ended."""
    deadline = time.monotonic() + TIME_SLICE_SECONDS
    return all(time.monotonic() < deadline for _ in steps)


def _get_versions(headers: Headers) -> list[Version]:
    return list(map(Version, headers["seq_no"].tolist(), headers["primary_term"].tolist()))


def _compute_checksums(seq_nos: NDArray[np.int64], width: int) -> dict[int, Checksum]:
    """Return what `EngineReader.fetch_checksums` gives for documents with `seq_nos`."""
    range_numbers = seq_nos // width
    counts, sums = np.bincount(range_numbers), np.bincount(range_numbers, weights=seq_nos)
    return {
        number * width: Checksum(int(counts[number]), int(sums[number]))
        for number in counts.nonzero()[0].tolist()
    }


def _iter_differing_ranges(
    stored: dict[int, Checksum], actual: dict[int, Checksum], width: int, page_size: int
) -> Iterator[tuple[int, int]]:
    """Yield the inclusive ranges whose checksums differ, joining neighbors up to `page_size`."""
    starts = sorted(start for start in stored | actual if stored.get(start) != actual.get(start))
    first = last = -2
    joined_count = 0
    for start in starts:
        count = actual[start].document_count if start in actual else 0
        if start != last + 1 or joined_count + count >= page_size:
            if first >= 0:
                yield first, last
            first, joined_count = start, 0
        last, joined_count = start + width - 1, joined_count + count
    if first >= 0:
        yield first, last
