"""Send esrerank's own searches to the engine, or to a proxy in this process or another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol
from urllib.parse import quote

import msgspec

from ..dsl.explanation import Explanation
from ..dsl.outcome import OUTCOME_HEADER
from ..dsl.request import Request
from ..dsl.response import Response, get_field_texts
from ..dsl.values import Json
from ..errors import EngineError, RequestRejectedError
from .errors import UpstreamStatusError, get_error_reason

SCROLL_PAGE_SIZE = 2000
# For an index whose max_result_window, or the size of whose documents, forbids larger pages.
FALLBACK_PAGE_SIZE = 50
SCROLL_KEEP_ALIVE = "5m"


class Sender(Protocol):
    """The engine, or a proxy in front of it."""

    def send(self, request: Request) -> Response: ...


class Hit(msgspec.Struct, rename=lambda name: name if name == "fields" else f"_{name}"):
    id: str = ""  # absent under `stored_fields: _none_`
    index: str = ""
    routing: str | None = None
    seq_no: int = -1  # both are present only under `seq_no_primary_term`
    primary_term: int = 0
    score: float | None = None
    source: msgspec.Raw = msgspec.Raw(b"{}")
    fields: dict[str, list[Any]] = {}
    esrerank: Explanation | None = None

    def get_text(self, fields: Sequence[str]) -> str:
        """Return the first value of the first of `fields` that this hit has, or ""."""
        return next(iter(get_field_texts(self.fields, fields)), "")


class _Hits(msgspec.Struct):
    hits: list[Hit]


class _SearchResponse(msgspec.Struct):
    hits: _Hits
    aggregations: Json = {}
    timed_out: bool = False
    shards: Json = msgspec.field(name="_shards", default={})
    scroll_id: str = msgspec.field(name="_scroll_id", default="")


class _MultiSearchResponse(msgspec.Struct):
    responses: list[msgspec.Raw]


class _ItemStatus(msgspec.Struct):
    status: int = 200


class SearchResult(msgspec.Struct):
    hits: list[Hit]
    aggregations: Json
    response: Response

    @classmethod
    def from_response(cls, response: Response) -> "SearchResult":
        """Return the result in `response`. Raise EngineError if it is partial."""
        result = _decode_complete_result(response)
        return cls(result.hits.hits, result.aggregations, response)

    @property
    def outcome(self) -> str:
        return self.response.get_header(OUTCOME_HEADER)


class Searcher:
    """Reads `index` through `sender`, with `headers`. A status other than 200 raises an error."""

    def __init__(self, sender: Sender, index: str, headers: Mapping[str, str]) -> None:
        self.index = index
        self.path = f"/{quote(index, safe=':*,')}"
        self._sender = sender
        kept = {name: value for name, value in headers.items() if name != "content-encoding"}
        self._headers = {**kept, "content-type": "application/json", "accept": "*/*"}

    def search(self, body: Json, **params: str | None) -> SearchResult:
        """Return the result of the search `body`, with the URL parameters `params`."""
        response = self._send_json("POST", f"{self.path}/_search", body, params)
        return SearchResult.from_response(response)

    def multi_search(self, searches: Sequence[tuple[Json, Json]]) -> list[SearchResult]:
        """Return the result of each of `searches`, which are pairs of a header and a body."""
        if not searches:
            return []
        lines = [line for search in searches for line in search]
        body = msgspec.json.Encoder().encode_lines(lines)
        headers = {**self._headers, "content-type": "application/x-ndjson"}
        response = self._send(Request("POST", f"{self.path}/_msearch", {}, headers, body))
        results = []
        for item in _decode_body(response, _MultiSearchResponse).responses:
            item_response = Response(200, [], bytes(item))
            if (status := _decode_body(item_response, _ItemStatus).status) != 200:
                raise UpstreamStatusError(item_response._replace(status=status))
            results.append(SearchResult.from_response(item_response))
        return results

    def scroll(self, body: Json) -> Iterator[list[Hit]]:
        """Yield every hit of the search `body`, a page at a time. The proxy does not relay this."""
        first_body = {"size": SCROLL_PAGE_SIZE, "sort": ["_doc"], **body}
        keep_alive = {"scroll": SCROLL_KEEP_ALIVE}
        open_scroll = partial(self._send_json, "POST", f"{self.path}/_search", params=keep_alive)
        try:
            result = _decode_complete_result(open_scroll(first_body))
        except (UpstreamStatusError, RequestRejectedError):
            fallback_body = first_body | {"size": FALLBACK_PAGE_SIZE}
            result = _decode_complete_result(open_scroll(fallback_body))
        try:
            while result.hits.hits:
                yield result.hits.hits
                next_body = {**keep_alive, "scroll_id": result.scroll_id}
                response = self._send_json("POST", "/_search/scroll", next_body, {})
                result = _decode_complete_result(response)
        finally:
            clear_body = msgspec.json.encode({"scroll_id": result.scroll_id})
            self._sender.send(Request("DELETE", "/_search/scroll", {}, self._headers, clear_body))

    def fetch_field_caps(self, fields: Sequence[str]) -> Json:
        """Return which of `fields` exist, and the concrete `indices`. It needs only `read`."""
        return self.get(f"{self.path}/_field_caps", fields=",".join(fields))

    def get(self, path: str, **params: str) -> Json:
        """Return the JSON object at `path`, with the URL parameters `params`."""
        return _decode_body(self._send_json("GET", path, None, params), dict)

    def _send_json(
        self, method: str, path: str, body: Json | None, params: Mapping[str, str | None]
    ) -> Response:
        encoded_body = msgspec.json.encode(body) if body else b""
        request = Request(method, path, {}, self._headers, encoded_body)
        return self._send(request.with_params(params))

    def _send(self, request: Request) -> Response:
        response = self._sender.send(request)
        if response.status != 200:
            raise UpstreamStatusError(response)
        return response


def _decode_complete_result(response: Response) -> _SearchResponse:
    result: _SearchResponse = _decode_body(response, _SearchResponse)
    if result.timed_out or result.shards.get("failed"):
        failures = result.shards.get("failures") or [{"reason": "it timed out"}]
        raise EngineError(
            f"a search gave only partial results: {get_error_reason(failures[0]['reason'])}"
        )
    return result


def _decode_body(response: Response, expected_type: type) -> Any:
    try:
        return msgspec.json.decode(response.body, type=expected_type)
    except msgspec.DecodeError as error:
        raise EngineError(f"the response is not Elasticsearch's: {error}") from error
