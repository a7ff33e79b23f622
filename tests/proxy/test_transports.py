"""The proxy behaves the same with urllib3, under threads, and with geventhttpclient."""

import gzip
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import trustme

from esrerank.engine.transport import POOL_SIZE
from esrerank.local.processes import find_free_port

from ..support.http import RecordedRequest, run_recording_proxy
from ..support.running import run_app_server, run_server

TIMEOUT_SECONDS = 2


@pytest.fixture(scope="module", params=["urllib3", "geventhttpclient"])
def start_proxy(request, faq):
    """Return a context manager that runs a proxy for a URL on this transport."""

    @contextmanager
    def run_proxy(url, ca_cert=None):
        # With BM25 candidates, the proxy sends no requests of its own.
        if request.param == "urllib3":
            options = {"candidates": "bm25", "timeout": TIMEOUT_SECONDS, "ca_cert": ca_cert}
            server = run_app_server(url, faq, **options)
        else:
            options = ["--candidates=bm25", f"--timeout={TIMEOUT_SECONDS}", "--no-check"]
            options += [f"--ca-cert={ca_cert}"] if ca_cert else []
            server = run_server("--index", faq, "--url", url, "--workers=1", *options)
        with server as http:
            yield http

    return run_proxy


@pytest.fixture(scope="module")
def module_proxy(engine, start_proxy):
    with run_recording_proxy(engine.url) as upstream, start_proxy(upstream.url) as http:
        http.upstream = upstream
        yield http


@pytest.fixture
def proxy(module_proxy):
    module_proxy.upstream.calls.clear()
    module_proxy.upstream.handle = RecordedRequest.forward
    return module_proxy


def compress_in_two_members(body):
    return gzip.compress(body[:100]) + gzip.compress(body[100:])


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("identity", bytes), ("gzip", gzip.compress), ("gzip", compress_in_two_members)],
)
def test_a_compressed_response_is_decoded(engine, proxy, faq, encoding, compress):
    def compress_response(request):
        status, headers, body = request.forward()
        return status, headers | {"Content-Encoding": encoding}, compress(body)

    proxy.upstream.handle = compress_response
    assert proxy("GET", f"/{faq}/_mapping").data == engine("GET", f"/{faq}/_mapping").data


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda _: None, 502),
        (lambda _: time.sleep(TIMEOUT_SECONDS + 0.5), 504),
        (lambda _: (200, {"Content-Encoding": "gzip"}, b"not gzip"), 502),
        (lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(65 << 20), 1)), 413),
    ],
    ids=["closed", "timeout", "corrupt", "oversized"],
)
def test_a_failed_get_is_not_resent(proxy, faq, fault, status):
    proxy.upstream.handle = fault
    assert proxy("GET", f"/{faq}/_mapping").json()["status"] == status
    assert len(proxy.upstream.calls) == 1
    proxy.upstream.handle = RecordedRequest.forward
    assert proxy("GET", f"/{faq}/_mapping").status == 200


def test_failures_do_not_exhaust_the_pool(proxy, faq):
    proxy.upstream.handle = lambda _: None
    assert {proxy("GET", f"/{faq}/_mapping").status for _ in range(POOL_SIZE + 1)} == {502}


def test_a_refused_connection_and_a_slow_body(start_proxy, faq):
    def send_slowly():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n")
            for _ in range(100):
                connection.sendall(b" ")
                time.sleep(0.2)

    port = find_free_port()
    with start_proxy(f"http://127.0.0.1:{port}") as http:
        assert "refused" in http("GET", "/_esrerank/health").json()["reason"]
        with socket.create_server(("127.0.0.1", port)) as listener, ThreadPoolExecutor(1) as pool:
            pool.submit(send_slowly)
            assert http("GET", f"/{faq}/_mapping").status == 504


def test_tls_trusts_only_the_given_ca_and_checks_the_host_name(
    engine, start_proxy, secure, faq, tmp_path
):
    other_ca = trustme.CA()
    other_ca.cert_pem.write_to_path(tmp_path / "other.pem")
    with start_proxy(secure.url, tmp_path / "other.pem") as http:
        assert "certificate verify failed" in http("GET", "/_esrerank/health").json()["reason"]

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    other_ca.issue_cert("other.example").configure_cert(context)
    with (
        run_recording_proxy(engine.url, context) as upstream,
        start_proxy(upstream.url, tmp_path / "other.pem") as http,
    ):
        assert "mismatch" in http("GET", "/_esrerank/health").json()["reason"]
