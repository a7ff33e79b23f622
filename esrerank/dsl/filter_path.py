"""A caller's `filter_path` may hide what re-ranking reads, so it is extended and applied later."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..model import codec
from .batch import Batch
from .outcome import Outcome
from .response import list_field_paths
from .values import KeyPath, matches_pattern

BINARY_FORMATS = ("yaml", "cbor", "smile")
KEY_PATHS = [
    ("hits", "hits", key) for key in ("_index", "_id", "_routing", "_seq_no", "_primary_term")
]


class ResponseFilter(NamedTuple):
    """How the responses to one request are filtered."""

    params: Mapping[str, str] = {}  # they replace the caller's in every rewritten request
    hidden_paths: Sequence[KeyPath] = ()  # what `params` adds, and the caller must not get
    has_keys: bool = True  # hits come with their index, id and version
    keep_empty_hits: bool = True  # the engine would return an empty list of hits
    skip_reason: Outcome | None = None  # why no search of the request can be rewritten


def plan_response_filter(
    batch: Batch, list_text_fields: Callable[[], Sequence[str]]
) -> ResponseFilter:
    """Return the filter for `batch`, which keeps scores and the fields of `list_text_fields`."""
    request = batch.request
    if any(name in request.headers.get("accept", "") for name in BINARY_FORMATS):
        return ResponseFilter(skip_reason=Outcome.UNSUPPORTED)
    if "filter_path" not in request.params:
        return ResponseFilter()

    fields = [codec.FIELD, *list_text_fields()]
    field_paths = [path for name in fields for path in list_field_paths(name)]
    required_paths = [
        ("_shards", "failed"),
        ("hits", "hits", "_score"),
        *(("hits", "hits", "fields", *path) for path in field_paths),
    ]
    prefix: KeyPath = ()
    if batch.is_multi:
        prefix = ("responses",)
        required_paths.append(("status",))  # so that no item is filtered out of the list
    required_paths = [prefix + path for path in required_paths]
    key_paths = [prefix + path for path in KEY_PATHS]

    filter_path = _FilterPath(request.params["filter_path"])
    hidden_paths = filter_path.find_missing(required_paths + key_paths)
    return ResponseFilter(
        {"filter_path": filter_path.format_with(hidden_paths)},
        hidden_paths,
        has_keys=not filter_path.is_any_excluded(key_paths),
        keep_empty_hits=filter_path.is_kept_whole((*prefix, "hits", "hits")),
        skip_reason=Outcome.FILTER_PATH if filter_path.is_any_excluded(required_paths) else None,
    )


class _FilterPath:
    def __init__(self, parameter: str) -> None:
        self._patterns = [part.strip() for part in parameter.split(",") if part.strip()]
        self._includes = [_split_pattern(p) for p in self._patterns if not p.startswith("-")]
        self._excludes = [_split_pattern(p[1:]) for p in self._patterns if p.startswith("-")]

    def is_any_excluded(self, paths: Sequence[KeyPath]) -> bool:
        """Return whether a `-` pattern removes any of `paths`, which no inclusion can undo."""
        return any(_matches_path(pattern, path) for pattern in self._excludes for path in paths)

    def find_missing(self, paths: Sequence[KeyPath]) -> list[KeyPath]:
        """Return those of `paths` that it does not include."""
        if not self._includes:
            return []
        return [path for path in paths if not any(_matches_path(p, path) for p in self._includes)]

    def is_kept_whole(self, path: KeyPath) -> bool:
        """Return whether it names `path` or a parent, and so keeps it even when it is empty."""
        return not self.find_missing([path]) and not self._excludes

    def format_with(self, paths: Sequence[KeyPath]) -> str:
        """Return the parameter's value with `paths` included too."""
        added = (".".join(key.replace(".", r"\.") for key in path) for path in paths)
        return ",".join([*self._patterns, *added])


def _split_pattern(pattern: str) -> KeyPath:
    return tuple(key.replace(r"\.", ".") for key in re.split(r"(?<!\\)\.", pattern))


def _matches_path(pattern: KeyPath, path: KeyPath) -> bool:
    """Return whether `pattern` matches `path` or one of its parents."""
    depths = {0}
    for part in pattern:
        if part == "**":
            depths = set(range(min(depths), len(path) + 1))
        else:
            depths = {d + 1 for d in depths if d < len(path) and matches_pattern(path[d], part)}
        if not depths:
            return False
    return True
