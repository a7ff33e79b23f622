"""Errors that the user can correct. The command prints one line, and exits with the code."""

import shlex
import sys

INTERRUPTED = 130  # the exit code of a job that a signal stopped


class EsrerankError(Exception):
    """The base class of the errors that the caller can correct."""

    exit_code = 1


class InputError(EsrerankError):
    """A file, directory or setting is invalid."""

    exit_code = 3


class EngineError(EsrerankError):
    """The engine is unreachable, or rejected a request."""

    exit_code = 4


class RefusedError(EsrerankError):
    """Continuing could lose data, so nothing was changed."""

    exit_code = 5


class BusyError(EsrerankError):
    """Another run holds the lock on the same index."""

    exit_code = 6


class QualityError(EsrerankError):
    """An evaluation scored below `--fail-under`."""

    exit_code = 7


class RequestRejectedError(Exception):
    """The proxy rejects a request with the HTTP `status`, the error type `kind` and a `reason`."""

    def __init__(self, status: int, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.kind = kind


def format_install_command(extra: str) -> str:
    """Return the shell command that installs the optional dependencies `extra`."""
    return f"{shlex.quote(sys.executable)} -m pip install 'esrerank[{extra}]'"
