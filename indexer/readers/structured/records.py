"""Convert records, from a file or from a program, to rows. Their keys serve as the header."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from esrerank.errors import InputError

from ..columns import UTTERANCES, Header, normalize_column_name, parse_header
from ..drafts import is_draft
from ..hidden_html import remove_hidden_html
from ..ids import compute_paraphrase_key, compute_text_digest, normalize_id
from ..row import Columns, Row, to_text
from ..source import DRAFT, ReadContext, SkipCallback, Source

MAX_DEPTH = 20  # the engine's default limit for nested objects
INTENT_KEYS = ("tag", "intent")
TEXT_KEYS = ("text", "rendered", "html", "value", "body", "content", "answer")

Record = dict[str, Any]
Records = Iterable[Row | Mapping[str, Any]]


class Item(NamedTuple):
    location: str
    record: Any
    section: str = ""


def read_records(
    source: Source, iter_items: Callable[[], Iterable[Item]], columns: Columns
) -> Iterator[Row]:
    """Yield the rows of the records of `source`, with the key names in `columns`.

    `iter_items` is called more than once, because any record may add a key to the header.
    """
    keys: dict[str, None] = {}
    for item in iter_items():
        if not isinstance(item.record, dict):
            raise InputError(f"{item.location}: expected an object with a question and an answer")
        keys |= dict.fromkeys(item.record)
    if not keys:
        return
    header = parse_header(source.name, list(keys), columns)
    has_intents = bool(re.fullmatch(UTTERANCES, normalize_column_name(header.question)))
    if columns.id is None and (has_intents or any(item.section for item in iter_items())):
        header = _select_unique_id(header, iter_items(), has_intents)
    other_keys, empty_intent_count = frozenset(header.others), 0
    for location, record, section in iter_items():
        if columns.skips_drafts and is_draft(record):
            source.count_skipped(DRAFT)
        elif has_intents and not _get_texts(location, header.question, record):
            empty_intent_count += 1  # a bot's fallback, or a follow-up response
        else:
            for row in _convert_record(location, record, header, other_keys):
                if section:
                    row.extra = {"section": section} | row.extra
                yield row
    if empty_intent_count:
        source.on_warning(
            f"{source.name}: skipped {empty_intent_count:,} intents with no {header.question}"
        )


def as_rows(
    name: str, records: Records, columns: Columns, on_skip: SkipCallback | None = None
) -> Iterator[Row]:
    """Yield a program's `records` as rows, with the key names in `columns`.

    `name` starts each location. `records` is iterated once, so the header is the keys seen so far.
    `on_skip` receives the number of drafts.
    """
    keys: dict[str, None] = {}
    header, context = None, ReadContext(on_skip=on_skip)
    for item_number, record in enumerate(records, 1):
        if isinstance(record, Row):
            yield record
            continue
        location = f"{name}, item {item_number}"
        try:  # through JSON, where the NaN of an empty pandas cell becomes null
            encoded = msgspec.json.encode(record, enc_hook=_to_builtin)
            fields = msgspec.json.decode(encoded, type=dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{location}: expected a dict of JSON values: {error}") from error
        if header is None or not fields.keys() <= keys.keys():
            keys |= dict.fromkeys(fields)
            header = parse_header(location, list(keys), columns)
        if columns.skips_drafts and is_draft(fields):
            context.skipped_counts[DRAFT] += 1
        else:
            yield from _convert_record(location, fields, header, frozenset(header.others))
    context.report_skipped(name)


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy scalars and arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _select_unique_id(header: Header, items: Iterable[Item], has_intents: bool) -> Header:
    """Use an intent's name as its id, and use no id that repeats across intents or sections."""
    intent_keys = (key for key in header.others if normalize_column_name(key) in INTENT_KEYS)
    id_key = header.id or (next(intent_keys, "") if has_intents else "")
    others = [key for key in header.others if key != id_key]
    scoped_ids = {
        (str(item.record[id_key]), item.location if has_intents else item.section)
        for item in items
        if item.record.get(id_key)
    }
    id_counts = Counter(id_ for id_, _ in scoped_ids)
    if id_key and max(id_counts.values(), default=0) > 1:
        return replace(header, id=None, others=[*others, id_key])
    return replace(header, id=id_key or None, others=others)


def _convert_record(
    location: str, record: Record, header: Header, other_keys: frozenset[str]
) -> Iterator[Row]:
    """Yield a row for the record's question and for each paraphrase."""
    id_, duplicate_of = (
        _convert_scalar(location, key, record.get(key)) if key else ""
        for key in (header.id, header.duplicate_of)
    )
    extra = {
        key: _remove_unpublished(location, value, MAX_DEPTH - 1)
        for key, value in record.items()
        if key in other_keys and value not in (None, "", [], {})
    }
    answers = _get_texts(location, header.answer, record) if header.answer else []
    answers = list(map(remove_hidden_html, answers))
    # A bot picks one of its "responses", but the items of one "answer" are its paragraphs.
    if header.answer and normalize_column_name(header.answer).endswith("s"):
        answers, other_answers = answers[:1], list(dict.fromkeys(answers))[1:]
        if other_answers:
            extra["other_answers"] = other_answers
    answer = "\n\n".join(answers)
    questions = _get_texts(location, header.question, record)
    if len(questions) > 1:
        id_ = id_ or compute_text_digest(questions[0])
    for key in header.paraphrases:
        questions += _get_texts(location, key, record)
    if len(questions) > 1:
        id_ = id_ or compute_paraphrase_key(questions[0])
    if not questions and (answer or id_ or duplicate_of or extra):
        raise InputError(f"{location}: no question in {header.question!r}")
    for question in questions:
        yield Row(location, question, answer, normalize_id(id_), normalize_id(duplicate_of), extra)


def _remove_unpublished(location: str, value: Any, remaining_depth: int) -> Any:
    """Return `value` without hidden HTML and nested drafts, such as a translation in progress."""
    if isinstance(value, str):
        return remove_hidden_html(value)
    if not isinstance(value, list | dict):
        return value
    if not remaining_depth:
        raise InputError(f"{location}: values are nested more than {MAX_DEPTH} deep")
    children = {
        key: _remove_unpublished(location, child, remaining_depth - 1)
        for key, child in (value.items() if isinstance(value, dict) else enumerate(value))
        if not (isinstance(child, dict) and is_draft(child))
    }
    return children if isinstance(value, dict) else list(children.values())


def _get_texts(location: str, key: str, record: Record) -> list[str]:
    """Return the texts under `key`, each of which may be wrapped, as in [{"text": "By card."}]."""
    values = _unwrap_text(record.get(key))
    values = values if isinstance(values, list) else [values]
    texts = (
        _convert_scalar(location, key, _unwrap_text(value))
        for value in values
        if not (isinstance(value, dict) and is_draft(value))
    )
    return list(filter(None, texts))


def _unwrap_text(value: Any) -> Any:
    if isinstance(value, dict):
        return next((value[key] for key in TEXT_KEYS if key in value), value)
    return value


def _convert_scalar(location: str, key: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{location}: {key!r} holds an array or object, where text is expected")
    return "" if value is None else to_text(value)
