"""The transport for threads, on urllib3, and what it shares with the transport for gevent."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import urllib3
from urllib3.exceptions import EmptyPoolError, HTTPError, ReadTimeoutError

from .connection import Connection
from .errors import UpstreamConnectionError, UpstreamTimeoutError

CONNECT_TIMEOUT_SECONDS = 3.0
POOL_SIZE = 32  # further requests wait, since they would only fill the engine's queue
READ_CHUNK_BYTES = 2**16
# After a request that it could not parse, the engine keeps the connection open but ignores it.
UNPARSED_REQUEST_STATUSES = (400, 413, 414, 431)


class StreamedResponse(NamedTuple):
    """A response whose body has not been read or decompressed yet."""

    status: int
    headers: Iterable[tuple[str, str]]
    chunks: Iterable[bytes]


class Urllib3Transport:
    """A thread-safe connection pool."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        ssl_context = connection.create_ssl_context()
        self._pool = urllib3.connection_from_url(
            connection.url,
            maxsize=POOL_SIZE,
            block=True,
            retries=False,
            timeout=urllib3.Timeout(total=timeout, connect=CONNECT_TIMEOUT_SECONDS),
            **({"ssl_context": ssl_context} if ssl_context else {}),
        )

    @contextmanager
    def open_response(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> Iterator[StreamedResponse]:
        """Send one request, and yield its response. Raise UpstreamConnectionError on failure."""
        deadline = time.monotonic() + self._timeout
        try:
            response = self._pool.urlopen(
                method,
                target,
                body or None,
                headers,
                redirect=False,
                assert_same_host=False,
                pool_timeout=self._timeout,  # type: ignore[arg-type]
                preload_content=False,
            )
            try:
                chunks = _iter_chunks(response, deadline)
                yield StreamedResponse(response.status, response.headers.iteritems(), chunks)
            finally:
                response.close()  # this keeps the connection if the body was read to its end
                response.release_conn()
        except (EmptyPoolError, ReadTimeoutError, TimeoutError) as error:
            raise UpstreamTimeoutError(self._connection.url, self._timeout) from error
        except HTTPError as error:
            raise UpstreamConnectionError(self._connection.describe_error(error)) from error


def _iter_chunks(response: urllib3.BaseHTTPResponse, deadline: float) -> Iterator[bytes]:
    """urllib3's timeout applies to each read, so it would never end a body that arrives slowly."""
    connection = response.connection
    socket = connection and connection.sock  # type: ignore[attr-defined]
    if socket and response.status in UNPARSED_REQUEST_STATUSES:
        connection.sock = None  # type: ignore[union-attr]
        socket.close()  # the body can still be read, and the pool will reconnect
        socket = None
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        if socket and response.connection:
            socket.settimeout(remaining_seconds)
        chunk = response.read1(READ_CHUNK_BYTES, decode_content=False)
        if not chunk:
            return
        yield chunk
    raise TimeoutError
