"""Directories that only their owner can read, and temporary ones that a crash does not leak."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

TEMPORARY_PREFIX = "esrerank-run-"
OWNER_LOCK_NAME = "owner.lock"


def create_lock(path: Path) -> FileLock:
    """Return a lock on `path` that raises `filelock.Timeout`, an OSError, if it is held."""
    return FileLock(path, timeout=0, mode=0o600, thread_local=False)


def create_private_directory(path: Path) -> None:
    """Create `path` with mode 0700. Raise OSError if it exists and belongs to another user."""
    path.mkdir(0o700, exist_ok=True)
    if os.name == "posix" and path.lstat().st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another user")


def open_private_file(path: str, flags: int) -> int:
    """An `opener` for `open` that creates `path` with mode 0600."""
    return os.open(path, flags, 0o600)


class TemporaryDirectory:
    """A directory under TMPDIR, shared with the processes that are forked from this one.

    They hold a lock on it while any of them runs. Creating one removes those whose lock is free,
    which were left by processes that were killed.
    """

    def __init__(self) -> None:
        for path in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
            _remove_if_abandoned(path)
        self.path = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX))
        self._owner_pid = os.getpid()
        self._lock = create_lock(self.path / OWNER_LOCK_NAME)
        self._lock.acquire()

    def remove(self) -> None:
        """Remove the directory. In a forked process this does nothing."""
        if os.getpid() == self._owner_pid:
            self._lock.release()
            shutil.rmtree(self.path, ignore_errors=True)


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):  # it is in use, or belongs to another user
        if any(path.iterdir()) and not path.is_symlink():  # an empty one is being created
            with create_lock(path / OWNER_LOCK_NAME):
                pass
            shutil.rmtree(path)
