"""Send a request to the engine: once, without redirects, and without credentials of our own."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Protocol
from urllib.parse import urlsplit

import urllib3

from ..dsl.request import Request
from ..dsl.response import Response
from ..errors import RequestRejectedError
from ..threads import is_gevent_active
from .connection import Connection
from .errors import UpstreamConnectionError
from .transport import READ_CHUNK_BYTES, StreamedResponse, Urllib3Transport

MAX_RESPONSE_BYTES = 64 * 2**20

# These describe one connection or one body's framing, so each hop sets its own.
HOP_BY_HOP_HEADERS = frozenset(
    "accept-encoding connection content-length date expect host http2-settings keep-alive "
    "proxy-authenticate proxy-authorization server te trailer transfer-encoding upgrade".split()
)


class Transport(Protocol):
    """A connection pool of one HTTP library."""

    def open_response(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> AbstractContextManager[StreamedResponse]:
        """Send one request, and yield its response. Raise UpstreamConnectionError on failure."""


class Upstream:
    """The HTTP client for the engine. It is thread-safe, and may be created before a fork."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        """Send requests to `connection`, and allow each `timeout` seconds in all."""
        self._connection = connection
        self._path_prefix = urlsplit(connection.url).path
        self._timeout = timeout
        # Keyed by pid, so that each worker creates its pool after gevent has patched it.
        self._get_transport = lru_cache(1)(self._create_transport)

    def send(self, request: Request) -> Response:
        """Return the engine's response to `request`, decompressed, whatever its status.

        Raise UpstreamConnectionError if none arrives, and RequestRejectedError if it is too large.
        """
        request_headers = {
            name: value for name, value in request.headers.items() if name not in HOP_BY_HOP_HEADERS
        }
        target = self._path_prefix + request.target
        transport = self._get_transport(os.getpid())
        with transport.open_response(
            request.method, target, request_headers, request.body
        ) as response:
            body = _join_chunks(response.chunks, request.reserve)

        headers = []
        for name, value in response.headers:
            if (lowercase_name := name.lower()) == "content-encoding":
                body = _join_chunks(self._decompress_body(body, value), request.reserve)
            elif lowercase_name not in HOP_BY_HOP_HEADERS:
                headers.append((name, value))
        return Response(response.status, headers, body)

    def _create_transport(self, _pid: int) -> Transport:
        if is_gevent_active():
            from .gevent_transport import GeventTransport  # gevent is not installed on Windows

            return GeventTransport(self._connection, self._timeout)
        return Urllib3Transport(self._connection, self._timeout)

    def _decompress_body(self, body: bytes, encoding: str) -> Iterator[bytes]:
        """We never ask for compression, but a gateway in front of the engine may apply it."""
        headers = {"content-encoding": encoding}
        stream = urllib3.HTTPResponse(io.BytesIO(body), headers, preload_content=False)
        try:
            yield from stream.stream(READ_CHUNK_BYTES, decode_content=True)
        except urllib3.exceptions.DecodeError as error:
            raise UpstreamConnectionError(self._connection.describe_error(error)) from error


def _join_chunks(chunks: Iterable[bytes], reserve_bytes: Callable[[int], object]) -> bytes:
    parts, size = [], 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            limit = f"{MAX_RESPONSE_BYTES // 2**20} MiB"
            reason = f"the engine's response is over {limit}: request less at a time"
            raise RequestRejectedError(413, "content_too_long_exception", reason)
        reserve_bytes(len(chunk))
        parts.append(chunk)
    return b"".join(parts)
