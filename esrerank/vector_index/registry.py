"""The vector indices of one proxy: one for each name that it is asked to search."""

import atexit
import os
import shutil
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..directories import TemporaryDirectory, create_private_directory
from ..engine.client import Upstream
from ..engine.connection import Connection
from ..errors import InputError
from ..model import codec
from ..ranking.ranker import Ranker
from ..settings import JOB_TIMEOUT, Settings
from . import store
from .follower import EncodingThrottle, IndexFollower
from .reader import EngineReader
from .segment import compute_hashes
from .status import VectorIndexStatus
from .view import IndexView

LOAD_TIMEOUT_SECONDS = 2.0
MAX_FOLLOWERS = 256
STOP_TIMEOUT_SECONDS = 5.0
MAX_UNUSED_STORE_AGE_SECONDS = 7 * 86_400
CACHE_SUBDIRECTORY = "vector-index"


class _ProcessState:
    """What does not survive a fork. A worker creates it after gevent has patched `threading`."""

    def __init__(self) -> None:
        self.followers: dict[str, IndexFollower] = {}
        self.lock = threading.Lock()
        self.throttle = EncodingThrottle()

    def stop_followers(self, timeout: float = 0.0) -> None:
        for follower in list(self.followers.values()):
            follower.stop()
        for follower in list(self.followers.values()):
            follower.stop(timeout)


class VectorIndexRegistry:
    """Gives a view of any name. It is safe to share between threads, and to create before a fork.

    The stores are kept under `settings.cache_directory`, or else in `directory`, or else in a
    temporary directory. Processes with the same directory share them. A search waits for a load
    until that is `load_timeout` seconds old, and then goes on with what there is.
    """

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        ranker: Ranker,
        directory: Path | None = None,
        load_timeout: float = LOAD_TIMEOUT_SECONDS,
    ) -> None:
        self._connection, self._settings, self._ranker = connection, settings, ranker
        self._load_timeout = load_timeout
        self._engine = Upstream(connection, JOB_TIMEOUT)
        self._states: dict[int, _ProcessState] = {}  # by process id
        temporary = None
        if settings.cache_directory:
            self.directory = _open_cache_directory(Path(settings.cache_directory))
        elif directory:
            self.directory = directory
        else:
            temporary = TemporaryDirectory()
            self.directory = temporary.path
        self._finalize = weakref.finalize(self, _release_resources, self._states, temporary)
        self._finalize.atexit = False
        _open_registries.add(self)

    def start(self) -> None:
        """Follow the configured names from now on, and not only from their first search."""
        for name in self._settings.index:
            self._get_follower(name)

    def get_view(self, name: str) -> IndexView:
        """Return the current view of `name`, which is one index, alias or pattern."""
        return self._get_follower(name).get_view(self._load_timeout)

    def get_statuses(self) -> dict[str, VectorIndexStatus]:
        """Return the status of each configured name. Under `candidates="bm25"` there is none."""
        names = self._settings.index if self._settings.candidates == "hybrid" else ()
        return {name: self._get_follower(name).get_status() for name in names}

    def close(self) -> None:
        """Stop this process's threads, and remove the directory if it is a temporary one."""
        if state := self._states.get(os.getpid()):
            state.stop_followers(STOP_TIMEOUT_SECONDS)
        self._finalize()

    def _get_follower(self, name: str) -> IndexFollower:
        pid = os.getpid()
        state = self._states.get(pid) or self._states.setdefault(pid, _ProcessState())
        with state.lock:
            follower = state.followers.pop(name, None)  # the dict's order is that of last use
            if not (follower and follower.is_running):
                follower = self._create_follower(name, state.throttle)
                for evicted_name in list(self._iter_evictions(state.followers)):
                    state.followers.pop(evicted_name).stop()
            state.followers[name] = follower
        return follower

    def _iter_evictions(self, followers: dict[str, IndexFollower]) -> Iterator[str]:
        excess_count = len(followers) + 1 - MAX_FOLLOWERS
        for name, follower in followers.items():
            if not follower.is_running or (excess_count > 0 and name not in self._settings.index):
                excess_count -= 1
                yield name

    def _create_follower(self, name: str, throttle: EncodingThrottle) -> IndexFollower:
        settings = self._settings
        identity = (
            (store.FORMAT, codec.FORMAT, self._ranker.model.manifest.fingerprint),
            (self._connection.url, name),
            (settings.text_fields, settings.answer_field, settings.partition_field),
        )
        return IndexFollower(
            EngineReader(self._engine, name, self._connection.credentials),
            store.Store(self.directory / compute_hashes([identity]).tobytes().hex()),
            self._ranker,
            settings,
            throttle,
        )


def _open_cache_directory(cache_directory: Path) -> Path:
    """Return the stores' directory in `cache_directory`, less the stores that are long unused."""
    directory = cache_directory.absolute() / CACHE_SUBDIRECTORY
    try:
        cache_directory.mkdir(0o700, parents=True, exist_ok=True)
        create_private_directory(directory)
    except OSError as error:
        raise InputError(f"cache_directory must be a writable directory: {error}") from error
    for path in directory.iterdir():
        with suppress(OSError):  # another process is removing it
            last_use_time = max(each.stat().st_mtime for each in [path, *path.iterdir()])
            if time.time() - last_use_time > MAX_UNUSED_STORE_AGE_SECONDS:
                shutil.rmtree(path)
    return directory


def _release_resources(
    states: dict[int, _ProcessState], temporary: TemporaryDirectory | None
) -> None:
    if state := states.get(os.getpid()):
        state.stop_followers()
    if temporary:
        temporary.remove()


_open_registries = weakref.WeakSet[VectorIndexRegistry]()


@atexit.register
def _close_registries() -> None:
    """A thread that is inside ONNX Runtime when the interpreter ends would abort the process."""
    for registry in list(_open_registries):
        registry.close()
