"""A caller's HTTP request as a value: its route, and its body within the proxy's limits."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlencode

import msgspec
from msgspec import Raw

from ..errors import RequestRejectedError
from .values import Json

MAX_BODY_BYTES = 10 * 2**20  # after decompression
MAX_JSON_VALUES = 500_000
MAX_JSON_DEPTH = 128
BYTES_PER_VALUE = 100  # about the memory that one parsed JSON value takes

_PATH = re.compile(r"(?:/(?P<index>_all|[^/_][^/]*))?(?:/(?P<api>_\w+)(?:/(?P<id>[^/]+))?)?/?")
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class Route(NamedTuple):
    indices: str
    endpoint: str  # the path without names, such as "/{index}/_doc/{id}"; "" for any other shape
    is_search: bool  # `_search` or `_msearch`
    is_count: bool


class Request(NamedTuple):
    method: str
    path: str  # percent-encoded
    params: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}  # with names in lower case
    body: bytes = b""
    # Accounts for bytes that this request keeps in memory, or raises RequestRejectedError.
    reserve: Callable[[int], object] = int

    @property
    def route(self) -> Route:
        return _parse_route(self.method, self.path)

    @property
    def target(self) -> str:
        """The path and query string, encoded again so that the engine reads what the guard read."""
        return f"{self.path}?{urlencode(self.params, safe='*,:')}" if self.params else self.path

    def with_params(self, changes: Mapping[str, str | None]) -> Self:
        """Return a copy with the URL parameters in `changes` set, or removed where None."""
        merged = {**self.params, **changes}
        params = {name: value for name, value in merged.items() if value is not None}
        return self._replace(params=params)

    def with_json(self, body: Any) -> Self:
        """Return a copy that posts `body` as JSON."""
        headers = self.headers
        if not self.body:
            # Elasticsearch requires Accept and Content-Type to be both versioned or both plain.
            # Content-Type takes one type, and the Node client's Accept lists two.
            accept = headers.get("accept", "").partition(",")[0]
            is_versioned = "compatible-with" in accept and is_json(accept)
            headers = {**headers, "content-type": accept if is_versioned else "application/json"}
        return self._replace(method="POST", headers=headers, body=msgspec.json.encode(body))


@lru_cache(256)
def _parse_route(method: str, path: str) -> Route:
    match = _PATH.fullmatch(path)
    # A server in front of the engine might resolve an id such as `..%2F..%2Fother`, and up to
    # version 7, `_doc/_search` is a search.
    if not match or ".." in unquote(path).split("/") or re.fullmatch("_[a-z_]+", match["id"] or ""):
        return Route("", "", is_search=False, is_count=False)
    segments = [match["index"] and "{index}", match["api"], match["id"] and "{id}"]
    endpoint = "/" + "/".join(filter(None, segments))
    api = endpoint.rpartition("/")[2] if method in ("GET", "POST") else ""
    indices = unquote(match["index"] or "")
    return Route(indices, endpoint, api in ("_search", "_msearch"), api == "_count")


def decompress_request(request: Request) -> Request:
    """Return `request` with an uncompressed body.

    Raise RequestRejectedError if the body is not labelled as JSON, or is too large to parse.
    """
    headers, body = dict(request.headers), request.body
    content_encoding = headers.pop("content-encoding", "identity").lower()
    if body and content_encoding != "identity":
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or deflate
        try:
            body = decompressor.decompress(body, MAX_BODY_BYTES + 1)
        except zlib.error as error:
            raise make_parse_error(f"the body is not valid gzip or deflate: {error}") from error
        if not decompressor.eof and len(body) <= MAX_BODY_BYTES:
            raise make_parse_error("the compressed body is cut short")
    if len(body) > MAX_BODY_BYTES:
        raise make_size_error(f"is over {MAX_BODY_BYTES // 2**20} MiB")
    content_type = headers.get("content-type", "")
    if body and not is_json(content_type):
        reason = f"Content-Type header [{content_type}] is not supported: send application/json"
        raise RequestRejectedError(406, "media_type_header_exception", reason)
    request.reserve(_estimate_parsed_size(body))
    return request._replace(headers=headers, body=body)


def _estimate_parsed_size(body: bytes) -> int:
    value_count = sum(map(body.count, (b",", b"[", b"{")))
    if value_count > MAX_JSON_VALUES:
        raise make_size_error(f"has over {MAX_JSON_VALUES:,} JSON values")
    return len(body) + BYTES_PER_VALUE * value_count


def is_json(media_type: str) -> bool:
    """Return whether `media_type` is JSON or NDJSON, with or without a vendor prefix."""
    return media_type.partition(";")[0].strip().lower().endswith("json")


def parse_object(body: bytes) -> Json:
    """Parse `body` as the engine does. Decimal numbers stay text, and so keep every digit."""
    try:
        text = body.decode("utf-8-sig")
        if "/*" in text or "//" in text:  # the engine allows comments
            text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
        document = _DECODER.decode(text.strip() or "{}")
    except ValueError as error:
        raise make_parse_error(f"the body is not valid JSON: {error}") from error
    except RecursionError:
        raise _make_depth_error() from None
    if not isinstance(document, dict):
        raise make_parse_error("the body is not a JSON object")
    return document


def find_objects(document: Json) -> list[Json]:
    """Return every object in `document`, breadth first."""
    objects, level = [], [document]
    for _ in range(MAX_JSON_DEPTH):
        children: list[Any] = []
        for node in level:
            if type(node) is dict:
                objects.append(node)
                children += node.values()
            else:
                children += node
        level = [child for child in children if type(child) in (dict, list)]
        if not level:
            return objects
    raise _make_depth_error()


def _build_unique_object(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_unique_object, parse_float=Raw, parse_constant=Raw
)


def make_parse_error(reason: str) -> RequestRejectedError:
    """Return the 400 for a body that cannot be parsed, because of `reason`."""
    return RequestRejectedError(400, "parse_exception", reason)


def make_argument_error(reason: str) -> RequestRejectedError:
    """Return the 400 for a parameter that is invalid, because of `reason`."""
    return RequestRejectedError(400, "illegal_argument_exception", reason)


def make_size_error(predicate: str) -> RequestRejectedError:
    """Return the 413 whose reason is "the body" followed by `predicate`."""
    return RequestRejectedError(413, "content_too_long_exception", f"the body {predicate}")


def _make_depth_error() -> RequestRejectedError:
    return make_parse_error(f"the body is nested more than {MAX_JSON_DEPTH} levels deep")
