"""The files in PROMETHEUS_MULTIPROC_DIR, through which workers share their metrics.

prometheus_client maps sparse files, so a write on a full disk kills the process with SIGBUS, and
it does not notice when its files are deleted. It opens new files whenever the process identifier
changes. So the identifier is issued here, only after its files have been allocated, and it is
replaced when they have been deleted. Prometheus reads that as a counter reset.
"""

import os
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from prometheus_client import multiprocess, values

DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
METRIC_TYPES = ("counter", "histogram")  # the library keeps one file for each type
FILE_BYTES = 2**16  # several times what all series need, so the library never grows a file
CHECK_INTERVAL_SECONDS = 1.0


class _ProcessFiles:
    """The metric files of the current process."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._identifier = ""
        self._paths: list[Path] = []
        self._next_check = 0.0

    def get_identifier(self) -> str:
        """Return the identifier of this process's files. Raise OSError if they cannot be made."""
        if self._pid != os.getpid():
            self._allocate_files()
        return self._identifier

    def check_files(self) -> None:
        """Discard the identifier if its files have been deleted."""
        now = time.monotonic()
        if now >= self._next_check:
            self._next_check = now + CHECK_INTERVAL_SECONDS
            if not all(path.exists() for path in self._paths):
                self._pid = None

    def _allocate_files(self) -> None:
        directory = _create_directory()
        identifier = f"{os.getpid()}-{secrets.token_hex(4)}"
        paths = [directory / f"{metric_type}_{identifier}.db" for metric_type in METRIC_TYPES]
        try:
            for path in paths:
                path.write_bytes(bytes(FILE_BYTES))
        except OSError:
            for path in paths:
                path.unlink(missing_ok=True)
            raise
        self._pid, self._identifier, self._paths = os.getpid(), identifier, paths


_process_files = _ProcessFiles()
check_files = _process_files.check_files


def _create_directory() -> Path:
    directory = Path(os.environ[DIRECTORY_VARIABLE])
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def configure_storage() -> None:
    """Make the metrics that are created from now on use these files, if the directory is set."""
    if DIRECTORY_VARIABLE in os.environ:
        values.ValueClass = values.MultiProcessValue(_process_files.get_identifier)  # type: ignore[no-untyped-call]


def create_collector() -> multiprocess.MultiProcessCollector | None:
    """Return a collector that sums all workers' files, or None if the directory is not set."""
    if DIRECTORY_VARIABLE not in os.environ:
        return None
    with suppress(OSError):
        return multiprocess.MultiProcessCollector(None, _create_directory())  # type: ignore[no-untyped-call]
    return None


def find_storage_problem() -> str | None:
    """Return why a new worker could not store its metrics, or None if it could."""
    if DIRECTORY_VARIABLE not in os.environ:
        return None
    try:
        with tempfile.TemporaryFile(dir=_create_directory()) as probe:
            probe.write(bytes(len(METRIC_TYPES) * FILE_BYTES))
    except OSError as error:
        return f"cannot write metrics to {os.environ[DIRECTORY_VARIABLE]}: {error.strerror}"
    return None
