"""Run the proxy under gunicorn's gevent worker, so that a slow client blocks no other."""

import ctypes
import errno
import gc
import os
import resource
import socket
import tempfile
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import gevent
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.ggevent import GeventWorker
from threadpoolctl import threadpool_limits
from werkzeug.wsgi import ClosingIterator

from ..directories import TemporaryDirectory
from ..engine.connection import Connection
from ..errors import EsrerankError, InputError
from ..settings import Settings
from . import metric_files

MAX_CONNECTIONS = 4000  # per worker; further ones wait in the listener's backlog
CLIENT_TIMEOUT_SECONDS = 75  # longer than load balancers and clients keep an idle connection
MAX_URL_BYTES = 8190  # the engine accepts 4 kB
MAX_HEADER_BYTES = 2**16
M_ARENA_MAX = -8  # from malloc.h


def run_server(
    create_connection: Callable[[], Connection],
    settings: Settings,
    listener: socket.socket,
    worker_count: int,
) -> None:
    """Serve `settings` on `listener` with `worker_count` processes, until a signal stops them.

    On each SIGHUP the model is reloaded and `create_connection` is called again.
    """
    try:
        directory = TemporaryDirectory()
    except OSError as error:
        raise InputError(f"TMPDIR must be writable: {error}") from error
    os.environ[metric_files.DIRECTORY_VARIABLE] = str(directory.path)
    # Our SSL contexts are created after gevent has patched the worker, so this does not apply.
    warnings.filterwarnings("ignore", "Monkey-patching ssl")
    _raise_open_file_limit(2 * MAX_CONNECTIONS)
    # With an arena per thread, each thread would keep what its largest scan had freed.
    _call_glibc("mallopt", M_ARENA_MAX, 1)
    try:
        if problem := metric_files.find_storage_problem():
            raise InputError(f"TMPDIR must have free space: {problem}")
        bind = f"fd://{listener.detach()}"
        _Server(create_connection, settings, directory.path, bind, worker_count).run()
    finally:
        directory.remove()  # workers also exit through this block, and leave it in place


class _Logger(Logger):
    def access(self, *_: object) -> None:
        """Skip formatting an access log line, since the app logs each request itself."""


class _Worker(GeventWorker):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The master exits if it cannot create a new worker's heartbeat file in TMPDIR.
        with suppress(OSError):
            Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)
        super().__init__(*arguments, **options)


class _Server(BaseApplication):
    """The master builds the app, so workers share the model, and a corrupt one replaces nothing.

    The app's modules are imported late, because `telemetry` reads PROMETHEUS_MULTIPROC_DIR when
    it is imported.
    """

    def __init__(
        self,
        create_connection: Callable[[], Connection],
        settings: Settings,
        directory: Path,
        bind: str,
        worker_count: int,
    ) -> None:
        self._create_connection = create_connection
        self._settings = settings
        self._directory = directory
        self._bind = bind
        self._worker_count = worker_count
        self._build_app()
        super().__init__()

    def load_config(self) -> None:
        from .telemetry import JsonLogHandler

        # A stopping worker also waits this long for its idle connections.
        graceful_timeout = 30 if self._settings.passthrough else int(self._settings.timeout) + 1
        options = {
            "bind": self._bind,
            "workers": self._worker_count,
            "worker_class": _Worker,
            "logger_class": _Logger,
            "worker_connections": MAX_CONNECTIONS,
            "keepalive": CLIENT_TIMEOUT_SECONDS,
            "graceful_timeout": graceful_timeout,
            "limit_request_line": MAX_URL_BYTES,
            "limit_request_field_size": MAX_HEADER_BYTES,
            "control_socket_disable": True,  # it would need a writable home directory
            "on_reload": lambda _: self._reload_app(),
            "post_worker_init": lambda _: self._start_worker(),
            "logconfig_dict": {
                "root": {"level": "WARNING", "handlers": ["json"]},
                "loggers": {
                    "gunicorn.error": {"level": "INFO", "handlers": ["json"], "propagate": False},
                },
                "handlers": {"json": {"()": JsonLogHandler}},
            },
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        from .service import WRITE_TIMEOUT

        engine_timeout = WRITE_TIMEOUT if self._settings.passthrough else self._settings.timeout
        return _add_timeout(self._app, CLIENT_TIMEOUT_SECONDS + engine_timeout)

    def _build_app(self) -> None:
        from .app import make_app
        from .service import Proxy

        proxy = Proxy(self._create_connection(), self._settings, directory=self._directory)
        self._proxy, self._app = proxy, make_app(proxy)

    def _reload_app(self) -> None:
        from .telemetry import write_log

        try:
            self._build_app()
        except EsrerankError as error:
            write_log("error", f"keeping the running model: {error}")
        gc.collect()  # the old model is in reference cycles, and an idle master never collects
        _call_glibc("malloc_trim", 0)  # or every worker would inherit the freed pages

    def _start_worker(self) -> None:
        # A search's matrices are too small to share, and idle BLAS threads spin on other CPUs.
        threadpool_limits(1, "blas")
        self._proxy.ranker.scorer.start()
        gc.freeze()  # a full collection would stall a search, and copy the shared pages
        self._proxy.start()


def _raise_open_file_limit(required: int) -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft_limit < required:
        new_limit = min(required, hard_limit) if hard_limit > 0 else required
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def _call_glibc(function_name: str, *arguments: int) -> None:
    """Do nothing if the C library lacks `function_name`."""
    if function := getattr(ctypes.CDLL(None), function_name, None):
        function(*arguments)


def _add_timeout(app: WSGIApplication, timeout: float) -> WSGIApplication:
    """Disconnect a client that has not sent its body and read its response within `timeout`."""

    def call_app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        timer: Any = gevent.Timeout.start_new(timeout, OSError(errno.ECONNRESET, "client timeout"))
        try:
            return ClosingIterator(app(environ, start_response), timer.close)
        except BaseException:
            timer.close()
            raise

    return call_app
