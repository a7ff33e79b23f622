"""An HTTP response as a value, and what the proxy reads from the result of any search."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec

from ..errors import RequestRejectedError
from .values import Json, KeyPath, as_list, decode_shallow

MAX_FIELD_VALUES = 8  # that are read of a multi-valued field
MAX_LOGGED_IDS = 100  # longer log lines of different workers could interleave


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    @classmethod
    def from_json(cls, document: Any, status: int = 200) -> Self:
        """Return a response with `status`, whose body is `document`."""
        return cls(status, [("Content-Type", "application/json")], msgspec.json.encode(document))

    @classmethod
    def from_error(cls, error: RequestRejectedError) -> Self:
        """Return `error` in the shape that Elasticsearch's clients expect."""
        reason = f"esrerank: {error}".encode(errors="replace").decode()
        cause = {"type": error.kind, "reason": reason}
        document = {"error": {"root_cause": [cause], **cause}, "status": error.status}
        return cls.from_json(document, error.status)

    def get_header(self, name: str) -> str:
        """Return the value of the header `name`, or "" if there is none."""
        return next((value for key, value in self.headers if key.lower() == name.lower()), "")


def get_result_status(result: Json) -> int:
    """Return the status of one search's `result`. Each item of an `_msearch` has its own."""
    return decode_shallow(result.get("status", 200))


def has_failed(result: Json) -> bool:
    """Return whether `result` is an error, or lacks a shard. The latter still has status 200."""
    shards = decode_shallow(result.get("_shards", {}))
    return get_result_status(result) != 200 or bool(decode_shallow(shards.get("failed")))


def get_field_texts(fields: Json, names: Sequence[str]) -> list[str]:
    """Return the texts of the first of `names` that has a value in a hit's `fields`."""
    values: list[Any] = next(filter(None, (get_field_values(fields, name) for name in names)), [])
    return [value for value in values[:MAX_FIELD_VALUES] if isinstance(value, str)]


def get_field_values(fields: Json, name: str) -> list[Any]:
    """Return all values of `name` in a hit's `fields`, where a nested `qa.q` is `qa[].q`."""
    if name in fields:
        return as_list(fields[name])
    return [
        value
        for parent, children in fields.items()
        if name.startswith(f"{parent}.")
        for child in as_list(children)
        if isinstance(child, dict)
        for value in get_field_values(child, name[len(parent) + 1 :])
    ]


def list_field_paths(name: str) -> list[KeyPath]:
    """Return each path in a hit's `fields` at which nested objects could put the field `name`."""
    paths: list[KeyPath] = [(name,)]
    for index, character in enumerate(name):
        if character == ".":
            paths += [(name[:index], *rest) for rest in list_field_paths(name[index + 1 :])]
    return paths


class PageSummary(NamedTuple):
    """A value is None if the caller's `filter_path` or options left it out."""

    ids: list[str] | None
    total: int | None


class _HitId(msgspec.Struct):
    id: str = msgspec.field(name="_id", default="")


class _Total(msgspec.Struct):
    value: int | None = None


class _Hits(msgspec.Struct):
    hits: list[_HitId] | None = None
    total: _Total | int | None = None


class _Result(msgspec.Struct):
    hits: _Hits = msgspec.field(default_factory=_Hits)
    responses: list["_Result"] = []


def summarize_pages(body: bytes) -> list[PageSummary]:
    """Return the ids and the total of each search in the response body `body`."""
    document = msgspec.json.decode(body, type=_Result)
    summaries = []
    for result in document.responses or [document]:
        hits, total = result.hits.hits, result.hits.total
        ids = None if hits is None else [hit.id for hit in hits[:MAX_LOGGED_IDS]]
        summaries.append(PageSummary(ids, total.value if isinstance(total, _Total) else total))
    return summaries
