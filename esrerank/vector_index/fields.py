"""Which fields of an index hold each document's title, body and partition."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from ..dsl.response import get_field_texts, get_field_values
from ..dsl.schema import ANALYZED_TYPES
from ..dsl.values import Json, as_list
from ..model import codec
from ..model.documents import Document
from ..settings import Settings

DEFAULT_BODY_FIELDS = ("answer", "body", "content", "text", "description")
FALLBACK_TITLE_FIELD = "title"
INDEXER_BODY_FIELDS = ("answer", "question_body")  # of the passages in a stored encoding


class IndexFields(msgspec.Struct, frozen=True):
    """The fields that the vector index reads."""

    title: tuple[str, ...]  # a document's title is the first of these that it has
    body: tuple[str, ...] = ()  # its body is all of these
    partition: str | None = None
    copy_to: dict[str, tuple[str, ...]] = {}  # for each target, the title and body fields in it
    single_token_fields: tuple[str, ...] = ()  # text fields that match as keywords do

    @property
    def source_fields(self) -> tuple[tuple[str, ...], tuple[str, ...], str | None]:
        """The fields that determine what is stored for a document."""
        return self.title, self.body, self.partition

    def build_fetch_options(self, *, include_body: bool = True) -> Json:
        """Return the search options that fetch each hit's stored encoding and texts."""
        names = [*self.title, *(self.body if include_body else ())]
        return {"fields": names, "docvalue_fields": [codec.FIELD]}

    def read_document(self, hit_fields: Json, *, include_body: bool = True) -> Document:
        """Return the document in `hit_fields`, which is the `fields` object of a hit."""
        title, *paraphrases = get_field_texts(hit_fields, self.title) or [""]
        if not (include_body and self.body):
            return Document(title, None, tuple(paraphrases))
        values = (value for name in self.body for value in get_field_values(hit_fields, name))
        body = tuple(value for value in values if isinstance(value, str))
        return Document(title, body, tuple(paraphrases))

    def read_partitions(self, hit_fields: Json) -> list[str]:
        """Return the values of the partition field in `hit_fields`, as strings."""
        return (
            list(map(str, get_field_values(hit_fields, self.partition))) if self.partition else []
        )


def read_stored_encoding(hit_fields: Json) -> bytes:
    """Return the encoding that the indexer stored with a hit, or b"" if it has none."""
    return codec.decode_base64(hit_fields.get(codec.FIELD, [""])[0])


def get_title_candidates(settings: Settings) -> tuple[str, ...]:
    """Return the fields that can be the title under `settings`, in order of preference."""
    return settings.text_fields if settings.field else (*settings.text_fields, FALLBACK_TITLE_FIELD)


def resolve_fields(
    mapping: Json, settings: Settings, keyword_analyzers: Collection[str] = ()
) -> IndexFields:
    """Return the fields of `settings` that `mapping` has, with the defaults applied.

    The title is empty if `mapping` has none of the title fields. `keyword_analyzers` names the
    index's custom analyzers that produce one token.
    """
    definitions = dict(_iter_field_definitions(mapping.get("properties", {})))
    definitions |= mapping.get("runtime", {})
    sources: defaultdict[str, list[str]] = defaultdict(list)
    for name, definition in definitions.items():
        for target in as_list(definition.get("copy_to", [])):
            sources[target].append(name)

    mapped_titles = [name for name in get_title_candidates(settings) if name in definitions]
    if not mapped_titles:
        return IndexFields(())
    # In an index that the indexer built, `title` is an ordinary column.
    title = tuple(
        mapped_titles[:1] if codec.FIELD in definitions and not settings.field else mapped_titles
    )
    body = _resolve_body(definitions, sources, title, settings.answer_field)
    copy_to = {
        target: used
        for target, names in sources.items()
        if (used := tuple(name for name in names if name in title + body))
    }
    # A filter on an analyzed field matches tokens, which cannot be compared with stored values.
    partition_type = definitions.get(settings.partition_field or "", {}).get("type", "text")
    has_exact_values = partition_type not in ANALYZED_TYPES
    partition = settings.partition_field if has_exact_values else None
    single_token_fields = tuple(
        name
        for name, definition in definitions.items()
        if definition.get("search_analyzer", definition.get("analyzer"))
        in ("keyword", *keyword_analyzers)
    )
    return IndexFields(title, body, partition, copy_to, single_token_fields)


def get_configured_fields(settings: Settings) -> IndexFields:
    """Return the fields to use when the mapping is unknown."""
    body = filter(None, settings.answer_field or INDEXER_BODY_FIELDS[:1])
    return IndexFields(settings.text_fields, tuple(body))


def merge_fields(fields_by_index: Sequence[IndexFields]) -> IndexFields:
    """Return the union of `fields_by_index`, which belong to the indices behind one name."""
    copy_to: dict[str, tuple[str, ...]] = {}
    for fields in fields_by_index:
        for target, names in fields.copy_to.items():
            copy_to[target] = _deduplicate([*copy_to.get(target, ()), *names])
    return IndexFields(
        _deduplicate(name for fields in fields_by_index for name in fields.title),
        _deduplicate(name for fields in fields_by_index for name in fields.body),
        next((fields.partition for fields in fields_by_index if fields.partition), None),
        copy_to,
        _deduplicate(name for fields in fields_by_index for name in fields.single_token_fields),
    )


def _resolve_body(
    definitions: Mapping[str, Json],
    sources: Mapping[str, Sequence[str]],
    title: Sequence[str],
    configured: Sequence[str],
) -> tuple[str, ...]:
    """Return the body fields. `sources` has the fields that are copied to each target."""

    def is_body_text(name: str) -> bool:
        return definitions.get(name, {}).get("type") in ANALYZED_TYPES and name not in title

    if configured and not any(configured):
        return ()
    # A framework copies every searchable field to one target, and gives the fields its own names.
    title_targets = [target for target, names in sources.items() if set(names) & set(title)]
    selected = configured or [*filter(is_body_text, DEFAULT_BODY_FIELDS)][:1] or title_targets
    body: list[str] = []
    for name in selected:
        if name in sources:
            body += filter(is_body_text, sources[name])
        if name in definitions and name not in title and name not in title_targets:
            body.append(name)
    if codec.FIELD in definitions:
        body[:0] = (name for name in INDEXER_BODY_FIELDS if name in definitions)
    return _deduplicate(body)


def _iter_field_definitions(properties: Json, prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the dotted name and the definition of each field, multi-fields included."""
    for name, definition in properties.items():
        if "properties" not in definition:
            yield prefix + name, definition
        children = definition.get("properties") or definition.get("fields", {})
        yield from _iter_field_definitions(children, f"{prefix}{name}.")


def _deduplicate(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
