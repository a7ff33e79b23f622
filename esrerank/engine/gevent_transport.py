"""The transport for gevent, on geventhttpclient, whose C parser costs less than urllib3's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import gevent
from gevent.queue import LifoQueue
from geventhttpclient import HTTPClient
from geventhttpclient.errors import HTTPParseError

from .connection import Connection
from .errors import UpstreamConnectionError, UpstreamTimeoutError
from .transport import (
    CONNECT_TIMEOUT_SECONDS,
    POOL_SIZE,
    READ_CHUNK_BYTES,
    UNPARSED_REQUEST_STATUSES,
    StreamedResponse,
)


class GeventTransport:
    """A connection pool for the greenlets of one thread.

    Each connection has its own HTTPClient, because a client cannot close just one of several.
    """

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._ssl_context = connection.create_ssl_context()
        # None stands for a client that has not been created yet.
        self._idle_clients: LifoQueue[HTTPClient | None] = LifoQueue(items=[None] * POOL_SIZE)

    @contextmanager
    def open_response(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> Iterator[StreamedResponse]:
        """Send one request, and yield its response. Raise UpstreamConnectionError on failure."""
        timer = gevent.Timeout(self._timeout)
        try:
            with timer:
                client = self._idle_clients.get()
                is_reusable = False
                try:
                    client = client or self._create_client()
                    # The library rejects a target that starts with two slashes.
                    with client.request(
                        method, "/" + target.lstrip("/"), body, headers
                    ) as response:
                        yield StreamedResponse(response.status_code, response.items(), response)
                    is_reusable = response.status_code not in UNPARSED_REQUEST_STATUSES
                finally:
                    if client and not is_reusable:
                        client.close()
                    self._idle_clients.put(client if is_reusable else None)
        except gevent.Timeout as error:
            if error is not timer:
                raise
            raise UpstreamTimeoutError(self._connection.url, self._timeout) from None
        except (OSError, HTTPParseError) as error:
            raise UpstreamConnectionError(self._connection.describe_error(error)) from error

    def _create_client(self) -> HTTPClient:
        url = urlsplit(self._connection.url)
        options: dict[str, Any] = {"network_timeout": None}  # `open_response` has its own timer
        if self._ssl_context:
            # Unless the factory accepts `cafile`, the library adds the public CAs to our context.
            options |= {"ssl": True, "ssl_context_factory": lambda cafile: self._ssl_context}
        client = HTTPClient(
            str(url.hostname),
            url.port,
            block_size=READ_CHUNK_BYTES,
            connection_timeout=CONNECT_TIMEOUT_SECONDS,
            **options,
        )
        # The library resends a GET, PUT or DELETE `size + 1` times if the connection closes, and
        # has no option for that. It reads `size` nowhere else once the pool exists.
        client._connection_pool.size = -1
        return client
