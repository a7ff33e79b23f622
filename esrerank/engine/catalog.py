"""What the engine reports to one caller about some indices: field types, and inactive builds.

Each request is made with the caller's headers, so field-level security applies to its result.
"""

import hashlib
import re
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from urllib.parse import quote

from cachetools import TTLCache

from ..dsl.schema import FieldCaps
from ..dsl.values import Json
from .errors import UpstreamStatusError
from .searcher import Searcher, Sender

CACHE_SIZE = 4096
FIELD_CAPS_TTL_SECONDS = 30.0
INACTIVE_INDICES_TTL_SECONDS = 1.0
MAX_FIELD_LIST_CHARACTERS = 2000  # the engine limits a URL to 4 kB
FATAL_STATUSES = (401, 429)  # a search would get them too, and would only add to the problem

INTERNAL_NAME_INFIX = "-esrerank-"  # of every index and alias that `index` creates, but the user's
_BUILD_NAME = re.compile(rf"(?P<alias>[^:]+){INTERNAL_NAME_INFIX}\d{{8}}-\d{{6}}-[0-9a-f]+")
_INACTIVE_ALIASES = [f"*{INTERNAL_NAME_INFIX}{role}" for role in ("previous", "building")]
# These vary between requests and identify no user. Any other header may, and so is in cache keys.
_NON_IDENTITY_HEADERS = frozenset(
    "accept accept-encoding accept-language b3 baggage cache-control cf-ray connection "
    "content-length content-type pragma priority referer sentry-trace traceparent tracestate "
    "user-agent x-amzn-trace-id x-b3-spanid x-b3-traceid x-cloud-trace-context x-correlation-id "
    "x-elastic-client-meta x-opaque-id x-request-id x-request-start".split()
)


class IndexCatalog:
    """It is safe to share between threads."""

    def __init__(self, engine: Sender) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._field_caps: TTLCache[bytes, FieldCaps] = TTLCache(CACHE_SIZE, FIELD_CAPS_TTL_SECONDS)
        self._exclusions: TTLCache[bytes, list[str]] = TTLCache(
            CACHE_SIZE, INACTIVE_INDICES_TTL_SECONDS
        )

    def fetch_field_caps(
        self, indices: str, fields: Collection[str], headers: Mapping[str, str], version: object
    ) -> FieldCaps | None:
        """Return those of `fields` in `indices` that the caller with `headers` sees.

        A cached result is reused only while `version` is the same. Return None if the engine does
        not provide one, but raise UpstreamStatusError for FATAL_STATUSES.
        """
        field_list = ",".join(sorted(fields))
        if len(field_list) > MAX_FIELD_LIST_CHARACTERS:
            return None
        key = _compute_cache_key(headers, indices, field_list, version)
        with self._lock:
            caps = self._field_caps.get(key)
        if caps is not None:
            return caps
        try:
            caps = _parse_field_caps(self._request_field_caps(indices, field_list, headers))
        except UpstreamStatusError as error:
            if error.response.status in FATAL_STATUSES:
                raise
            return None  # the search reports the error, if it has one too
        if caps.types:  # an empty index gets its fields with its first document
            with self._lock:
                self._field_caps[key] = caps
        return caps

    def is_searchable(self, name: str, headers: Mapping[str, str]) -> bool:
        """Return whether the index or alias `name` exists for the caller with `headers`."""
        caps = self.fetch_field_caps(name, ["_id"], headers, version=None)
        return bool(caps and caps.types)

    def exclude_inactive_indices(self, indices: str, headers: Mapping[str, str]) -> str:
        """Return the expression `indices`, less the previous and unfinished builds that it matches.

        They would duplicate the live index's hits, and may hold what a rebuild has removed.
        """
        key = _compute_cache_key(headers, indices)
        with self._lock:
            exclusions = self._exclusions.get(key)
        if exclusions is None:
            exclusions = self._fetch_exclusions(indices, headers)
            with self._lock:
                self._exclusions[key] = exclusions
        return ",-".join([indices, *exclusions])

    def _fetch_exclusions(self, indices: str, headers: Mapping[str, str]) -> list[str]:
        names = self._resolve_indices(indices, headers)
        if not any(map(_BUILD_NAME.fullmatch, names)):
            return []
        inactive = find_inactive_builds(names, partial(self._resolve_indices, headers=headers))
        # With a wildcard, an exclusion stays valid after the index has been deleted.
        return [*_INACTIVE_ALIASES, *(f"{name}*" for name in inactive)]

    def _resolve_indices(self, indices: str, headers: Mapping[str, str]) -> list[str]:
        """`_field_caps` lists the concrete indices, and needs only the privilege to search."""
        try:
            return self._request_field_caps(indices, "_id", headers).get("indices", [])
        except UpstreamStatusError as error:
            if error.response.status != 404:
                raise
            return []

    def _request_field_caps(self, indices: str, fields: str, headers: Mapping[str, str]) -> Json:
        return Searcher(self._engine, indices, headers).get(
            f"/{quote(indices, ':*,')}/_field_caps",
            fields=fields,
            include_unmapped="true",
            ignore_unavailable="true",
        )


def find_inactive_builds(
    names: Collection[str], resolve_aliases: Callable[[str], Collection[str]]
) -> list[str]:
    """Return those of the index `names` that the indexer has replaced, or is still loading.

    `resolve_aliases` returns the indices behind a comma-separated list of aliases.
    """
    builds = [build for name in names if (build := _BUILD_NAME.fullmatch(name))]
    aliases = ",".join(sorted({build["alias"] for build in builds}))
    live_names = resolve_aliases(aliases) if builds else ()
    return [build[0] for build in builds if build[0] not in live_names]


def _parse_field_caps(document: Json) -> FieldCaps:
    types, unmapped_indices = {}, {}
    for name, caps_by_type in document.get("fields", {}).items():
        if mapped_types := caps_by_type.keys() - {"unmapped"}:
            types[name] = frozenset(mapped_types)
            unmapped_indices[name] = frozenset(caps_by_type.get("unmapped", {}).get("indices", ()))
    return FieldCaps(types, unmapped_indices)


def _compute_cache_key(headers: Mapping[str, str], *arguments: object) -> bytes:
    identity = sorted(item for item in headers.items() if item[0] not in _NON_IDENTITY_HEADERS)
    return hashlib.blake2b(repr([identity, arguments]).encode(), digest_size=16).digest()
