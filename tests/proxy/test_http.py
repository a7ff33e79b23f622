"""HTTP at the byte level, against gunicorn."""

import http.client
import json
import resource
import socket
from contextlib import ExitStack, contextmanager

import pytest

from ..support.http import build_match_body
from ..support.running import run_server

BODY = json.dumps(build_match_body("reset password", size=1)).encode()
CONTENT_LENGTH = f"Content-Length: {len(BODY)}"


@pytest.fixture(scope="module")
def proxy(engine, faq):
    with run_server("--index", faq, "--url", engine.url, "--workers", 1) as http:
        yield http


@contextmanager
def open_connection(proxy):
    address = ("127.0.0.1", int(proxy.url.rpartition(":")[2]))
    with socket.create_connection(address, 30) as connection, connection.makefile("rb") as reader:
        yield connection, reader


def build_head(faq, *headers, version="1.1"):
    lines = [
        f"POST /{faq}/_search HTTP/{version}",
        "Host: proxy",
        "Content-Type: application/json",
        *headers,
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def read_response(reader, is_head=False):
    status = int(reader.readline().split()[1])
    headers = http.client.parse_headers(reader)
    return status, headers, reader.read(0 if is_head else int(headers.get("Content-Length", 0)))


def is_reranked(reader):
    status, headers, body = read_response(reader)
    return (status, headers["X-Esrerank"], len(json.loads(body)["hits"]["hits"])) == (
        200,
        "reranked",
        1,
    )


def test_requests_may_come_a_byte_at_a_time_or_all_at_once(proxy, faq):
    with open_connection(proxy) as (connection, reader):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for byte in build_head(faq, CONTENT_LENGTH) + BODY:
            connection.sendall(bytes([byte]))
        connection.sendall((build_head(faq, CONTENT_LENGTH) + BODY) * 2)
        assert [is_reranked(reader) for _ in range(3)] == [True] * 3


def test_a_chunked_body_with_a_trailer(proxy, faq):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:]))
    with open_connection(proxy) as (connection, reader):
        trailer = b"0\r\nContent-Encoding: gzip\r\n\r\n"
        connection.sendall(build_head(faq, "Transfer-Encoding: chunked") + chunks + trailer)
        assert is_reranked(reader)


def test_expect_100_continue(proxy, faq):
    with open_connection(proxy) as (connection, reader):
        connection.sendall(build_head(faq, CONTENT_LENGTH, "Expect: 100-continue"))
        assert read_response(reader)[0] == 100
        connection.sendall(BODY)
        assert is_reranked(reader)


def test_h2c_upgrade_is_declined(proxy, faq):
    upgrade_request = (
        build_head(faq, CONTENT_LENGTH, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
        + BODY
    )
    with open_connection(proxy) as (connection, reader):
        connection.sendall(upgrade_request * 2)
        assert [is_reranked(reader) for _ in range(2)] == [True] * 2


def test_http_1_0_is_answered_and_closed(proxy, faq):
    with open_connection(proxy) as (connection, reader):
        connection.sendall(build_head(faq, CONTENT_LENGTH, version="1.0") + BODY)
        assert is_reranked(reader)
        assert reader.read() == b""


def test_head_has_no_body_and_leaves_the_connection_usable(proxy, faq):
    with open_connection(proxy) as (connection, reader):
        connection.sendall(f"HEAD /{faq} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        connection.sendall(b"HEAD /other HTTP/1.1\r\nHost: a\r\n\r\n")
        connection.sendall(build_head(faq, CONTENT_LENGTH) + BODY)
        assert [read_response(reader, is_head=True)[0] for _ in range(2)] == [200, 403]
        assert is_reranked(reader)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (build_head("faq", CONTENT_LENGTH, "Transfer-Encoding: chunked"), 400),
        (build_head("faq", "Transfer-Encoding: chunked") + b"zz\r\n", 400),
        (build_head("faq", "Content-Length: 99999999999"), 413),
        (build_head("x" * 9000), 414),
        (build_head("faq", "Cookie: " + "x" * 70_000), 431),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_malformed_or_oversized_request_is_rejected(proxy, data, status):
    with open_connection(proxy) as (connection, reader):
        connection.sendall(data)
        assert read_response(reader)[0] == status


def test_stalled_uploads_and_idle_connections_block_no_other_client(proxy, faq):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with ExitStack() as stack:
        connections = [stack.enter_context(open_connection(proxy))[0] for _ in range(1100)]
        for connection in connections[:100]:
            connection.sendall(build_head(faq, "Content-Length: 100") + b"{")
        assert proxy.ids(faq, build_match_body("reset password"))
        assert proxy("GET", "/_esrerank/health").status == 200


def test_headers_that_the_engine_refuses_fail_only_their_caller(proxy, faq):
    for _ in range(3):
        rejected = proxy("POST", f"/{faq}/_search", BODY, {"Cookie": "a=" + "x" * 20_000})
        assert rejected.status in (400, 413, 431)
        assert proxy.ids(faq, build_match_body("reset password"))


@pytest.mark.parametrize("request_line", ["GET /_esrerank/nope", "POST /_esrerank/health"])
def test_unknown_api_path_or_method_is_forbidden(proxy, request_line):
    assert proxy(*request_line.split()).json()["status"] == 403
