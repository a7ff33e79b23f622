"""Allow only searches and a few reads, and only on the configured indices."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..dsl.batch import Search
from ..dsl.request import Request, find_objects, is_json, make_parse_error, parse_object
from ..dsl.values import Json, as_list, matches_pattern
from ..engine.catalog import INTERNAL_NAME_INFIX
from ..errors import RequestRejectedError
from ..model import codec
from ..settings import INDEX_PATTERN, Settings

# `/_msearch` and `/_mget` name their indices in the body. Without an index, the others would
# read every index.
BODY_ENDPOINTS = (
    *(f"/{{index}}/{api}" for api in ("_search", "_msearch", "_mget", "_count", "_field_caps")),
    "/_msearch",
    "/_mget",
)
# The methods that are allowed on each endpoint.
READ_METHODS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(BODY_ENDPOINTS, ("GET", "POST")),
    "/": ("GET", "HEAD"),
    "/{index}": ("HEAD",),
    "/{index}/_mapping": ("GET",),
    "/{index}/_doc/{id}": ("GET", "HEAD"),
    "/{index}/_source/{id}": ("GET", "HEAD"),
}

SCRIPT_KEYS = (
    "script init_script map_script combine_script reduce_script minimum_should_match_script".split()
)
# A script accesses documents through these names. It must name each field with a literal, as in
# doc['price'], field('price') or params.factor, or it could compute the embedding field's name.
DOCUMENT_ACCESS = re.compile(r"\b(doc|params|field)\b|\$\s*[(/]")
LITERAL_ACCESS = re.compile(
    r"""(\b(doc|params)\s*\[|(\b(doc|params)\.(get|containsKey)|\bfield|\$)\()
        \s*(?P<quote>['"])(?!_?doc\b)[^'"\\]*(?P=quote)\s*[]),]
    | \b(doc|params)\.(?!_?doc\b)\w+\b(?!\s*(\(|/[*/]))""",
    re.VERBOSE,
)
FIELD_REFERENCE_KEYS = ("field", "sort", "source", "inline", *SCRIPT_KEYS)
DOCUMENT_LIST_KEYS = ("docs", "like", "unlike")  # of `_mget` and `more_like_this`
INDEX_REFERENCE_KEYS = ("index", "_index", "indexed_shape", "indices_boost", "target_index")
# `check_body` skips an object that has none of these keys.
CHECKED_KEYS = frozenset(
    [*FIELD_REFERENCE_KEYS, *DOCUMENT_LIST_KEYS, *INDEX_REFERENCE_KEYS, codec.FIELD, "wrapper"]
)


class Lookup(NamedTuple):
    """A document of `indices` that a request reads by its id, which is `container[key]`."""

    indices: str
    container: Any
    key: str | int


def match_index_patterns(indices: str, settings: Settings) -> list[str]:
    """Return the `--index` that matches each comma-separated name in `indices`.

    The list is empty if any name is not configured in `settings`.
    """
    patterns = [_find_index_pattern(name, settings) for name in indices.split(",")]
    return patterns if all(patterns) else []


def _find_index_pattern(name: str, settings: Settings) -> str:
    if name in settings.index:
        return name
    if INTERNAL_NAME_INFIX in name:  # a previous build may hold what a rebuild has removed
        return ""
    if INDEX_PATTERN.fullmatch(name):  # which rules out date math and exclusions
        for pattern in settings.index:
            # A further colon would address a remote cluster.
            if matches_pattern(name, pattern) and name.count(":") == pattern.count(":"):
                return pattern
    return ""


def check_request(request: Request, settings: Settings) -> None:
    """Raise a 403 error unless `settings` allow the method and the URL of `request`."""
    if request.method == "OPTIONS":  # a CORS preflight
        return
    route, params = request.route, request.params
    if request.method not in READ_METHODS.get(route.endpoint, ()):
        raise make_forbidden_error(f"{request.method} {request.path}")
    if route.endpoint not in BODY_ENDPOINTS and (request.body or "source" in params):
        raise make_forbidden_error(f"a body on {request.path}")
    if "scroll" in params:
        raise make_forbidden_error("scroll")
    for indices in (route.indices or None, params.get("index")):
        if indices is not None:
            check_indices(indices, settings)
    if "source" in params:  # a body in the URL
        is_readable = is_json(params.get("source_content_type", ""))
        if not is_readable or route.endpoint.endswith(("_msearch", "_mget")):
            raise make_forbidden_error("this source parameter")
        if check_body(parse_object(params["source"].encode()), route.indices, settings):
            raise make_forbidden_error("reading a document from the source parameter")


def check_search(search: Search, settings: Settings) -> list[Lookup]:
    """Raise a 403 error unless `settings` allow `search`. Return the documents it reads by id."""
    check_indices(search.indices, settings)
    if codec.FIELD in str(search.params.get("sort")):
        raise make_forbidden_error("reading the embedding")
    return check_body(search.body, search.indices, settings)


def check_body(body: Json, indices: str, settings: Settings) -> list[Lookup]:
    """Raise a 403 error unless `settings` allow `body`. Return the documents it reads by id.

    `indices` are the indices that the request is addressed to.
    """
    if "pit" in body:
        raise make_forbidden_error("point-in-time")
    if isinstance(body.get("search_pipeline"), dict):
        raise make_forbidden_error("an inline search pipeline")
    ids = body["ids"] if isinstance(body.get("ids"), list) else []  # of `_mget`
    lookups = [Lookup(indices, ids, position) for position in range(len(ids))]
    for node in find_objects(body):
        if CHECKED_KEYS.isdisjoint(node):
            continue
        for referenced_indices in _iter_referenced_indices(node):
            check_indices(str(referenced_indices), settings)
        lookups += _iter_lookups(node, indices)
        _check_wrapper_query(node, indices, settings)
        _check_field_references(node)
    return lookups


def check_indices(indices: str, settings: Settings) -> None:
    """Raise a 403 error unless each comma-separated name in `indices` is in `settings`."""
    if not match_index_patterns(indices, settings):
        raise make_forbidden_error(f"reading [{indices[:200] or '_all'}]")


def make_forbidden_error(operation: str) -> RequestRejectedError:
    """Return the 403 error for `operation`, which starts the message."""
    rule = "only searches and reads on the configured indices are relayed"
    return RequestRejectedError(403, "security_exception", f"{operation} is not allowed: {rule}")


def _check_wrapper_query(node: Json, indices: str, settings: Settings) -> None:
    wrapper = node.get("wrapper")
    if not isinstance(wrapper, dict) or "query" not in wrapper:
        return
    try:
        query = parse_object(base64.b64decode(wrapper["query"], validate=True))
    except (TypeError, ValueError) as error:
        raise make_parse_error("a wrapper query is not valid base64") from error
    if check_body(query, indices, settings):
        raise make_forbidden_error("reading a document from a wrapper query")


def _check_field_references(node: Json) -> None:
    references = [
        value for key in FIELD_REFERENCE_KEYS if key in node for value in as_list(node[key])
    ]
    names_embedding = any(isinstance(value, str) and codec.FIELD in value for value in references)
    if codec.FIELD in node or names_embedding:
        raise make_forbidden_error("reading the embedding")
    if any(_has_computed_field_name(node[key]) for key in SCRIPT_KEYS if key in node):
        raise make_forbidden_error("a script whose fields are not literals, as in doc['price'],")


def _has_computed_field_name(script: Any) -> bool:
    sources = map(script.get, ("source", "inline")) if isinstance(script, dict) else [script]
    return any(DOCUMENT_ACCESS.search(LITERAL_ACCESS.sub(" ", str(source))) for source in sources)


def _iter_referenced_indices(node: Json) -> Iterator[Any]:
    """References are recognized by their shape at any depth, which also covers new query types."""
    if _is_lookup(node):
        yield node["index"]
    if "_index" in node and ("_id" in node or "doc" in node):  # _mget, more_like_this
        yield node["_index"]
    if "target_index" in node:  # lookup fields
        yield node["target_index"]
    if isinstance(shape := node.get("indexed_shape"), dict):
        yield shape.get("index", "shapes")
    for boost in as_list(node.get("indices_boost")):
        if isinstance(boost, dict):
            yield from boost


def _iter_lookups(node: Json, indices: str) -> Iterator[Lookup]:
    if _is_lookup(node) and "id" in node:
        yield Lookup(str(node["index"]), node, "id")
    if isinstance(shape := node.get("indexed_shape"), dict) and "id" in shape:
        yield Lookup(str(shape.get("index", "shapes")), shape, "id")
    for key in DOCUMENT_LIST_KEYS:
        for item in as_list(node.get(key)):
            if isinstance(item, dict) and "_id" in item:
                yield Lookup(str(item.get("_index", indices)), item, "_id")


def _is_lookup(node: Json) -> bool:
    """Return whether `node` is the document reference of a `terms` or `percolate` query."""
    has_lookup_keys = "path" in node or node.keys() >= {"id", "field"}
    return has_lookup_keys and not isinstance(node.get("index", {}), dict)
