"""Apply additions and deletions to the segments of one index, and merge them."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..threads import run_in_thread
from .columns import Mask
from .segment import (
    DocumentTable,
    Headers,
    LiveSegment,
    Record,
    Segment,
    make_segment_path,
    write_segment,
)

# A segment's size is the number of its live documents' vectors.
MIN_SEGMENT_SIZE = 1000  # new documents are written together with any smaller segment
MAX_SEGMENT_SIZE = 1_000_000  # bounds the memory that a merge needs
MAX_FOREGROUND_MERGE_SIZE = 20_000
SIZE_RATIO = 4  # a segment is merged with all smaller ones unless it is this much larger
MAX_DELETED_SHARE = 0.25


class SegmentWriter:
    """Changes `segments`, by writing new files in `directory`. It is for one thread at a time."""

    def __init__(
        self, directory: Path, dimensions: int, segments: Sequence[LiveSegment] = ()
    ) -> None:
        self.segments = tuple(segments)
        self._directory = directory
        self._dimensions = dimensions
        self._merge: _Merge | None = None

    @property
    def unfinished_paths(self) -> list[Path]:
        """The files that are being written, and are not yet in `segments`."""
        return [self._merge.path] if self._merge else []

    def add_records(self, records: Sequence[Record]) -> None:
        """Add `records`. Each replaces the stored version of its document, unless that is newer."""
        table = DocumentTable.from_records(records, self._dimensions)
        is_added = np.ones(len(records), bool)
        segments = []
        for live in self.segments:
            positions, rows = live.find_keys(table.headers["key_hash"])
            is_older = _is_older(table.headers[positions], live.segment.table.headers[rows])
            is_added[positions[is_older]] = False
            segments.append(live.delete_rows(rows[~is_older]))
        if not is_added.any():
            return
        small = [live for live in self._exclude_merging(segments) if _is_small(live)]
        sources = [*_get_sources(small), (table, is_added)]
        added = write_segment(make_segment_path(self._directory), sources)
        self._set_segments([live for live in segments if live not in small], added)

    def delete_versions(self, headers: Headers) -> None:
        """Delete each document of `headers`, unless another version has replaced it."""
        segments = []
        for live in self.segments:
            positions, rows = live.find_keys(headers["key_hash"])
            version = ["seq_no", "primary_term"]
            is_same = headers[version][positions] == live.segment.table.headers[version][rows]
            segments.append(live.delete_rows(rows[is_same]))
        self._set_segments(segments)

    def maintain_segments(self) -> None:
        """Merge what is due, and restore any file that was deleted from its mapping.

        A large merge runs in the background, and a later call takes in its result.
        """
        if self._merge and self._merge.is_finished():
            self._finish_merge(self._merge)
        idle_segments = self._exclude_merging(self.segments)
        for live in idle_segments:
            if not live.segment.path.exists():
                self._finish_merge(_Merge([live], self._directory))
        if sources := select_merge(self._exclude_merging(self.segments)):
            if sum(map(_get_size, sources)) <= MAX_FOREGROUND_MERGE_SIZE:
                self._finish_merge(_Merge(sources, self._directory))
            elif not self._merge:
                self._merge = _Merge(sources, self._directory)

    def _finish_merge(self, merge: "_Merge") -> None:
        """Replace the sources of `merge` by its result, less what was deleted since it began."""
        if merge is self._merge:
            self._merge = None
        merged = merge.get_result()
        remaining = {live.segment: live for live in self.segments}
        masks = []
        for source in merge.sources:
            current = remaining.pop(source.segment, None)
            is_live = current.is_live if current else np.zeros_like(source.is_live)
            masks.append(is_live[source.is_live])
        self._set_segments([*remaining.values(), LiveSegment(merged, np.concatenate(masks))])

    def _exclude_merging(self, segments: Sequence[LiveSegment]) -> list[LiveSegment]:
        merging = {source.segment for source in self._merge.sources} if self._merge else set()
        return [live for live in segments if live.segment not in merging]

    def _set_segments(self, segments: Sequence[LiveSegment], *added: Segment) -> None:
        with_added = [*segments, *map(LiveSegment.from_segment, added)]
        self.segments = tuple(live for live in with_added if live.document_count)


def select_merge(segments: Sequence[LiveSegment]) -> list[LiveSegment]:
    """Return those of `segments` that should be merged into one now, if any.

    Sizes grow geometrically, so both the number of segments and the number of times that a
    document is copied are logarithmic in the size of the index.
    """
    by_size = sorted(segments, key=_get_size)
    merge_count, total_size = 0, 0.0
    for count, live in enumerate(by_size, 1):
        size = _get_size(live)
        if total_size + size > MAX_SEGMENT_SIZE:
            break
        if size < SIZE_RATIO * total_size:
            merge_count = count
        total_size += size
    if merge_count:
        return by_size[:merge_count]
    return [live for live in by_size if _get_live_share(live) < 1 - MAX_DELETED_SHARE][:1]


class _Merge:
    """Writes the live documents of `sources` to a new segment in `directory`, in a thread."""

    def __init__(self, sources: Sequence[LiveSegment], directory: Path) -> None:
        self.sources = sources
        self.path = make_segment_path(directory)
        self._result: Segment | Exception
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def is_finished(self) -> bool:
        return not self._thread.is_alive()

    def get_result(self) -> Segment:
        self._thread.join()
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def _run(self) -> None:
        try:
            self._result = run_in_thread(
                partial(write_segment, self.path, _get_sources(self.sources))
            )
        except Exception as error:
            self._result = error


def _get_sources(segments: Sequence[LiveSegment]) -> list[tuple[DocumentTable, Mask]]:
    return [(live.segment.table, live.is_live) for live in segments]


def _get_live_share(live: LiveSegment) -> float:
    return live.document_count / len(live.is_live)


def _get_size(live: LiveSegment) -> float:
    return max(live.segment.table.vector_count, len(live.is_live)) * _get_live_share(live)


def _is_small(live: LiveSegment) -> bool:
    """A merge reads past deleted rows, so this goes by the size of the file."""
    return max(live.segment.table.vector_count, len(live.is_live)) < MIN_SEGMENT_SIZE


def _is_older(left: Headers, right: Headers) -> Mask:
    left_term, right_term = left["primary_term"], right["primary_term"]
    is_earlier = left["seq_no"] < right["seq_no"]
    return (left_term < right_term) | ((left_term == right_term) & is_earlier)
