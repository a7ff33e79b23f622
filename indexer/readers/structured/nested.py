"""Find the records that contain questions, at any depth of a JSON or YAML document."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from esrerank.errors import InputError

from ..columns import (
    NUMBERED_ANSWER,
    NUMBERED_QUESTION,
    SECTION_NAME,
    find_role_candidates,
    normalize_column_name,
)
from ..drafts import is_draft
from ..question_patterns import is_question_like
from ..row import Columns, Row
from ..source import DRAFT, Source
from .records import MAX_DEPTH, Item, Record, read_records

SECTION_TITLE_KEY = re.compile(f"(?:{SECTION_NAME})?(?:name|title|heading|label)?")
TITLE_KEY = re.compile("title|subject|head|faq$")
LANGUAGE_CODE = re.compile(r"[a-z]{2}(?:[-_][A-Za-z]{2})?")
# Keys that only wrap a list, and so do not name a section.
WRAPPER_KEY = re.compile(
    r"(?:faq)?(?:s|data|items?|list|entries|records|results?|rows|questions?|qas?|qna|qnalist"
    r"|qapairs|pairs|intents|articles|topics|topiclist|categories|sections|groups|content|children"
    r"|paragraphs|mainentity|messages|conversations|values?|hits|source|root|\d+)?"
)
MIN_QUESTION_RATIO = 1 / 3  # of the keys of a mapping from questions to answers
MAX_SAMPLED_KEYS = 50
MIN_TOPIC_COUNT = 3


class Match(NamedTuple):
    """How closely records resemble entries. A category has a title too, but seldom an answer."""

    has_answer: bool
    has_question_key: bool  # whether the key is "question" or the like, and not just "title"


class Table(NamedTuple):
    records: list[Any]
    section: str
    match: Match
    is_list: bool = True  # False for a single object, such as an article's author or category
    is_draft: bool = False  # whether an enclosing object, such as a category, is a draft


def read_nested(source: Source, data: Any, columns: Columns) -> Iterator[Row]:
    """Return the rows of the records in `data`, the content of `source`, keyed by `columns`."""
    if isinstance(data, dict) and len(data) == 1:
        ((key, value),) = data.items()
        if isinstance(value, dict) and _is_wrapper_key(key):
            data = value
    tables = find_tables(data, columns) or [_select_fallback_table(source, data, columns)]
    best_match = max(table.match for table in tables)
    weaker_tables = (table for table in tables if table.match < best_match and any(table.match))
    if skipped_count := sum(len(table.records) for table in weaker_tables):
        source.on_warning(
            f"{source.name}: skipped {skipped_count:,} records that are not like the rest"
        )
    tables = [table for table in tables if table.match == best_match]
    # If all the records are under one key, that key does not name a section.
    has_sections = len({table.section for table in tables}) > 1
    items, item_number = [], 0
    for table in tables:
        for record in table.records:
            item_number += 1
            if table.is_draft and columns.skips_drafts:
                source.count_skipped(DRAFT)
                continue
            location = f"{source.name}, item {item_number}"
            section = table.section if has_sections else ""
            items.append(Item(location, _flatten_translations(record), section))
    return read_records(source, lambda: items, columns)


def is_nested(record: Any, columns: Columns) -> bool:
    """Return whether `record` contains entries, keyed by `columns`, and is not one itself."""
    if not isinstance(record, dict) or _match_records([record], columns):
        return False
    return any(all(table.match) for table in find_tables(record, columns))


def find_tables(
    node: Any, columns: Columns, section: str = "", remaining_depth: int = MAX_DEPTH
) -> list[Table]:
    """Return the groups of records, keyed by `columns`, within `remaining_depth` of `node`.

    `section` is the title of the category that contains `node`.
    """
    if not remaining_depth or not isinstance(node, list | dict):
        return []
    items = node if isinstance(node, list) else [node]
    if not columns.question and (pairs := _extract_chat(items) or _extract_pairs(items)):
        return [Table(pairs, section, Match(True, True))]
    if isinstance(node, dict) and remaining_depth == MAX_DEPTH:
        items = _transpose_columns(node, columns) or items
    match = _match_records(items, columns)
    own_tables = [Table(items, section, match, isinstance(node, list))] if match else []
    if match and all(match):
        return own_tables
    inner_tables = [
        table
        for child, child_section in _iter_children(node, section, columns)
        for table in find_tables(child, columns, child_section, remaining_depth - 1)
    ]
    if isinstance(node, dict) and is_draft(node):
        inner_tables = [table._replace(is_draft=True) for table in inner_tables]
    if not match:
        return inner_tables
    if isinstance(node, dict):  # an object with a title and a list is most likely the whole FAQ
        outranks_inner = all(match > table.match for table in inner_tables)
        has_lists = next(_iter_lists(node), None) is not None
        is_entry_level = outranks_inner and (any(match) or not has_lists)
    else:  # a list of categories contains at least as many entries as it has items
        inner_count = sum(
            len(table.records)
            for table in inner_tables
            if table.is_list and table.match >= match and any(table.match)
        )
        is_entry_level = inner_count < len(items)
    return own_tables if is_entry_level else inner_tables


@lru_cache(1024)
def find_role_keys(keys: tuple[str, ...], columns: Columns) -> tuple[str, str]:
    """Return the question's and the answer's key among `keys`, by `columns`; "" if missing."""
    candidates = find_role_candidates(keys, columns)
    return next(iter(candidates["question"]), ""), next(iter(candidates["answer"]), "")


def is_title_key(key: str) -> bool:
    """Return whether `key` names a title, which things other than questions have too."""
    return bool(TITLE_KEY.search(normalize_column_name(key)))


def _is_wrapper_key(key: str) -> bool:
    return bool(WRAPPER_KEY.fullmatch(normalize_column_name(key)))


def _match_records(items: list[Any], columns: Columns) -> Match | None:
    records = [item for item in items if isinstance(item, dict)]
    keys = tuple(dict.fromkeys(key for record in records for key in record))
    question_key, answer_key = find_role_keys(keys, columns)

    def has_nested_table(key: str) -> bool:
        return any(_is_table(record.get(key), columns) for record in records)

    if not question_key or has_nested_table(question_key):
        return None
    has_answer = bool(answer_key) and not has_nested_table(answer_key)
    return Match(has_answer, bool(columns.question) or not is_title_key(question_key))


def _is_table(value: Any, columns: Columns) -> bool:
    """Return whether `value` contains records, as the "questions" of a category do."""
    items = list(value.values()) if isinstance(value, dict) else value
    first = items[0] if items and isinstance(items, list) else None
    if not isinstance(first, dict):
        return False
    return bool(find_role_keys(tuple(first), columns)[0] or _extract_pairs([first]))


def _iter_children(
    node: list[Any] | Record, section: str, columns: Columns
) -> Iterator[tuple[Any, str]]:
    """Yield each list or object within `node`, and the section that it belongs to."""
    if isinstance(node, list):
        yield from ((item, section) for item in node)
        return
    titles = (
        value
        for key, value in node.items()
        if isinstance(value, str) and SECTION_TITLE_KEY.fullmatch(normalize_column_name(key))
    )
    title = next(titles, "")
    for key, value in node.items():
        is_record = False
        if isinstance(value, dict):
            if is_question_like(key) and find_role_keys(("q", *value), columns)[1]:
                value = {"question": key} | value
            is_record = any(_match_records([value], columns) or ())
        if isinstance(value, list | dict):
            yield value, title or (section if is_record or _is_wrapper_key(key) else key)


def _extract_chat(items: list[Any]) -> list[Record]:
    """Return a record for each user message that the assistant replies to."""
    turns = [
        (item.get("role", item.get("from")), item.get("content", item.get("value")))
        for item in items
        if isinstance(item, dict)
    ]
    return [
        {"question": question, "answer": answer}
        for (role, question), (next_role, answer) in pairwise(turns)
        if role in ("user", "human") and next_role in ("assistant", "gpt", "bot") and answer
    ]


def _extract_pairs(items: list[Any]) -> list[Record]:
    """Return records for {"Why?": "So."}, [["Why?", "So."]] and {"q1": "Why?", "a1": "So."}."""
    pairs: list[tuple[Any, Any]] = []
    for item in items:
        if isinstance(item, list) and len(item) > 1:
            pairs.append((item[0], item[1:]))
            continue
        if not isinstance(item, dict):
            return []
        question_key, answer_key = find_role_keys(tuple(item)[:MAX_SAMPLED_KEYS], Columns())
        numbered_pairs = _extract_numbered_pairs(item)
        # A page of numbered pairs may have a title and a description of its own.
        is_page = len(numbered_pairs) > 1 and len(items) == 1
        if question_key and answer_key and not is_page:
            return []
        pairs += numbered_pairs or item.items()
    for question, answer in pairs:
        texts = [question, *answer] if isinstance(answer, list) else [question, answer]
        if not all(isinstance(text, str) for text in texts):
            return []
    question_count = sum(is_question_like(question) for question, _ in pairs)
    if not pairs or question_count / len(pairs) < MIN_QUESTION_RATIO:
        return []
    return [{"question": question, "answer": answer} for question, answer in pairs]


def _extract_numbered_pairs(record: Record) -> list[tuple[Any, Any]]:
    """Pair the keys that have the same number, such as "title-1" and "text-1"."""
    keys_by_number = defaultdict[tuple[str, ...], dict[str, str]](dict)
    for key in record:
        if number := tuple(re.findall(r"\d+", key)):
            name = normalize_column_name(key)
            if NUMBERED_QUESTION.fullmatch(name):
                name = "question"
            elif NUMBERED_ANSWER.fullmatch(name):
                name = "answer"
            else:
                name = re.sub(r"\d+", "", key)
            keys_by_number[number][name] = key
    pairs, has_answers = [], False
    for keys in keys_by_number.values():
        question_name, answer_name = find_role_keys(tuple(keys), Columns())
        has_answers = has_answers or bool(question_name and answer_name)
        if question_name:
            answer = record[keys[answer_name]] if answer_name else ""
            pairs.append((record[keys[question_name]], answer))
    return pairs if has_answers else []


def _transpose_columns(document: Record, columns: Columns) -> list[Record]:
    """Return the records of a column-oriented table: {"questions": [...], "answers": [...]}."""
    values_by_key = {
        key: list(value.values()) if isinstance(value, dict) else value
        for key, value in document.items()
        if isinstance(value, list | dict)
    }
    if len(set(map(len, values_by_key.values()))) != 1:
        return []
    has_both_roles = all(find_role_keys(tuple(values_by_key), columns))
    if not has_both_roles or not _match_records([document], columns):
        return []
    rows = zip(*values_by_key.values(), strict=True)
    return [dict(zip(values_by_key, row, strict=True)) for row in rows]


def _flatten_translations(record: Any) -> Any:
    """Convert {"answer": {"en": ..., "de": ...}} to the keys "answer_en" and "answer_de"."""
    if not isinstance(record, dict):
        return record
    for key in find_role_keys(tuple(record), Columns()):
        texts = record.get(key)
        if texts and isinstance(texts, dict) and all(map(LANGUAGE_CODE.fullmatch, texts)):
            record = {name: value for name, value in record.items() if name != key}
            record |= {f"{key}_{language}": text for language, text in texts.items()}
    return record


def _select_fallback_table(source: Source, data: Any, columns: Columns) -> Table:
    """With no question key anywhere, the longest list gives the most useful error message."""
    if not isinstance(data, list | dict):
        raise InputError(f"{source.name}: expected an array of objects")
    topics = data if isinstance(data, dict) and not columns.question else {}
    are_sentences = all(isinstance(text, str) and text.count(" ") > 1 for text in topics.values())
    if len(topics) >= MIN_TOPIC_COUNT and are_sentences:
        source.on_warning(f"{source.name}: no questions, so each key is read as one")
        data = [{"question": topic, "answer": text} for topic, text in topics.items()]
    return Table(max(_iter_lists(data), key=len, default=[data]), "", Match(False, False))


def _iter_lists(node: Any, remaining_depth: int = MAX_DEPTH) -> Iterator[list[Any]]:
    if isinstance(node, list):
        yield node
    elif isinstance(node, dict) and remaining_depth:
        for value in node.values():
            yield from _iter_lists(value, remaining_depth - 1)
