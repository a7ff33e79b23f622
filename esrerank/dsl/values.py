"""JSON values as the engine reads and writes them.

A response is edited with as little parsing as possible: a value stays `Raw` bytes until it is
decoded. That is fast, and it returns documents byte for byte, which a round trip through floats
would not.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from ..errors import InputError

Json = dict[str, Any]
KeyPath = tuple[str, ...]  # a path into a response; it passes through lists, and "*" is any key
NodePath = tuple[str | int, ...]  # the keys and list indices that lead to one value

_SHALLOW_DECODER = msgspec.json.Decoder(
    dict[str, Raw] | list[Raw] | str | int | float | bool | None
)
_REMOVED = object()


def read_json(path: Path) -> Json:
    """Return the JSON object in the file at `path`, or raise InputError."""
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def as_list(value: Any) -> list[Any]:
    """Return `value` as a list. The query DSL accepts a single value in place of a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`, in which only `*` is special.

    It takes linear time, which `fnmatch` does not guarantee.
    """
    prefix, *parts = pattern.split("*")
    if not parts or not name.startswith(prefix):
        return name == pattern
    offset = len(prefix)
    for part in parts[:-1]:
        offset = name.find(part, offset)
        if offset < 0:
            return False
        offset += len(part)
    return name[offset:].endswith(parts[-1])


def contains_pattern(value: Any, pattern: re.Pattern[bytes]) -> bool:
    """Return whether `pattern` occurs in the JSON encoding of `value`."""
    return bool(pattern.search(msgspec.json.encode(value)))


def decode_shallow(value: Any) -> Any:
    """Decode the outermost level of `value`, if it is still bytes."""
    return _SHALLOW_DECODER.decode(value) if isinstance(value, Raw | bytes) else value


def decode_json(value: Any, default: Any = None) -> Any:
    """Decode every level of `value`, which may have `Raw` parts. Return `default` for None."""
    return default if value is None else msgspec.json.decode(msgspec.json.encode(value))


def encode_json(document: Any, *, like: bytes) -> bytes:
    """Encode `document`, with indentation if the engine's response `like` has it."""
    compact = msgspec.json.encode(document)
    return msgspec.json.format(compact) + b"\n" if like.startswith(b"{\n") else compact


def replace_at_paths(
    node: Any,
    paths: Sequence[NodePath],
    replace: Callable[[Json], Json],
    *,
    drop_key: str | None = None,
) -> Any:
    """Return a copy of `node` in which `replace` has been applied to the value at each of `paths`.

    `drop_key` is removed from the objects that enclose those values.
    """
    if () in paths:
        return replace(node)
    copy = node.copy()
    if isinstance(copy, dict):
        copy.pop(drop_key, None)
    paths_by_key = defaultdict(list)
    for path in paths:
        paths_by_key[path[0]].append(path[1:])
    for key, subpaths in paths_by_key.items():
        copy[key] = replace_at_paths(node[key], subpaths, replace, drop_key=drop_key)
    return copy


def remove_paths(document: Json, paths: Sequence[KeyPath]) -> Json:
    """Return `document` without `paths`, and without the objects and lists that become empty."""
    remainder = _remove_paths(document, paths) if paths else document
    return {} if remainder is _REMOVED else remainder


def _remove_paths(value: Any, paths: Sequence[KeyPath]) -> Any:
    if () in paths:
        return _REMOVED
    node = decode_shallow(value)
    if not node or not isinstance(node, dict | list):
        return value
    if isinstance(node, list):
        items = (_remove_paths(item, paths) for item in node)
        return [item for item in items if item is not _REMOVED] or _REMOVED
    node = node.copy()
    first_keys = {path[0] for path in paths}
    for key in list(node) if "*" in first_keys else first_keys & node.keys():
        node[key] = _remove_paths(node[key], [path[1:] for path in paths if path[0] in (key, "*")])
        if node[key] is _REMOVED:
            del node[key]
    return node or _REMOVED


def remove_field(value: Any, name: str) -> Any:
    """Return `value` without `name` in any hit's `fields`. Other parts stay undecoded."""
    if isinstance(value, Raw) and name.encode() not in bytes(value):
        return value
    node = decode_shallow(value)
    if isinstance(node, list):
        return [remove_field(item, name) for item in node]
    if not isinstance(node, dict):
        return value
    members = remove_paths(node, [("fields", name)]).items()
    return {key: item if key == "_source" else remove_field(item, name) for key, item in members}
