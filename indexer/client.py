"""The official client, configured for Elasticsearch 7.17 to 9 and OpenSearch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elastic_transport import HttpHeaders, TransportError, Urllib3HttpNode
from elasticsearch import ApiError, Elasticsearch, ElasticsearchWarning

from esrerank.engine.connection import Connection
from esrerank.engine.errors import make_engine_error
from esrerank.errors import EngineError
from esrerank.settings import JOB_TIMEOUT

JSON_MIME_TYPE = "application/json"
MAX_PAGE_SIZE = 500


class _CompatibleNode(Urllib3HttpNode):
    """Sends plain JSON, which every version accepts, and disables the client's product check."""

    def perform_request(  # type: ignore[override]
        self, method: str, target: str, *, headers: HttpHeaders, **options: Any
    ) -> Any:
        plain_headers = headers.copy()
        for name in ("accept", "content-type"):
            if name in plain_headers:
                plain_headers[name] = (
                    plain_headers[name].replace("vnd.elasticsearch+", "").partition(";")[0]
                )
        response = super().perform_request(method, target, headers=plain_headers, **options)
        if (
            response.meta.status == 200
            and response.body
            and response.meta.mimetype != JSON_MIME_TYPE
        ):
            raise EngineError(f"{self.base_url} does not answer as Elasticsearch does")
        response.meta.headers["x-elastic-product"] = "Elasticsearch"
        return response


@contextmanager
def open_client(connection: Connection) -> Iterator[Elasticsearch]:
    """Yield a client for `connection`. Its errors leave the block as `EngineError`."""
    ssl_context = connection.create_ssl_context()
    tls_options: dict[str, Any] = {"ssl_context": ssl_context} if ssl_context else {}
    client = Elasticsearch(
        connection.url,
        node_class=_CompatibleNode,
        headers=connection.credentials,
        request_timeout=JOB_TIMEOUT,
        retry_on_status=(502, 503, 504),  # not 429: these retries have no backoff
        **tls_options,
    )
    try:
        with client, warnings.catch_warnings(action="ignore", category=ElasticsearchWarning):
            yield client
    except ApiError as error:
        raise make_engine_error(error.status_code, error.body) from error
    except TransportError as error:
        raise EngineError(connection.describe_error(error)) from error


def fetch_page_size(client: Elasticsearch, index: str) -> int:
    """Return how many documents to request in one search, within `index`'s `max_result_window`."""
    name = "index.max_result_window"
    response = client.indices.get_settings(
        index=index, name=name, flat_settings=True, ignore_unavailable=True
    )
    limit = response.body.get(index, {}).get("settings", {}).get(name, MAX_PAGE_SIZE)
    return min(int(limit), MAX_PAGE_SIZE)
