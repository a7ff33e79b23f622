"""Servers as child processes that never outlive the command that started them."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import urllib3

from ..errors import EsrerankError, InputError

IS_WINDOWS = not hasattr(signal, "SIGHUP")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *(() if IS_WINDOWS else [signal.SIGHUP]))
STOP_TIMEOUT_SECONDS = 30  # between SIGTERM and SIGKILL


def require_unix(feature: str) -> None:
    """Raise an error that names `feature` if this is Windows."""
    if IS_WINDOWS:
        raise EsrerankError(f"{feature} does not run on Windows: use WSL or Docker")


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`, or raise InputError."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with ExitStack() as on_error:
            listener = on_error.enter_context(socket.socket(family))
            if not IS_WINDOWS:  # there, it would allow binding a port that is in use
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            # A connection inherits this option at its handshake, so it is set before `listen`.
            # Without it, each response waits 40 ms for a delayed ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            listener.bind((host, port))
            listener.listen(socket.SOMAXCONN)
            on_error.pop_all()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return listener


def find_free_port(port: int = 0) -> int:
    """Return `port` if it is free on loopback, or any free port if `port` is 0."""
    with create_listener("127.0.0.1", port) as probe:
        return probe.getsockname()[1]


def exit_on_signals(status: int = 0) -> None:
    """Exit with `status` on the first stop signal, and ignore later ones during the cleanup."""

    def handle_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(status)

    for number in STOP_SIGNALS:
        signal.signal(number, handle_signal)


@contextmanager
def run_child_process(
    arguments: Sequence[str | Path], **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `arguments` with Popen's `options`, and stop the process when the block exits."""
    process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_for_http(process: subprocess.Popen[bytes], url: str, timeout: float = 300) -> bool:
    """Return whether `url` responds with 200 before `process` exits or `timeout` seconds pass."""
    deadline = time.monotonic() + timeout
    headers = {"Connection": "close"}  # an idle connection would delay the server's shutdown
    with urllib3.PoolManager(headers=headers, retries=False, timeout=5) as http:
        while process.poll() is None and time.monotonic() < deadline:
            try:
                if http.request("GET", url).status == 200:
                    return True
            except urllib3.exceptions.HTTPError:
                pass
            time.sleep(0.1)
    return False
