"""The searches in one request: a single search, or the items of an `_msearch`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import msgspec

from .request import (
    Request,
    decompress_request,
    make_argument_error,
    make_parse_error,
    parse_object,
)
from .values import Json, as_list

MAX_SEARCHES = 1000

# The URL parameters that go with `q`, and their names in a `query_string` query.
QUERY_STRING_PARAMS = {"q": "query", "df": "default_field"} | {
    name: name for name in ("analyze_wildcard", "analyzer", "default_operator", "lenient")
}
INDEX_KEYS = ("index", "indices")  # of an `_msearch` header


class Search(NamedTuple):
    indices: str  # separated by commas; empty for all
    body: Json
    params: Mapping[str, Any]  # of the URL and the `_msearch` header; they override the body

    @property
    def has_no_stored_fields(self) -> bool:
        """With `stored_fields: _none_`, hits have no id, and the engine allows no `fields`."""
        return "_none_" in self.get_list("stored_fields")

    def get_list(self, key: str) -> list[Any]:
        """Return the values of the list option `key`, from both the body and the URL."""
        url_values = filter(None, str(self.params.get(key, "")).split(","))
        return [*as_list(self.body.get(key)), *url_values]


class Batch(NamedTuple):
    request: Request  # what the engine gets if no search is rewritten
    searches: list[Search]
    lines: list[tuple[bytes, bytes]] | None  # each search's header and body, in an `_msearch`

    @classmethod
    def from_request(cls, request: Request) -> Self:
        """Parse `request`, or raise RequestRejectedError."""
        request = decompress_request(request)
        if not request.route.endpoint.endswith("_msearch"):
            return cls(request, [_parse_single_search(request)], None)
        lines = _split_ndjson(request.body)
        searches = [_parse_msearch_item(request, header, body) for header, body in lines]
        return cls(request._replace(body=_join_ndjson(lines)), searches, lines)

    @property
    def is_multi(self) -> bool:
        return self.lines is not None

    def build_request(self, bodies: Mapping[int, Json | None]) -> Request:
        """Return a request for the searches at the positions in `bodies`.

        Each is sent with its body in `bodies`, or with its original body where that is None.
        """
        if self.lines is not None:
            lines = []
            for position, body in bodies.items():
                header, original = self.lines[position]
                lines.append((header, original if body is None else msgspec.json.encode(body)))
            return self.request._replace(body=_join_ndjson(lines))
        if bodies[0] is None:
            return self.request
        return self.request.with_json(bodies[0])._replace(params=self.searches[0].params)

    def replace_indices(self, indices: Mapping[int, str]) -> Self:
        """Return a batch that sends each search at a position in `indices` to those indices.

        `searches` keeps the names that the caller wrote.
        """
        if self.lines is None:
            api = self.request.route.endpoint.rpartition("/")[2]
            path = f"/{quote(indices[0], safe=':*,')}/{api}"
            return self._replace(request=self.request._replace(path=path))
        lines = list(self.lines)
        for position, expression in indices.items():
            header, body = lines[position]
            options = {k: v for k, v in parse_object(header).items() if k not in INDEX_KEYS}
            lines[position] = msgspec.json.encode(options | {"index": expression}), body
        return self._replace(request=self.request._replace(body=_join_ndjson(lines)), lines=lines)


def _parse_single_search(request: Request) -> Search:
    """The URL's `from`, `size` and `q` move into the body, where they can be rewritten."""
    body, params = parse_object(request.body), dict(request.params)
    body |= {key: params.pop(key) for key in ("from", "size") if key in params}
    if "q" in params and not (request.route.is_count and request.body):
        present = QUERY_STRING_PARAMS.keys() & params.keys()
        options = {QUERY_STRING_PARAMS[key]: params.pop(key) for key in sorted(present)}
        body["query"] = {"query_string": options}
    return Search(request.route.indices, body, params)


def _parse_msearch_item(request: Request, header_line: bytes, body_line: bytes) -> Search:
    header = parse_object(header_line)
    name_lists = [as_list(header[key]) or [""] for key in INDEX_KEYS if key in header]
    indices = ",".join(str(name) for names in name_lists for name in names)
    params = {**request.params, **header}
    return Search(indices if name_lists else request.route.indices, parse_object(body_line), params)


def _split_ndjson(body: bytes) -> list[tuple[bytes, bytes]]:
    """A header may be blank. Engines differ on a blank first line, so it becomes `{}`."""
    if not body.endswith(b"\n"):
        raise make_parse_error("the msearch body must end with a newline")
    lines = body.rstrip().split(b"\n", 2 * MAX_SEARCHES + 1)
    if len(lines) % 2 and not lines[0].strip():
        del lines[0]
    if len(lines) > 2 * MAX_SEARCHES:
        raise make_argument_error(f"an msearch may hold at most {MAX_SEARCHES} searches")
    if len(lines) % 2:
        raise make_parse_error("an msearch needs a header line and a body line for each search")
    headers = [header.strip() or b"{}" for header in lines[::2]]
    return list(zip(headers, lines[1::2], strict=True))


def _join_ndjson(lines: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%b\n%b\n" % pair for pair in lines)
