"""A directory of segments, which one process writes and all processes read.

    manifest.json   the segments of each index, and which of their documents are live
    *.segment       immutable
    synced          empty; its modification time is when the store last matched the engine
    writer.lock     held by the process that writes

The manifest is replaced by a rename, after the segments that it names are durable. A reader, or a
writer that starts after a crash, therefore always finds a consistent state.
"""

import os
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ..directories import create_lock, create_private_directory, open_private_file
from .fields import IndexFields
from .segment import SUFFIX, LiveSegment, Segment
from .snapshot import IndexIdentity, IndexSnapshot, Snapshot

FORMAT = 1  # part of the directory's name, so that a store of another format is never opened
MANIFEST_NAME = "manifest.json"
SYNCED_NAME = "synced"
LOCK_NAME = "writer.lock"


class _SegmentEntry(msgspec.Struct):
    file_name: str
    packed_mask: bytes  # empty if no document is deleted


class _IndexEntry(msgspec.Struct):
    identity: IndexIdentity
    fields: IndexFields
    segments: list[_SegmentEntry]
    has_titles: bool
    is_retired: bool


class Store:
    """One process's handle on `directory`. `snapshot` is what it last read or published."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.snapshot: Snapshot = ()
        self._manifest = b""  # of `snapshot`
        self._lock = create_lock(directory / LOCK_NAME)
        self._lock_status: os.stat_result | None = None
        # A segment is mapped, and uploaded to a GPU, once for all the snapshots that contain it.
        self._segments = weakref.WeakValueDictionary[str, Segment]()

    def refresh_snapshot(self, *, skip_damaged: bool = False) -> None:
        """Read the published snapshot, or keep the present one if that cannot be read.

        `skip_damaged` leaves out each segment that cannot be opened, for a writer to replace it.
        """
        with suppress(OSError, ValueError):
            manifest = (self.directory / MANIFEST_NAME).read_bytes()
            if manifest != self._manifest:
                entries = msgspec.json.decode(manifest, type=list[_IndexEntry])
                self.snapshot = tuple(self._open_index(each, skip_damaged) for each in entries)
                self._manifest = manifest

    def get_synced_time(self) -> float | None:
        """Return the Unix time up to which the store has the engine's writes, if it has any."""
        with suppress(OSError):
            return (self.directory / SYNCED_NAME).stat().st_mtime
        return None

    def acquire_lock(self) -> bool:
        """Try to become the writer, and return whether this process now is."""
        if self.has_lock():
            return True
        self.release_lock()
        self.directory.parent.parent.mkdir(parents=True, exist_ok=True)
        create_private_directory(self.directory.parent)
        create_private_directory(self.directory)
        with suppress(TimeoutError):
            self._lock.acquire()
            self._lock_status = (self.directory / LOCK_NAME).stat()
        return self._lock.is_locked

    def has_lock(self) -> bool:
        """Return whether this process is the writer. A lock on a deleted file excludes nobody."""
        with suppress(OSError):
            status = (self.directory / LOCK_NAME).stat()
            return self._lock_status is not None and os.path.samestat(status, self._lock_status)
        return False

    def release_lock(self) -> None:
        """Let another process become the writer."""
        self._lock_status = None
        self._lock.release()

    def publish_snapshot(self, snapshot: Snapshot, unfinished_paths: Collection[Path] = ()) -> None:
        """Make `snapshot` visible, and delete the segments outside it and `unfinished_paths`."""
        manifest = msgspec.json.encode(list(map(_describe_index, snapshot)))
        path = self.directory / MANIFEST_NAME
        if not (path.exists() and path.read_bytes() == manifest):
            with open(
                partial := path.with_suffix(".partial"), "wb", opener=open_private_file
            ) as file:
                file.write(manifest)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        self.snapshot, self._manifest = snapshot, manifest
        segments = [live.segment for index in snapshot for live in index.segments]
        self._segments.update({segment.path.name: segment for segment in segments})
        used_paths = {segment.path for segment in segments}.union(unfinished_paths)
        for unused_path in set(self.directory.glob(f"*{SUFFIX}")) - used_paths:
            with suppress(OSError):  # Windows refuses while it is mapped; a later call retries
                unused_path.unlink()

    def set_synced_time(self, synced_time: float) -> None:
        """Record that the published snapshot has every write from before `synced_time`."""
        path = self.directory / SYNCED_NAME
        if not path.exists():
            path.touch(0o600)
        os.utime(path, (synced_time, synced_time))

    def _open_index(self, entry: _IndexEntry, skip_damaged: bool) -> IndexSnapshot:
        segments = []
        for segment_entry in entry.segments:
            with suppress(*((OSError, ValueError) if skip_damaged else ())):
                segments.append(self._open_segment(segment_entry))
        return IndexSnapshot(
            entry.identity, entry.fields, tuple(segments), entry.has_titles, entry.is_retired
        )

    def _open_segment(self, entry: _SegmentEntry) -> LiveSegment:
        for live in (live for index in self.snapshot for live in index.segments):
            if _describe_segment(live) == entry:
                return live  # with what it has cached
        segment = self._segments.get(entry.file_name) or Segment(self.directory / entry.file_name)
        self._segments[entry.file_name] = segment
        if not entry.packed_mask:
            return LiveSegment.from_segment(segment)
        bits = np.frombuffer(entry.packed_mask, np.uint8)
        return LiveSegment(segment, np.unpackbits(bits, count=len(segment.table.headers)) > 0)


def _describe_index(index: IndexSnapshot) -> _IndexEntry:
    segments = list(map(_describe_segment, index.segments))
    return _IndexEntry(index.identity, index.fields, segments, index.has_titles, index.is_retired)


def _describe_segment(live: LiveSegment) -> _SegmentEntry:
    has_deletions = live.document_count < len(live.is_live)
    return _SegmentEntry(live.segment.path.name, live.packed_mask if has_deletions else b"")
