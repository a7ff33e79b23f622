"""Build an index's settings and mappings: the defaults, with the user's merged over them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from esrerank.dsl.values import Json, read_json
from esrerank.errors import InputError
from esrerank.model import codec

from .analysis import ENGLISH, ENGLISH_ANALYZER, build_analysis
from .corpus import QUESTION_BODY_FIELD, Corpus

DUPLICATES_FIELD = "esrerank_duplicates"
BODIES_FIELD = "esrerank_bodies"
COPY_MARKER_FIELD = "esrerank_copied"
PARAPHRASE_KEYS_FIELD = "esrerank_wording_keys"
PRIVATE_KEYS_FIELD = "esrerank_private_keys"
INPUT_KEY_FIELD = "esrerank_input_key"
MAX_FACET_LENGTH = 256  # characters; a longer value is only stored

_KEYS_MAPPING = {"type": "keyword", "doc_values": False}
# It records that a document has a value, and indexes none of the value's text.
_PRESENCE_MAPPING = {"type": "token_count", "analyzer": "keyword", "doc_values": False}

# These are excluded from `_source`, from which responses, `fields` and highlights get their text.
HIDDEN_FIELDS: dict[str, Any] = {
    codec.FIELD: {"type": "binary", "doc_values": True},
    codec.ID_FIELD: {"type": "keyword", "index": False},
    INPUT_KEY_FIELD: {"type": "keyword"},  # see reuse.py
    DUPLICATES_FIELD: _PRESENCE_MAPPING,
    BODIES_FIELD: _PRESENCE_MAPPING,
    COPY_MARKER_FIELD: _PRESENCE_MAPPING,  # shows that `copy_to` was applied to the document
    PARAPHRASE_KEYS_FIELD: _KEYS_MAPPING,  # these two tell `evaluate` which texts are indexed
    PRIVATE_KEYS_FIELD: _KEYS_MAPPING,
}
# The field that receives each hidden field's terms while the index loads. See replicas.py.
COPY_TARGETS = {DUPLICATES_FIELD: "question", BODIES_FIELD: "answer"}


class _FieldSchema(msgspec.Struct):
    fields: dict[str, Json] = {}


class _SourceSchema(msgspec.Struct):
    excludes: list[str] = []


class _MappingsSchema(msgspec.Struct):
    properties: dict[str, _FieldSchema] = {}
    source: _SourceSchema = msgspec.field(name="_source", default_factory=_SourceSchema)
    meta: Json = msgspec.field(name="_meta", default={})


class _CustomMappingSchema(msgspec.Struct, forbid_unknown_fields=True):
    """The parts of a user's mapping that this module reads. The engine validates the rest."""

    settings: Json = {}
    mappings: _MappingsSchema | None = None


def read_mapping(path: Path) -> Json:
    """Read and validate the `--mapping` file at `path`."""
    return validate_mapping(read_json(path), str(path))


def validate_mapping(custom_mapping: Json, source_name: str) -> Json:
    """Return `custom_mapping`, or raise an `InputError` that names `source_name`."""
    try:
        msgspec.convert(custom_mapping, _CustomMappingSchema)
    except msgspec.ValidationError as error:
        raise InputError(f'{source_name} must hold "settings" and "mappings": {error}') from error
    return custom_mapping


def assign_field_names(columns: Iterable[str]) -> dict[str, str]:
    """Return a unique field name for each of `columns`.

    The engine reads a dot as nesting, and reserves names with a leading underscore.
    """
    columns = sorted(columns)
    reserved_names = {"question", "answer", QUESTION_BODY_FIELD, *HIDDEN_FIELDS}
    used_names = reserved_names | set(columns)
    field_names: dict[str, str] = {}
    for column in columns:
        name = column.replace(".", "_").lstrip("_ ") or "column"
        while name in used_names and (name != column or name in reserved_names):
            name += "_"
        field_names[column] = name
        used_names.add(name)
    return field_names


def build_index_body(corpus: Corpus, custom_mapping: Json, language: str | None) -> Json:
    """Return the body that creates `corpus`'s index, with `custom_mapping` over the defaults.

    `language` names an analyzer. The settings are flat, as in `index.number_of_replicas`.
    """
    settings = {
        f"index.{name.removeprefix('index.')}": value
        for name, value in _flatten_settings(custom_mapping.get("settings", {}))
    }
    properties: Json = {"question": {"type": "text"}, "answer": {"type": "text"}}
    has_default_analyzer = any(".analyzer.default." in name for name in settings)
    if language or not has_default_analyzer:
        analysis = build_analysis(language or ENGLISH, has_html=corpus.has_html)
        properties = {"question": analysis.question_mapping, "answer": analysis.answer_mapping}
        settings = dict(_flatten_settings(analysis.settings, "index.analysis.")) | settings
    if corpus.has_question_bodies:
        properties[QUESTION_BODY_FIELD] = properties["question"]
    facet_mapping = {"type": "keyword", "ignore_above": MAX_FACET_LENGTH}
    object_mapping = {"type": "object", "enabled": False}
    for column, name in assign_field_names(corpus.extra_columns).items():
        properties[name] = object_mapping if corpus.extra_columns[column] else facet_mapping

    mappings: Json = {"dynamic": False} | (custom_mapping.get("mappings") or {})
    for name, custom_field in mappings.get("properties", {}).items():
        properties[name] = _merge_field_mappings(properties.get(name, {}), custom_field)
    properties |= HIDDEN_FIELDS
    for field, description in list_copied_fields(corpus).items():
        target = COPY_TARGETS[field]
        _check_copy_target(target, properties[target], description)
        properties[field] = _PRESENCE_MAPPING | {"copy_to": [target, COPY_MARKER_FIELD]}
    source = mappings.get("_source", {})
    mappings["_source"] = source | {"excludes": [*source.get("excludes", []), *HIDDEN_FIELDS]}
    mappings["properties"] = properties
    return {"settings": settings, "mappings": mappings}


def list_copied_fields(corpus: Corpus) -> dict[str, str]:
    """Return the keys of `COPY_TARGETS` that `corpus` fills, each with a name for messages."""
    fields = {}
    if corpus.counts.duplicates:
        fields[DUPLICATES_FIELD] = "known duplicates"
    if corpus.has_question_bodies:
        fields[BODIES_FIELD] = "question bodies"
    return fields


def has_english_analyzer(mappings: Json) -> bool:
    """Return whether `mappings` analyzes `question` as English."""
    return mappings["properties"]["question"].get("analyzer") in (ENGLISH, ENGLISH_ANALYZER)


def _merge_field_mappings(default_field: Json, custom_field: Json) -> Json:
    """Add `custom_field`'s options to `default_field`'s, unless it changes the field's type."""
    default_type = default_field.get("type")
    if custom_field.get("type", default_type) != default_type or "properties" in custom_field:
        return custom_field
    merged_field = dict(default_field)
    if "analyzer" in custom_field:
        merged_field.pop("search_analyzer", None)
    return merged_field | custom_field


def _check_copy_target(target: str, target_mapping: Json, description: str) -> None:
    """Raise `InputError` if `target` or a sub-field could return the text that is copied to it."""
    subfields = {f"{target}.{name}": sub for name, sub in target_mapping.get("fields", {}).items()}
    for name, field in ({target: target_mapping} | subfields).items():
        options = (field.get(option, "no") for option in ("store", "fielddata", "term_vector"))
        keeps_text = any(str(value).lower() not in ("no", "false") for value in options)
        if keeps_text or field.get("type") not in ("text", "search_as_you_type", "token_count"):
            raise InputError(
                f"the mapping of {name} would show {description} in responses: give such options "
                f'to a separate field, and fill it with "copy_to" on {target}'
            )


def _flatten_settings(settings: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted name and value of `settings`, which may be nested, dotted or both."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
