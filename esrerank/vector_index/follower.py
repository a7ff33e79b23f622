"""The background thread that keeps one name's view current in one process.

The process that holds the store's lock synchronizes it, and the others read what it publishes. A
writer that fails gives up the lock, so every process comes to know the cause at first hand, even
when the disk is too full to pass it on.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ..ranking.ranker import Ranker
from ..settings import Settings
from ..threads import run_in_thread
from .fields import get_configured_fields, get_title_candidates, merge_fields
from .reader import EngineReader
from .snapshot import Snapshot, select_serving_indices
from .status import Problem, Reason, VectorIndexStatus
from .store import Store
from .sync import Synchronizer
from .view import IndexView, StatisticsCache

POLL_INTERVAL_SECONDS = 0.5  # of the engine
REFRESH_INTERVAL_SECONDS = 0.1  # of the store
MAX_RETRY_INTERVAL_SECONDS = 8.0
MAX_CURRENT_LAG_SECONDS = 10.0  # a vector index with a longer lag is reported as behind
STARTUP_LAG_SECONDS = 1.0  # a store that another process synchronized this recently is current
IDLE_TIMEOUT_SECONDS = 30.0
BUSY_SECONDS = 1.0  # after a search, during which background encoding is throttled

# With these, whatever the store holds is not served.
DISABLING_REASONS = (Reason.NO_INDEX, Reason.TOO_LARGE)

T = TypeVar("T")
logger = logging.getLogger(__name__)


class EncodingThrottle:
    """Runs a process's background encoding one job at a time, and at half speed beside searches."""

    def __init__(self) -> None:
        self.last_search_time = -BUSY_SECONDS
        self._lock = threading.Lock()

    def run_job(self, job: Callable[[], T]) -> T:
        """Return the result of `job`, after a pause as long as it took if searches are arriving."""
        with self._lock:
            start_time = time.monotonic()
            result = run_in_thread(job)
            now = time.monotonic()
            if now - self.last_search_time < BUSY_SECONDS:
                time.sleep(now - start_time)
        return result


class IndexFollower:
    """Follows the name of `reader` in `store`, from its construction until `stop` is called.

    A name that is not in `settings.index` is followed only while it exists and is searched.
    """

    def __init__(
        self,
        reader: EngineReader,
        store: Store,
        ranker: Ranker,
        settings: Settings,
        throttle: EncodingThrottle,
    ) -> None:
        self._reader, self._store, self._ranker = reader, store, ranker
        self._settings, self._throttle = settings, throttle
        self._statistics_cache = StatisticsCache()
        self._synchronizer: Synchronizer | None = None
        self._start_time = time.time()
        self._synced_time = 0.0
        self._error: Problem | None = None
        self._error_time = self._start_time
        self._is_verified = False  # whether a writer has reached the engine since the start
        self._retry_interval = self._next_cycle_time = 0.0
        self._last_use_time = self._load_start_time = time.monotonic()
        self._loaded, self._stopping = threading.Event(), threading.Event()
        self._view_inputs: tuple[Snapshot, Reason | None] | None = None
        self._view = self._create_view()
        self._thread = threading.Thread(target=self._run, name="vector-index", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return not self._stopping.is_set()

    def get_view(self, load_timeout: float) -> IndexView:
        """Return the latest view. Wait for a load until it is `load_timeout` seconds old."""
        self._last_use_time = now = time.monotonic()
        if not self._loaded.is_set():
            remaining = self._load_start_time + load_timeout - now
            self._loaded.wait(min(max(remaining, 0), threading.TIMEOUT_MAX))
        self._throttle.last_search_time = time.monotonic()
        return self._view

    def get_status(self) -> VectorIndexStatus:
        """Return whether dense retrieval is current, behind or off, and why."""
        indices, problem = self._view.indices, self._find_unavailability()
        lag_seconds = max(0.0, time.time() - (self._synced_time or self._start_time))
        document_count = sum(index.document_count for index in indices)
        if problem:
            return VectorIndexStatus("off", problem, lag_seconds, document_count)
        pending_count = sum(live.pending_body_count for each in indices for live in each.segments)
        if self._error:
            problem = self._error
        elif pending_count:
            message = f"the bodies of {pending_count:,} documents are not encoded yet"
            problem = Problem(Reason.LOADING_PASSAGES, message)
        elif lag_seconds > MAX_CURRENT_LAG_SECONDS:
            message = f"writes of the last {lag_seconds:.0f} seconds may be missing"
            problem = Problem(Reason.CATCHING_UP, message)
        return VectorIndexStatus(
            "behind" if problem else "current", problem, lag_seconds, document_count
        )

    def stop(self, timeout: float = 0.0) -> None:
        """Stop the thread, and wait up to `timeout` seconds for it to end."""
        self._stopping.set()
        if timeout:
            self._thread.join(timeout)

    def _run(self) -> None:
        try:
            while self.is_running and self._is_needed():
                if time.monotonic() >= self._next_cycle_time:
                    self._next_cycle_time = self._run_cycle()
                self._update_view()
                pause = self._next_cycle_time - time.monotonic()
                self._stopping.wait(min(max(pause, 0), REFRESH_INTERVAL_SECONDS))
        finally:
            self._stopping.set()
            self._loaded.set()
            self._store.release_lock()

    def _is_needed(self) -> bool:
        if self._reader.name in self._settings.index:
            return True
        if self._view.unavailable_reason is Reason.NO_INDEX:
            return False
        is_idle = time.monotonic() - self._last_use_time > IDLE_TIMEOUT_SECONDS
        return not (is_idle and self._loaded.is_set())

    def _run_cycle(self) -> float:
        """Synchronize if this process is the writer. Return the monotonic time of the next try."""
        start_time = time.monotonic()
        try:
            if not self._store.has_lock():
                self._synchronizer = None
                if not self._store.acquire_lock():
                    return start_time + POLL_INTERVAL_SECONDS
            self._synchronizer = self._synchronizer or Synchronizer(
                self._reader,
                self._store,
                self._ranker.model,
                self._settings,
                self._throttle.run_job,
            )
            has_caught_up = self._synchronizer.run_cycle()
        except Exception as error:  # whatever it is, searches go on
            return time.monotonic() + self._handle_error(error)
        self._error, self._retry_interval, self._is_verified = None, 0.0, True
        return start_time + POLL_INTERVAL_SECONDS if has_caught_up else start_time

    def _handle_error(self, error: Exception) -> float:
        """Record `error`, give up the lock, and return the seconds to wait before a retry."""
        problem = Problem.from_error(error)
        if not self._error or problem.reason is not self._error.reason:
            logger.warning(
                "cannot update the vector index of %s: %s", self._reader.name, problem.message
            )
        self._error, self._error_time = problem, time.time()
        self._is_verified |= bool(self._synchronizer and self._synchronizer.has_found_indices)
        self._store.release_lock()
        if problem.reason is Reason.NO_INDEX:
            if self._reader.name not in self._settings.index:  # a caller can make up any number
                shutil.rmtree(self._store.directory, ignore_errors=True)
            return POLL_INTERVAL_SECONDS
        doubled_interval = max(2 * self._retry_interval, POLL_INTERVAL_SECONDS)
        self._retry_interval = min(doubled_interval, MAX_RETRY_INTERVAL_SECONDS)
        return self._retry_interval

    def _update_view(self) -> None:
        synced_time = self._store.get_synced_time()  # first, so the snapshot is at least as new
        self._synced_time = max(self._synced_time, synced_time or 0.0)
        previous_snapshot = self._store.snapshot
        if not self._store.has_lock():
            self._store.refresh_snapshot()
        is_writer_active = previous_snapshot and previous_snapshot != self._store.snapshot
        if is_writer_active or self._synced_time > self._error_time:
            self._error, self._is_verified = None, True
        self._view = self._create_view()
        has_synced = self._synced_time > self._start_time - STARTUP_LAG_SECONDS
        if self._error or (has_synced and all(each.has_titles for each in self._store.snapshot)):
            self._loaded.set()
        elif self._loaded.is_set():
            self._load_start_time = time.monotonic()
            self._loaded.clear()

    def _create_view(self) -> IndexView:
        snapshot, problem = self._store.snapshot, self._find_unavailability()
        reason = problem.reason if problem else None
        if (snapshot, reason) == self._view_inputs:
            return self._view
        self._view_inputs = (snapshot, reason)
        indices = [] if problem else select_serving_indices(snapshot)
        fields = merge_fields([index.fields for index in snapshot])
        if not fields.title:
            fields = get_configured_fields(self._settings)
        name, cache = self._reader.name, self._statistics_cache
        return IndexView(name, indices, fields, reason, self._ranker, cache)

    def _find_unavailability(self) -> Problem | None:
        """Return why dense retrieval is off, or None if it works."""
        snapshot, error = self._store.snapshot, self._error
        indices = select_serving_indices(snapshot)
        if error and (error.reason in DISABLING_REASONS or not indices or not self._is_verified):
            return error
        if snapshot and not any(index.fields.title for index in snapshot):
            names = " or ".join(get_title_candidates(self._settings))
            message = f"{self._reader.name} has no field {names}: name its title with --field"
            return Problem(Reason.NO_TITLE_FIELD, message)
        if not any(index.fields.title for index in indices):
            loaded_count = sum(index.document_count for index in snapshot if not index.is_retired)
            return Problem(Reason.LOADING, f"{loaded_count:,} titles are loaded so far")
        return None
