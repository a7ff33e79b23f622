"""Ways to run esrerank: a command in this process, the app in a thread, or gunicorn."""

import io
import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple

import psutil
from werkzeug.serving import WSGIRequestHandler, make_server

from esrerank.cli import main
from esrerank.engine.connection import Connection
from esrerank.local.processes import STOP_SIGNALS, find_free_port, run_child_process, wait_for_http
from esrerank.model import manifest
from esrerank.proxy.app import make_app
from esrerank.proxy.service import Proxy
from esrerank.settings import Settings

from .http import Http

ESRERANK = [sys.executable, "-m", "esrerank"]


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_failure(self, status, *words):
        """Assert that the exit code is `status`, and the only output is one line with `words`."""
        assert (self.status, self.out, self.err.count("\n")) == (status, "", 1), self
        assert all(word in self.err for word in words), self.err
        return True


def run_command(*arguments):
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main([str(argument) for argument in arguments])
    except SystemExit as exit_request:
        return CommandResult(
            exit_request.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()
        )
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def run_app_server(url, *indices, ca_cert=None, **settings):
    """The Flask app on a socket, in this process, so that tests can access `.proxy`."""
    proxy = Proxy(Connection.from_url(url, ca_cert), Settings(indices, **settings), load_timeout=60)
    flask_app = make_app(proxy)

    def call_app(*arguments):
        """Log the request before the response is sent, so that a test can read the log at once."""
        with closing(flask_app(*arguments)) as chunks:
            return list(chunks)

    server = make_server(
        "127.0.0.1", 0, call_app, threaded=True, request_handler=_SilentRequestHandler
    )
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    http = Http(f"http://127.0.0.1:{server.port}")
    http.proxy, http.app = proxy, flask_app
    try:
        yield http
    finally:
        server.shutdown()
        proxy.close()


@contextmanager
def run_server(*arguments, env=None, **options):
    """`esrerank serve`, under gunicorn."""
    address = f"127.0.0.1:{find_free_port()}"
    command = [*ESRERANK, "serve", "--bind", address, *map(str, arguments)]
    with run_child_process(command, env=os.environ | (env or {}), **options) as process:
        http = Http(f"http://{address}")
        assert wait_for_http(process, f"{http.url}/_esrerank/metrics", 60)
        http.process = process
        yield http


def get_worker_pids(process):
    return {worker.pid for worker in psutil.Process(process.pid).children()}


def make_other_model(directory):
    """The bundled model with another fingerprint: it reads only a text's first three tokens."""
    shutil.copytree(manifest.BUNDLED, directory)
    files = [(directory / name).read_bytes() for name in (manifest.GRAPH, manifest.TOKENIZER)]
    fields = json.loads((directory / manifest.MANIFEST).read_text())
    fields |= {"max_tokens": 3, "fingerprint": manifest.compute_fingerprint(*files, 3)}
    (directory / manifest.MANIFEST).write_text(json.dumps(fields))
    return directory


def wait_until(predicate, timeout=60):
    """Poll `predicate` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, (
            f"predicate returned {result!r} after timeout={timeout} s"
        )
        time.sleep(0.05)
    return result
