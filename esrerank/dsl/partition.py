"""Find the values of a partition field, such as a tenant, to which a query restricts its hits."""

from typing import Any

import msgspec

from .values import as_list

# For each query that matches only documents that a child query matches, the key of that child.
WRAPPER_KEYS = {
    "boosting": "positive",
    "constant_score": "filter",
    "function_score": "query",
    "script_score": "query",
}


def find_partition_values(query: Any, field: str) -> frozenset[str] | None:
    """Return the values of `field` that `query` allows, or None if it may allow any.

    The result only narrows the search for neighbors. The engine still applies the whole query.
    """
    if not isinstance(query, dict) or len(query) != 1:
        return None
    ((kind, body),) = query.items()
    if not isinstance(body, dict):
        return None
    if kind == "bool":
        return _find_bool_values(body, field)
    if kind in WRAPPER_KEYS:
        return find_partition_values(body.get(WRAPPER_KEYS[kind]), field)
    value = body.get(field)
    if kind == "terms" and isinstance(value, list):
        return _format_values(value)
    if kind in ("term", "match", "match_phrase") and value is not None:
        if not isinstance(value, dict):
            return _format_values([value])
        if value.keys() <= {"value", "query", "boost", "_name", "operator"}:
            return _format_values([value.get("value", value.get("query"))])
    return None


def _find_bool_values(body: dict[str, Any], field: str) -> frozenset[str] | None:
    required = [*as_list(body.get("filter")), *as_list(body.get("must"))]
    restrictions = [find_partition_values(clause, field) for clause in required]
    alternatives = [find_partition_values(clause, field) for clause in as_list(body.get("should"))]
    needs_alternative = str(body.get("minimum_should_match", 0 if required else 1)) == "1"
    if needs_alternative and alternatives and None not in alternatives:
        restrictions.append(frozenset().union(*filter(None, alternatives)))
    # A document may have several values, so an intersection of the restrictions could lose hits.
    return min((values for values in restrictions if values is not None), key=len, default=None)


def _format_values(values: list[Any]) -> frozenset[str]:
    """The engine indexes a number or a boolean in a keyword field as its JSON text."""
    return frozenset(
        value if isinstance(value, str) else msgspec.json.encode(value).decode() for value in values
    )
