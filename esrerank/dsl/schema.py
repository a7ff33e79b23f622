"""The fields of an index, as one caller can see them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .values import matches_pattern

ANALYZED_TYPES = frozenset({"text", "match_only_text", "search_as_you_type", "annotated_text"})


class FieldCaps(NamedTuple):
    """What `_field_caps` tells one caller."""

    types: Mapping[str, frozenset[str]]  # a field has several if its indices differ
    unmapped_indices: Mapping[str, frozenset[str]] = {}  # where a field is absent or hidden


class Schema(NamedTuple):
    """Which fields hold a document's title and body, and the types of the fields in a query."""

    title_fields: Sequence[str]
    body_fields: Sequence[str]
    copy_to: Mapping[str, Sequence[str]]  # for each target, the title and body fields in it
    caps: FieldCaps | None  # None if the engine did not provide them

    def expand_patterns(self, patterns: Iterable[str]) -> list[str]:
        """Return the field names in `patterns`, with each wildcard replaced by its matches."""
        known_fields = [
            *self.title_fields,
            *self.body_fields,
            *(self.caps.types if self.caps else ()),
        ]
        fields = []
        for pattern in patterns:
            if "*" in pattern:
                fields += [field for field in known_fields if matches_pattern(field, pattern)]
            else:
                fields.append(pattern)
        return fields

    def is_title(self, field: str) -> bool:
        """Return whether `field` holds the title: directly, as a sub-field or by `copy_to`."""
        return self._has_text_of(field, self.title_fields)

    def is_body(self, field: str) -> bool:
        """Return whether `field` holds the body: directly, as a sub-field or by `copy_to`."""
        return self._has_text_of(field, self.body_fields)

    def is_catch_all(self, field: str) -> bool:
        """Return whether `field` is a `copy_to` target, which may hold a tenant's name too."""
        return field in self.copy_to and field not in (*self.title_fields, *self.body_fields)

    def mark_exact(self, fields: Iterable[str]) -> "Schema":
        """Return a copy in which `fields` are keywords, whatever type the engine reports."""
        exact_types = dict.fromkeys(fields, frozenset(["keyword"]))
        if not (self.caps and exact_types):
            return self
        return self._replace(caps=self.caps._replace(types={**self.caps.types, **exact_types}))

    def is_visible(self, field: str, index: str = "") -> bool:
        """Return whether the caller sees `field` in `index`, or by default in any index."""
        if not (self.caps and field in self.caps.types):
            return False
        return index not in self.caps.unmapped_indices.get(field, ())

    def is_analyzed(self, field: str) -> bool:
        """Return whether the engine reports `field` as analyzed text in every index."""
        types = self._get_types(field)
        return bool(types) and types <= ANALYZED_TYPES

    def is_exact(self, field: str) -> bool:
        """Return whether the engine reports `field` as a keyword, a number or the like."""
        return not self._get_types(field) <= ANALYZED_TYPES

    def _get_types(self, field: str) -> frozenset[str]:
        return self.caps.types.get(field, frozenset()) if self.caps else frozenset()

    def _has_text_of(self, field: str, sources: Sequence[str]) -> bool:
        targets = [name for name, copied in self.copy_to.items() if set(copied) & set(sources)]
        return any(field == name or field.startswith(f"{name}.") for name in (*sources, *targets))
